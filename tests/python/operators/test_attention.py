"""The default domain's Attention and RotaryEmbedding, on dynamic and boundary sizes."""

import numpy as np
import pytest
import tensmith
from support.models import Graph, make_random_inputs
from support.reference import check_model, check_sizes

SIZES = [{"b": 2, "s": 5, "p": 19}, {"b": 1, "s": 1, "p": 33}, {"b": 3, "s": 18, "p": 0}]


@pytest.mark.parametrize(
    ("kv_head_count", "attributes"),
    [
        (6, {}),
        (2, {"is_causal": 1, "softcap": 2.0, "qk_matmul_output_mode": 2}),
        (1, {"left_window_size": 3, "right_window_size": 1, "scale": 0.25}),
        (3, {"is_causal": 1, "left_window_size": 0, "qk_matmul_output_mode": 3}),
    ],
)
def test_attention_with_kv_cache(kv_head_count, attributes):
    g = Graph(opset=25)
    new_inputs = [
        g.input(["b", "s", width]) for width in (6 * 7, kv_head_count * 7, kv_head_count * 20)
    ]
    past = [g.input(["b", kv_head_count, "p", width]) for width in (7, 20)]
    heads = {"q_num_heads": 6, "kv_num_heads": kv_head_count}
    model = g.model(*g.Attention(*new_inputs, None, *past, outputs=4, **heads, **attributes))
    check_sizes(model, SIZES)


@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_fully_masked_query_outputs_zeros(compiler, dtype):
    g = Graph(opset=24)
    queries, keys = g.input(["b", 4, "s", 8]), g.input(["b", 2, "t", 8])
    model = g.model(g.Attention(queries, keys, keys, g.input(["b", 1, "s", "m"], dtype, "mask")))
    inputs = [make_random_inputs(model, b=2, s=9, t=21, m=length) for length in (21, 17)]
    for arrays in inputs:
        arrays["mask"][:, :, 3] = False if dtype is bool else -np.inf
    compiled = check_model(model, *inputs, compiler=compiler)
    assert not compiled.run(inputs[0])[0][:, :, 3].any()


def test_attention_with_padded_kv_cache():
    g = Graph(opset=24)
    queries, keys = g.input([3, 4, "s", 8]), g.input([3, 2, "t", 8])
    lengths = g.input([3], np.int64, "lengths")
    model = g.model(g.Attention(queries, keys, keys, None, None, None, lengths, is_causal=1))
    check_model(model, make_random_inputs(model, s=4, t=20) | {"lengths": np.array([20, 2, 11])})


def test_indivisible_head_counts_are_rejected():
    g = Graph(opset=23)
    keys = g.input([1, 3, 5, 8])
    with pytest.raises(ValueError, match="head count 4 must be a multiple of the KV head count 3"):
        tensmith.compile(g.model(g.Attention(g.input([1, 4, 5, 8]), keys, keys)))


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("rotary_dim", [0, 6])
def test_rotary_embedding(interleaved, rotary_dim):
    g = Graph(opset=23)
    tables = [g.random([10, (rotary_dim or 36) // 2]) for _ in range(2)]
    x, indices = g.input(["b", "s", 3 * 36]), g.input(["b", "s"], np.int64)
    attributes = {"num_heads": 3, "interleaved": interleaved, "rotary_embedding_dim": rotary_dim}
    model = g.model(g.RotaryEmbedding(x, *tables, g.Abs(indices), **attributes))
    check_sizes(model, SIZES)
