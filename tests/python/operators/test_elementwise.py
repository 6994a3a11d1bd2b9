"""Elementwise operators on every element type, at the edges of its range."""

import math

import numpy as np
import pytest
import tensmith
from support.models import Graph, get_element_type, make_random_inputs
from support.reference import check_model

pytestmark = pytest.mark.neon

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float32", "float64"]


def make_edge_values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in FLOATS:
        info = np.finfo(dtype)
        sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 1.5, 2.5, 7.25, info.max, np.inf]
        return np.array([np.nan, *sizes, *(-np.array(sizes, dtype))], dtype)
    info = np.iinfo(dtype)
    small = np.array([0, 1, 2, 3, 7, 8, 100, -1, -2, -7]).astype(dtype)
    return np.concatenate([small, np.array([info.min, info.min + 1, info.max], dtype)])


def assert_same(actual, expected, label, signed_zeros=True):
    np.testing.assert_array_equal(actual, expected, err_msg=label, strict=True)
    if signed_zeros and actual.dtype.kind == "f":
        zeros = expected == 0
        np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]), label)


def divide_truncating(a, b):
    return (a - np.fmod(a, b)) // b


def get_exact_operators(dtype):
    """Maps each operator to the NumPy function with bit-identical results."""
    table = {
        "Add": np.add,
        "Sub": np.subtract,
        "Mul": np.multiply,
        "Div": np.divide if dtype in FLOATS else divide_truncating,
        "Min": np.minimum,
        "Max": np.maximum,
        "Equal": np.equal,
        "Less": np.less,
        "LessOrEqual": np.less_equal,
        "Greater": np.greater,
        "GreaterOrEqual": np.greater_equal,
        "Abs": np.abs,
        "Sign": np.sign,
    }
    if not dtype.startswith("u"):
        table["Neg"] = np.negative
    if dtype in FLOATS:
        rounding = {"Floor": np.floor, "Ceil": np.ceil, "Round": np.rint}
        return table | rounding | {"Sqrt": np.sqrt, "IsNaN": np.isnan, "IsInf": np.isinf}
    bitwise = {"BitwiseAnd": np.bitwise_and, "BitwiseOr": np.bitwise_or}
    return table | bitwise | {"BitwiseXor": np.bitwise_xor, "BitwiseNot": np.invert, "Mod": np.mod}


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS)
def test_exact_operators_on_every_pair_of_edge_values(compiler, dtype):
    g = Graph()
    table = get_exact_operators(dtype)
    names = [g.input(["n"], dtype) for _ in range(3)]
    lhs, rhs = (
        grid.ravel() for grid in np.meshgrid(make_edge_values(dtype), make_edge_values(dtype))
    )
    # An integer division by zero is an error.
    operands = [lhs, rhs, rhs if dtype in FLOATS else np.where(rhs == 0, 5, rhs).astype(dtype)]

    def select_operands(name, values):
        return values[::2] if name in ("Div", "Mod") else values[: table[name].nin]

    compiled = compiler(g.model(*(g.node(name, *select_operands(name, names)) for name in table)))
    for name, actual in zip(table, compiled(*operands), strict=True):
        with np.errstate(all="ignore"):
            expected = table[name](*select_operands(name, operands))
        # ONNX does not specify the sign of their zeros.
        assert_same(actual, expected, name, signed_zeros=name not in ("Min", "Max", "Sign"))


def test_logic_shifts_and_remainders(compiler):
    g = Graph()
    p, q = g.input(["n"], bool), g.input(["n"], bool)
    results = [g.And(p, q), g.Or(p, q), g.Xor(p, q), g.Not(p), g.Equal(p, q)]
    for dtype in ("uint8", "uint64"):
        x, amount = g.input(["n"], dtype), g.input(["n"], dtype)
        results += [g.BitShift(x, amount, direction=way) for way in ("LEFT", "RIGHT")]
    for dtype in ("int8", "int64", "float32"):
        x = g.input(["n"], dtype)
        results += [g.Where(p, x, g.Neg(x)), g.Mod(x, np.array(-3, dtype), fmod=1)]
    model = g.model(*results)
    check_model(model, *(make_random_inputs(model, n=n) for n in (0, 1, 131)), compiler=compiler)


@pytest.mark.parametrize("source", ["bool", *INTEGERS, *FLOATS])
def test_casts(compiler, source):
    g = Graph()
    targets = ["bool", *INTEGERS, *FLOATS]
    name = g.input(["n"], source)
    compiled = compiler(g.model(*(g.Cast(name, to=get_element_type(target)) for target in targets)))
    x = make_edge_values(source)
    if source in FLOATS:
        x = np.append(x, np.array([200.7, 4e4, 3e9, -3e9, 1e19], source))
    for target, actual in zip(targets, compiled(x), strict=True):
        # A float outside an integer type's range has no defined result.
        defined = np.full(x.shape, True)
        if source in FLOATS and target in INTEGERS:
            defined = (x > np.iinfo(target).min - 1.0) & (x < np.iinfo(target).max)
        with np.errstate(over="ignore"):
            assert_same(actual[defined], x[defined].astype(target), f"to {target}")


@pytest.mark.parametrize("dtype", FLOATS)
def test_combined_comparisons_of_magnitude_with_zero(compiler, dtype):
    g = Graph()
    name, zero, x = g.input(["n"], dtype), np.array(0, dtype), make_edge_values(dtype)
    size = g.Abs(name)
    cases = {
        g.Or(g.IsNaN(name), g.Greater(size, zero)): x != 0,
        g.Or(g.IsInf(name), g.LessOrEqual(size, zero)): np.isinf(x) | (x == 0),
        g.And(g.Greater(size, zero), g.Less(size, zero + np.inf)): np.isfinite(x) & (x != 0),
        g.ReduceMax(g.Abs(g.Pad(g.Unsqueeze(name, [0]), [0, 0, 1, 0])), [0], keepdims=0): abs(x),
    }
    # One at a time, so that each magnitude is computed inside the kernel that compares it.
    for result, expected in cases.items():
        assert_same(compiler(g.model(result))(x), expected, result)


def test_rewrites_are_bit_exact(compiler):
    g = Graph()
    name = g.input(["n"])
    cases = [
        (g.Add(name, 0.0), lambda x: x + 0),
        (g.Add(name, -0.0), lambda x: x),
        (g.Sub(name, -0.0), lambda x: x + 0),
        (g.Sub(0.0, name), lambda x: 0 - x),
        (g.Mul(name, 0.0), lambda x: x * 0),
        (g.Div(name, 3.0), lambda x: x / 3),
        (g.Div(name, -0.25), lambda x: x / -0.25),
        (g.Div(name, 2.0**-149), lambda x: x / np.float32(2.0**-149)),
        (g.Neg(g.Neg(name)), lambda x: x),
        (g.Cast(g.Cast(name, to=11), to=1), lambda x: x),
        (g.Cast(g.Cast(name, to=9), to=1), lambda x: (x != 0).astype(x.dtype)),
    ]
    x = make_edge_values("float32")
    outputs = compiler(g.model(*(result for result, _ in cases)))(x)
    for (result, function), actual in zip(cases, outputs, strict=True):
        with np.errstate(all="ignore"):
            assert_same(actual, function(x), result)


@pytest.mark.parametrize("dtype", ["float16", *FLOATS])
def test_division_by_subnormal_constant(dtype):
    g = Graph()
    smallest = np.finfo(dtype).smallest_subnormal
    model = tensmith.compile(g.model(g.Div(g.input([2], dtype), np.array(smallest))))
    assert model(np.array([0, 3 * smallest], dtype)).tolist() == [0, 3]


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint32", "float64"])
def test_lossy_cast_pairs_are_not_eliminated(compiler, dtype):
    g = Graph()
    name = g.input(["n"], dtype)
    stops = FLOATS if dtype in FLOATS else ["int8", "uint16", "int32", "uint64", *FLOATS]
    trips = [
        g.Cast(g.Cast(name, to=get_element_type(s)), to=get_element_type(dtype)) for s in stops
    ]
    x = np.array([0, 300, 70001, 2**24 + 1, 2**30 + 1], dtype)
    for stop, actual in zip(stops, compiler(g.model(*trips))(x), strict=True):
        assert_same(actual, x.astype(stop).astype(dtype), f"through {stop}")


def sample_float32_range():
    """Every 40009th float32, the edge values, and dense samples of the nonlinear regions."""
    strided_values = np.arange(0, 2**32, 40009, dtype=np.uint32).view(np.float32)
    close = [
        np.linspace(*span, 20001, dtype=np.float32) for span in [(-105, 90), (-5, 5), (0.9, 1.1)]
    ]
    return np.concatenate([strided_values, make_edge_values("float32"), *close])


FUNCTIONS = {"Exp": np.exp, "Log": np.log, "Tanh": np.tanh, "Erf": np.vectorize(math.erf)}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_transcendentals_meet_ulp_bound(compiler, name):
    g = Graph()
    x = sample_float32_range()
    actual = compiler(g.model(g.node(name, g.input(["n"]))))(x)
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[name](x.astype(np.float64))
        rounded = expected.astype(np.float32)
        ulps = np.abs(actual - expected) / np.spacing(np.abs(rounded))
    special = ~np.isfinite(rounded) | (expected == 0)
    assert_same(actual[special], rounded[special], name)
    worst = np.argmax(np.where(special, 0, np.nan_to_num(ulps, nan=np.inf)))
    assert ulps[worst] <= 6, f"{name}({x[worst]!r}) is {actual[worst]!r}, not {expected[worst]!r}"


@pytest.mark.parametrize("dtype", FLOATS)
def test_activations_and_library_functions(compiler, dtype):
    g = Graph()
    x = g.Mul(g.input(["n"], dtype), np.array(3, dtype))
    unit, above_one = g.Sin(x), g.Cosh(x)
    names = "Relu Sigmoid Softplus Softsign Mish HardSwish HardSigmoid Elu Selu Celu LeakyRelu Gelu"
    names += " Exp Tanh Erf Cos Atan Sinh Asinh Reciprocal"
    model = g.model(
        *(g.node(name, x) for name in names.split()),
        g.Gelu(x, approximate="tanh"),
        g.Asin(g.Mul(unit, np.array(0.9, dtype))),
        g.Tan(unit),
        g.Log(above_one),
        g.Pow(above_one, unit),
        *(g.Pow(x, np.array(power, dtype)) for power in (0, 1, 2, 3, -1, -2, 0.5)),
    )
    check_model(model, make_random_inputs(model, n=203), compiler=compiler)


def test_activations_saturate_without_nan(compiler):
    g = Graph()
    name = g.input([6])
    x = np.array([-3e38, -1e10, -200, 200, 1e10, 3e38], np.float32)
    ramps = [g.Softplus(name), g.Mish(name), g.Gelu(name), g.Gelu(name, approximate="tanh")]
    step, *outputs = compiler(g.model(g.Sigmoid(name), *ramps))(x)
    np.testing.assert_array_equal(step, x > 0)
    for ramp, actual in zip(ramps, outputs, strict=True):
        np.testing.assert_allclose(actual, np.maximum(x, 0), rtol=1e-6, err_msg=ramp)


def test_broadcasting(compiler):
    g = Graph()
    shapes = [[], [1], ["c"], ["b", 1], ["a", 1, "c"], ["a", "b", 1], [1, "b", "c"]]
    full_operand = g.input(["a", "b", "c"])
    parts = [g.input(shape) for shape in shapes]
    model = g.model(*(g.Sub(part, full_operand) for part in parts), g.Sum(*parts))
    sizes = [(1, 1, 1), (0, 2, 3), (3, 1, 35), (2, 19, 1), (40, 50, 67)]
    check_model(
        model, *(make_random_inputs(model, a=a, b=b, c=c) for a, b, c in sizes), compiler=compiler
    )


def test_elementwise_chain_exceeding_fusion_limit():
    g = Graph()
    y = x = g.input([3, 21])
    for _ in range(300):
        y = g.Add(g.Mul(g.Abs(y), 0.5), x)
    model = g.model(y)
    check_model(model, make_random_inputs(model))
