"""Stateful layers, expert routing and n-gram counts, on dynamic and boundary sizes."""

import numpy as np
import pytest
import tensmith
from support.models import Graph
from support.reference import check_sizes, create_ort_reference

SIZES = [{"b": 2, "t": 19}, {"b": 1, "t": 1}, {"b": 3, "t": 0}]


@pytest.mark.parametrize(("taps", "dilation"), [(1, 1), (4, 1), (3, 5)])
def test_causal_convolution(taps, dilation):
    g = Graph(opset=29)
    weights = g.random([5, 1, taps]), g.random([5])
    operands = g.input(["b", 5, "t"]), *weights, g.input(["b", 5, (taps - 1) * dilation])
    results = g.CausalConvWithState(*operands, outputs=2, dilation=dilation, activation="silu")
    check_sizes(g.model(*results), SIZES)


@pytest.mark.parametrize(("query_heads", "value_heads"), [(6, 2), (2, 4)])
def test_linear_attention(compiler, query_heads, value_heads):
    g = Graph(opset=29)
    widths = query_heads * 5, 2 * 5, value_heads * 19, value_heads * 5, value_heads
    queries, keys, values, decay, rate = (g.input(["b", "t", width]) for width in widths)
    state = g.input(["b", value_heads, 5, 19])
    operands = queries, g.Mul(keys, 0.3), values, state, g.Neg(g.Abs(decay)), g.Sigmoid(rate)
    heads = {"q_num_heads": query_heads, "kv_num_heads": 2}
    if value_heads > 2:
        heads["v_num_heads"] = value_heads
    check_sizes(
        g.model(*g.LinearAttention(*operands, outputs=3, **heads)), SIZES, compiler=compiler
    )


def test_grouped_matmul():
    g = Graph(opset=29)
    groups = g.Abs(g.input(["t", "b"], np.int64))
    operands = g.input(["t", 7]), g.random([11, 21, 7]), groups, g.random([11, 21])
    check_sizes(g.model(g.GroupedMatMul(*operands, transB=1)), SIZES)


@pytest.mark.parametrize("group", [-1, 2])
def test_out_of_range_group_is_rejected(group):
    g = Graph(opset=29)
    operands = g.random([1, 3]), g.random([2, 3, 4]), g.input([1, 1], np.int64)
    with pytest.raises((IndexError, ValueError), match="out of range"):
        tensmith.compile(g.model(g.GroupedMatMul(*operands)))(np.array([[group]]))


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_tf_idf_vectorizer(mode):
    g = Graph()
    attributes = {
        "pool_int64s": [0, 2, 0, 1, 2, 2, 1, 0, 1, 0, 1, 2, 2, 0],
        "ngram_counts": [0, 2, 8],
        "ngram_indexes": [6, 0, 1, 3, 2, 5, 4],
        "weights": [0.5, 1.5, 2.0, 3.0, 0.25, 7.0, 4.0],
        "min_gram_length": 1,
        "max_gram_length": 3,
        "max_skip_count": 2,
    }
    tokens = g.Mod(g.input(["b", "t"], np.int64), 3)
    model = g.model(g.TfIdfVectorizer(tokens, mode=mode, **attributes))
    check_sizes(model, SIZES, reference=create_ort_reference)
