"""Rewrites keep exact results exact: integer data, thresholds, roundings and cancellations."""

import numpy as np
import pytest
import tensmith
from support.models import Graph, get_element_type, make_random_inputs, parse_model
from support.reference import convolve_3x3, create_ort_reference
from tensmith.compiler import compile_with_report

INT32 = get_element_type(np.int32)
FLOAT = get_element_type(np.float32)


def get_scheduled_kernels(model, target="llvm -mcpu=haswell"):
    return compile_with_report(model, target, listings=["graph"]).listings[0][1]


CONSUMERS = {
    "output": lambda g, y: y,
    "comparison": lambda g, y: g.GreaterOrEqual(y, 1.0),
    "floor": lambda g, y: g.Floor(y),
    "integer cast": lambda g, y: g.Cast(y, to=INT32),
    "cancellation": lambda g, y: g.Mul(g.Sub(y, 1.0), 1e7),
}


@pytest.mark.parametrize("consumer", CONSUMERS)
@pytest.mark.parametrize("operator", ["Conv", "MatMul", "MatMulInteger"])
def test_division_of_integer_sums_is_exact(operator, consumer):
    g = Graph()
    dtype = np.uint8 if operator == "MatMulInteger" else np.float32
    shapes = ([1, 1, 9, 9], [3, 1, 7, 7]) if operator == "Conv" else ([5, 49], [49, 20])
    sums = g.node(operator, g.input(shapes[0], dtype), np.ones(shapes[1], dtype))
    model = g.model(CONSUMERS[consumer](g, g.Div(g.Cast(sums, to=FLOAT), 49.0)))
    compiled, reference = tensmith.compile(model), create_ort_reference(model)
    for value in range(1, 20):
        x = np.full(shapes[0], value, dtype)
        np.testing.assert_array_equal(compiled(x), reference({"x0": x})[0])


def test_large_offset_cancels_before_scaling():
    g = Graph()
    weights = g.rng.integers(1, 9, (16, 24)).astype(np.float32)
    offset = weights.sum(0) * 50_000
    model = g.model(g.Mul(g.Sub(g.MatMul(g.input([7, 16]), weights), offset), 0.37))
    deviations = g.rng.integers(-1, 2, (7, 16)).astype(np.float32)
    actual = tensmith.compile(model)(deviations + 50_000)
    np.testing.assert_array_equal(actual, (deviations @ weights) * np.float32(0.37))


def test_division_before_comparison_is_not_folded_into_weights():
    g = Graph()
    weights = g.random([30, 40])
    quotients = g.Div(g.MatMul(g.input([30, 30]), weights), 49.0)
    model = g.model(g.Equal(quotients, weights / np.float32(49)))
    assert tensmith.compile(model)(np.eye(30, dtype=np.float32)).all()


def test_exactness_propagates_into_branches():
    weights = np.random.default_rng(0).standard_normal((30, 40)).astype(np.float32)
    model = parse_model(
        """(float[30, 30] x, bool c) => (bool[30, 40] y) {
            q = If(c) <
                then_branch = a() => (float[30, 40] r) { s = MatMul(x, w) r = Div(s, d) },
                else_branch = b() => (float[30, 40] t) { t = MatMul(x, w) }>
            y = Equal(q, expected)
        }""",
        w=weights,
        d=np.float32(49),
        expected=weights / np.float32(49),
    )
    assert tensmith.compile(model)(np.eye(30, dtype=np.float32), np.array(True)).all()


def test_multiply_add_before_comparison_is_not_contracted():
    g = Graph()
    x, y = g.input([64]), g.input([64])
    model = g.model(g.Equal(g.Add(g.Mul(x, y), g.Mul(g.Neg(x), y)), 0.0))
    assert tensmith.compile(model)(**make_random_inputs(model)).all()


@pytest.mark.parametrize("quantum", [1, 1 / 64, 3000])
@pytest.mark.parametrize("columns", [slice(None), slice(5, 6)], ids=["all", "one"])
def test_convolution_with_fixed_point_weights_is_exact(quantum, columns):
    g = Graph()
    weights = g.random([40, 40, 3, 3]) * np.float32(quantum)
    weights[columns] = g.rng.integers(1, 4, weights[columns].shape) * quantum
    model = g.model(g.Conv(g.input([1, 40, 30, 30]), weights, pads=[1, 1, 1, 1]))
    x = g.rng.integers(0, 3, (1, 40, 30, 30)).astype(np.float32)
    expected = convolve_3x3(x.astype(np.float64), weights)
    np.testing.assert_array_equal(tensmith.compile(model)(x)[:, columns], expected[:, columns])


@pytest.mark.parametrize(
    ("consumer", "is_fast"),
    [
        (lambda g, y: g.Relu(y), True),
        (lambda g, y: g.LeakyRelu(y), True),
        (lambda g, y: g.Elu(y), True),
        (lambda g, y: g.Greater(g.Sigmoid(y), 0.5), True),
        (lambda g, y: g.Greater(y, 0.0), False),
        (lambda g, y: g.Sign(y), False),
        (lambda g, y: g.Cast(g.MaxPool(y, kernel_shape=[2, 2]), to=INT32), False),
    ],
)
def test_winograd_is_disabled_for_rounding_sensitive_consumers(consumer, is_fast):
    g = Graph()
    y = g.Conv(g.input([1, 64, 56, 56]), g.random([64, 64, 3, 3]), pads=[1, 1, 1, 1])
    assert ("winograd" in get_scheduled_kernels(g.model(consumer(g, y)))) == is_fast


@pytest.mark.parametrize("is_integer", [False, True])
def test_fast_inner_product_is_disabled_for_integer_weights(is_integer):
    g = Graph()
    weights = g.random([470, 520]) * 5
    model = g.model(g.MatMul(g.input([203, 470]), weights.round() if is_integer else weights))
    assert ("fast_inner_product" in get_scheduled_kernels(model, "llvm -mcpu=znver5")) != is_integer


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64])
def test_integer_mean_does_not_overflow(dtype):
    g = Graph()
    model = g.model(g.ReduceMean(g.input([40, "n"], dtype), [1], keepdims=0))
    compiled, limits = tensmith.compile(model), np.iinfo(dtype)
    for length in (1, 3, 300):
        x = g.rng.integers(limits.min, limits.max, (40, length), dtype, endpoint=True)
        x[0], x[1], x[20:] = limits.max, limits.min, g.random([20, length], dtype)
        totals = [sum(row) for row in x.tolist()]
        assert compiled(x).tolist() == [abs(t) // length * (1 if t > 0 else -1) for t in totals]


@pytest.mark.parametrize("operator", ["Div", "Mod", "Mod <fmod = 1>"])
@pytest.mark.parametrize("dtype", ["int64", "uint8"])
def test_integer_division_by_zero_raises(operator, dtype):
    model = parse_model(
        f"({dtype}[n] x, {dtype}[n] d) => ({dtype}[n] y) {{ y = {operator}(x, d) }}"
    )
    compiled, x = tensmith.compile(model), np.array([5, 6], dtype)
    with pytest.raises(ValueError, match="integer division by zero"):
        compiled(x, np.array([2, 0], dtype))
    assert compiled(x, np.array([2, 4], dtype)).tolist() == (
        [2, 1] if operator == "Div" else [1, 2]
    )


def test_integer_division_by_zero_constant_or_size_raises():
    body = "(int64[n] x) => (int64[m] y) { s = Shape(x) y = Div(%s) }"
    with pytest.raises(ValueError, match="integer division by zero"):
        tensmith.compile(parse_model(body % "x, c", c=np.array([0])))(np.array([1]))
    compiled = tensmith.compile(parse_model(body % "c, s", c=np.array([6])))
    assert compiled(np.zeros(3, np.int64)).tolist() == [2]
    with pytest.raises(ValueError, match="integer division by zero"):
        compiled(np.zeros(0, np.int64))
