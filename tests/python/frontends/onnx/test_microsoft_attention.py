"""com.microsoft's attention operators against ONNX Runtime, over seeded choices of their options.

Each model has dynamic sizes, and runs on prompts, chunks and decoding steps.
"""

import numpy as np
import pytest
import tensmith
from support.contrib_models import build_contrib_model, make_int32
from support.models import Graph, make_random_inputs
from support.reference import assert_close, assert_outputs, create_ort_reference

SEEDS = range(6)
MASK_SHAPES = {"ends": ["b"], "bounds": ["2b"], "keys": ["b", "t"], "pairs": ["b", "s", "t"]}


def choose_attributes(g, **options):
    """None omits the attribute."""
    picked = {name: g.choose(values) for name, values in options.items()}
    return {name: value for name, value in picked.items() if value is not None}


def choose_attention_bias(g, head_count):
    shape = [g.choose([1, "b"]), g.choose([1, head_count]), "s", "t"]
    return g.input(shape) if g.choose([False, True]) else None


def choose_masking(g, mask_kinds):
    kind = g.choose([None, *mask_kinds])
    attributes = choose_attributes(
        g, unidirectional=[0, 1, 1], mask_filter_value=[None, -3.0], scale=[None, 0.3]
    )
    return kind, kind and g.input(MASK_SHAPES[kind], np.int32, "mask"), attributes


def check_masked_attention(g, model, mask_kind, size_choices):
    compiled, reference = tensmith.compile(model), create_ort_reference(model)
    for sizes in size_choices:
        batch, total = sizes["b"], sizes["p"] + sizes["l"]
        inputs = make_random_inputs(model, **sizes, t=total, **{"2b": 2 * batch})
        if mask_kind in ("keys", "pairs"):
            inputs["mask"] = (inputs["mask"] > -4).astype(np.int32)
            # After adding -10000, float32 has too little precision left for the scores.
            inputs["mask"][..., 0] = 1
        elif mask_kind:
            ends = g.rng.integers(1, total + 1, batch)
            starts = ends // 2 if "mask_filter_value" in str(model.graph.node) else 0 * ends
            inputs["mask"] = make_int32(*ends, *(starts if mask_kind == "bounds" else ()))
        assert_outputs(compiled, inputs, reference(inputs))


@pytest.mark.parametrize("seed", SEEDS)
def test_attention(seed):
    g = Graph(seed)
    has_past, is_quantized = g.choose([False, True]), g.choose([False, False, True])
    mask_kind, mask, attributes = choose_masking(g, MASK_SHAPES)
    past = g.input([2, "b", 2, "p", 4]) if has_past else None
    if is_quantized:
        column_shape = g.choose([[], [24]])
        weights, zero_points = g.random([9, 24], np.int8), g.random(column_shape, np.int8)
        scales = np.float32(0.1), np.abs(g.random(column_shape)) / np.float32(9)
        operands = [g.input(["b", "s", 9], np.uint8), weights, g.random([24]), *scales, mask]
        operands += [np.uint8(4), zero_points, past]
    else:
        value_width = 8 if has_past else g.choose([8, 12])
        attributes["qkv_hidden_sizes"] = [8, 8, value_width]
        operands = [g.input(["b", "s", 9]), g.random([9, 16 + value_width]) / 3]
        operands += [g.random([16 + value_width]), mask, past]
        operands += [None if has_past else choose_attention_bias(g, 2)]
    operator = "QAttention" if is_quantized else "Attention"
    model = build_contrib_model(
        g, operator, *operands, outputs=1 + has_past, num_heads=2, **attributes
    )
    size_choices = [(2, 5, 3), (3, 1, 4), (1, 1, 0), (1, 4, 0)]
    sizes = [{"b": b, "s": s, "l": s, "p": p * has_past} for b, s, p in size_choices]
    check_masked_attention(g, model, mask_kind, sizes)


@pytest.mark.parametrize("seed", SEEDS)
def test_multi_head_attention(seed):
    g = Graph(seed)
    key_source = g.choose(["cross", "cross", "past", "cached"])
    mask_kind, mask, attributes = choose_masking(g, ["ends", "keys", "pairs"])
    value_width = g.choose([8, 12]) if key_source == "cross" else 8
    key_shapes = [["b", "l", 8], ["b", "l", value_width]]
    if key_source == "cached":
        key_shapes = [["b", 2, "l", 4]] * 2
    operands = [g.input(shape) for shape in (["b", "s", 8], *key_shapes)]
    operands += [g.choose([None, g.random([16 + value_width])]), mask, choose_attention_bias(g, 2)]
    operands += [g.input(["b", 2, "p", 4]) for _ in range(2 * (key_source == "past"))]
    output_count = 3 if key_source == "past" else 1
    model = build_contrib_model(
        g, "MultiHeadAttention", *operands, outputs=output_count, num_heads=2, **attributes
    )
    size_choices = [(2, 5, 5, 3), (2, 1, 6, 2), (3, 1, 1, 4), (1, 3, 7, 0), (1, 6, 2, 1)]
    sizes = [
        {"b": b, "s": s, "l": n, "p": p * (key_source == "past")} for b, s, n, p in size_choices
    ]
    check_masked_attention(g, model, mask_kind, sizes)


def build_group_query_attention(g, key_form, has_query_lengths):
    kv_head_count = g.choose([1, 2, 4])
    attributes = choose_attributes(
        g,
        do_rotary=[0, 1],
        rotary_interleaved=[0, 1],
        local_window_size=[None, None, 1, 3],
        softcap=[None, 1.5],
        scale=[None, 0.1],
        smooth_softmax=[None, 1],
        qk_output=[None, None, 1, 2],
    )
    if "local_window_size" not in attributes and not has_query_lengths:
        attributes["causal"] = g.choose([0, 1, 1])
    if key_form == "packed":
        operands = [g.input(["b", "s", 64 + 32 * kv_head_count]), None, None]
    else:
        operands = [g.input(["b", "s", 64])]
        operands += [g.input(["b", "l", 16 * kv_head_count]) for _ in range(2)]
    operands += [g.input(["b", kv_head_count, "p", 16]) for _ in range(2)]
    operands += [g.input(["b"], np.int32, "last"), g.input([], np.int32, "total")]
    operands += list(g.random([2, 40, 8])) if attributes["do_rotary"] else [None, None]
    has_position_ids = attributes["do_rotary"] and g.choose([False, True])
    operands += [g.Abs(g.input(["b", "s"], np.int64)) if has_position_ids else None]
    operands += [choose_attention_bias(g, 4), g.choose([None, g.random([4])])]
    if has_query_lengths:
        operands += [None] * 4 + [g.input(["b"], np.int32, "query_lengths")]
    attributes |= {"outputs": 3 + ("qk_output" in attributes), "kv_num_heads": kv_head_count}
    model = build_contrib_model(g, "GroupQueryAttention", *operands, num_heads=4, **attributes)
    for output in model.graph.output:
        output.type.tensor_type.elem_type = 1
    return model


def create_group_query_inputs(model, lengths, **sizes):
    total = max(lengths)
    inputs = make_random_inputs(model, b=len(lengths), t=total, **sizes)
    return inputs | {"last": make_int32(*lengths) - 1, "total": np.array(total, np.int32)}


@pytest.mark.parametrize("seed", SEEDS)
def test_group_query_attention(seed):
    g = Graph(seed)
    key_form = g.choose(["separate", "separate", "packed"])
    model = build_group_query_attention(g, key_form, has_query_lengths=False)
    compiled, reference = tensmith.compile(model), create_ort_reference(model)
    # Query count, new key count, KV cache capacity, and each sequence's length.
    calls = [(7, 7, 0, [7, 4]), (5, 5, 9, [5, 2]), (1, 1, 0, [1]), (1, 1, 8, [9, 3])]
    calls += [(4, 4, 6, [10]), (3, 3, 20, [8]), (1, 1, 20, [12, 1])]
    if key_form == "separate":
        calls += [(1, 0, 6, [6, 4]), (3, 0, 8, [8]), (5, 0, 5, [5, 3]), (1, 0, 12, [7])]
    for query_count, key_count, capacity, lengths in calls:
        inputs = create_group_query_inputs(model, lengths, s=query_count, l=key_count, p=capacity)
        actual, expected = compiled.run(inputs), reference(inputs)
        assert [x.shape for x in actual] == [x.shape for x in expected]
        context = f"{query_count} queries, {key_count} keys and the lengths {lengths}"
        for i in range(3):
            assert_close(actual[i], expected[i], f"output {i} for {context}")
        # The scores beyond a sequence's length are unspecified.
        for entry, length in enumerate(lengths if len(actual) == 4 else ()):
            assert_close(actual[3][entry, ..., :length], expected[3][entry, ..., :length], context)


@pytest.mark.parametrize("seed", SEEDS[:2])
def test_group_query_attention_on_padded_chunks(seed):
    model = build_group_query_attention(Graph(seed), "separate", has_query_lengths=True)
    compiled, reference = tensmith.compile(model), create_ort_reference(model)
    for chunk_size, query_lengths, lengths in [(4, [4, 2, 0], [4, 9, 5]), (1, [0, 1], [3, 6])]:
        inputs = create_group_query_inputs(model, lengths, s=chunk_size, l=chunk_size, p=16)
        inputs["query_lengths"] = make_int32(*query_lengths)
        actual, expected = compiled.run(inputs), reference(inputs)
        for entry, (count, length) in enumerate(zip(query_lengths, lengths, strict=True)):
            assert_close(actual[0][entry, :count], expected[0][entry, :count])
            for i in (1, 2):
                assert_close(actual[i][entry, :, :length], expected[i][entry, :, :length])


def test_group_query_attention_rejects_another_key_length():
    model = build_group_query_attention(Graph(), "separate", has_query_lengths=False)
    with pytest.raises(ValueError, match="length of key must be that of query, or 0"):
        tensmith.compile(model).run(create_group_query_inputs(model, [6], s=3, l=2, p=4))


@pytest.mark.parametrize("seed", SEEDS[:3])
def test_rotary_embedding(seed):
    g = Graph(seed)
    attributes = choose_attributes(g, interleaved=[0, 1], is_packed_batching=[0, 1])
    rotary_dim = g.choose([None, 4, 8])
    if rotary_dim or g.choose([False, True]):
        attributes |= {"num_heads": 3, "rotary_embedding_dim": rotary_dim or 0}
    x = g.input(g.choose([["b", "s", 24], ["b", 3, "s", 8]]))
    position_ids = g.Abs(g.input(g.choose([[1], ["b", "s"]]), np.int64))
    tables = g.random([2, 30, (rotary_dim or 8) // 2])
    model = build_contrib_model(g, "RotaryEmbedding", x, position_ids, *tables, **attributes)
    compiled, reference = tensmith.compile(model), create_ort_reference(model)
    for batch, length in [(2, 5), (1, 1), (3, 1)]:
        inputs = make_random_inputs(model, b=batch, s=length)
        assert_outputs(compiled, inputs, reference(inputs))
