"""A float16 model's intermediates stay in float32, as they do in ONNX Runtime."""

import numpy as np
import pytest
import tensmith
from support.models import Graph, parse_model
from support.reference import assert_close, create_ort_reference

HALF = "(float16[2] x) => (float16[2] y)"
SINGLE = "(float[2] x) => (float[2] y)"


@pytest.mark.parametrize(
    ("signature", "body"),
    [
        (HALF, "a = Mul(x, x) y = Sqrt(a)"),
        (HALF, "a = Mul(x, x) t = Transpose(a) y = Sqrt(t)"),
        (HALF, "a = Mul(x, x) t = Cast <to = 11> (a) u = Sqrt(t) y = Cast <to = 10> (u)"),
        (HALF, "y = Mul(x, x)"),
        ("(float16[2] x) => (int32[2] y)", "a = Mul(x, x) y = Cast <to = 6> (a)"),
        (SINGLE, "s = Mul(x, x) a = Cast <to = 10> (s) b = Sqrt(a) y = Cast <to = 1> (b)"),
        (SINGLE, "s = Mul(x, x) a = Cast <to = 10> (s) y = Cast <to = 1> (a)"),
    ],
)
def test_rounding_points_match_onnx_runtime(compiler, signature, body):
    model = parse_model(f"{signature} {{ {body} }}")
    x = np.array([300, 1.001], np.float16 if signature.startswith("(float16") else np.float32)
    np.testing.assert_array_equal(compiler(model)(x), create_ort_reference(model)({"x": x})[0])


@pytest.mark.parametrize(
    "move",
    [
        lambda g, x: g.Concat(x, g.Neg(g.Neg(x)), axis=0),
        lambda g, x: g.Gather(x, [0, 1, 0, 1]),
        lambda g, x: g.Tile(g.Where(np.array([True, True]), x, np.float16(0)), [2]),
        lambda g, x: g.Tile(g.Slice(g.Pad(x, [1, 0]), [1], [3]), [2]),
    ],
)
def test_data_movement_does_not_round_intermediates(move):
    g = Graph()
    x = g.input([2], np.float16)
    compiled = tensmith.compile(g.model(g.Sqrt(move(g, g.Mul(x, x)))))
    assert compiled(np.array([300, 2], np.float16)).tolist() == [300, 2, 300, 2]


def test_decomposed_layer_norm_with_outlier(compiler):
    g = Graph(opset=18)
    weights = g.random([768, 16]).astype(np.float16)
    x = g.input(["n", 768], np.float16)
    centered = g.Sub(x, g.ReduceMean(x, [-1]))
    variance = g.ReduceMean(g.Pow(centered, np.float16(2)), [-1])
    normalized = g.Div(centered, g.Sqrt(g.Add(variance, np.float16(1e-5))))
    compiled = compiler(g.model(g.MatMul(normalized, weights)))
    data = g.random([4, 768], np.float16)
    data[:, 138] = 3000
    expected = data.astype(np.float64) - data.astype(np.float64).mean(-1, keepdims=True)
    expected /= np.sqrt((expected**2).mean(-1, keepdims=True) + 1e-5)
    assert_close(compiled(data), expected @ weights, error=2**-11)


def test_matmul_operand_exceeds_float16_range():
    g = Graph()
    x = g.input([3, 8], np.float16)
    model = g.model(g.MatMul(g.Mul(x, x), np.full((8, 5), 2**-10, np.float16)))
    actual = tensmith.compile(model)(np.full((3, 8), 512, np.float16))
    np.testing.assert_array_equal(actual, np.full((3, 5), 2048, np.float16))
