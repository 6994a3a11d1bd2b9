"""Reductions, softmax and normalization."""

import itertools

import numpy as np
import pytest
import tensmith
from support.models import BOUNDARY_SIZES, Graph, make_random_inputs
from support.reference import assert_close, assert_outputs, check_model, create_ort_reference

pytestmark = pytest.mark.neon

AXIS_SETS = [list(axes) for n in (1, 2, 3) for axes in itertools.combinations(range(3), n)]


@pytest.mark.parametrize("operator", ["Sum", "Mean", "Max", "Min", "Prod", "L2", "LogSumExp"])
def test_every_set_of_axes(compiler, operator):
    g = Graph(len(operator))
    sizes = BOUNDARY_SIZES[:3] if operator == "Prod" else BOUNDARY_SIZES
    results = [
        g.node(
            f"Reduce{operator}",
            g.input([g.choose(sizes) for _ in range(3)]),
            axes,
            keepdims=g.choose([0, 1]),
        )
        for axes in AXIS_SETS
    ]
    model = g.model(*results)
    check_model(model, make_random_inputs(model), compiler=compiler)


def test_dynamic_sizes(compiler):
    g = Graph()
    x = g.input(["a", "b", "c"])
    model = g.model(
        *(reduce(x, axes) for axes in AXIS_SETS for reduce in (g.ReduceSum, g.ReduceMax))
    )
    compiled = compiler(model)
    for a, b, c in itertools.product([0, 1, 5, 67], repeat=3):
        inputs = make_random_inputs(model, a=a, b=b, c=c)
        x = inputs["x0"].astype(np.float64)
        expected = [
            reduce(x, tuple(axes), keepdims=True, initial=initial)
            for axes in AXIS_SETS
            for reduce, initial in ((np.sum, 0), (np.max, -np.inf))
        ]
        assert_outputs(compiled, inputs, expected)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "u4", "i8", "u8", "f8"])
def test_other_element_types(compiler, dtype):
    g = Graph()
    x = g.input([37, 71], dtype)
    reductions = {g.ReduceMax: np.max, g.ReduceMin: np.min}
    if np.dtype(dtype).itemsize > 1:
        reductions[g.ReduceSum] = lambda x, axis: x.sum(axis, dtype=dtype)
    model = g.model(*(reduce(x, [axis], keepdims=0) for reduce in reductions for axis in (0, 1)))
    x = g.random([37, 71], np.int64).astype(dtype)  # The unsigned ones wrap to huge values.
    expected = [reduce(x, axis) for reduce in reductions.values() for axis in (0, 1)]
    assert_outputs(compiler(model), {"x0": x}, expected)


@pytest.mark.parametrize(
    "shape, axes",
    [([6_000_000], [0]), ([2_000_000, 3], [0]), ([300_000, 20], [0]), ([2000, 2, 1500], [0, 2])],
)
def test_long_sums_are_accurate(compiler, shape, axes):
    g = Graph()
    model = g.model(g.ReduceMean(g.input(shape), axes))
    # Equal terms all round the same way, which is the worst case for a running sum.
    (mean,) = compiler(model).run({"x0": np.full(shape, 0.1, np.float32)})
    assert_close(mean, np.full(mean.shape, 0.1))


def test_nan_propagates_from_any_index(compiler):
    g = Graph()
    x = g.input([70, 70])
    reductions = {g.ReduceMax: np.max, g.ReduceMin: np.min, g.ReduceSum: np.sum}
    results = [reduce(x, [axis], keepdims=0) for reduce in reductions for axis in (0, 1)]
    x = g.random([70, 70])
    x[np.arange(1, 70), np.arange(1, 70)] = np.nan
    expected = [reduce(x, axis) for reduce in reductions.values() for axis in (0, 1)]
    assert_outputs(compiler(g.model(*results)), {"x0": x}, expected)


def test_arg_reductions_break_ties(compiler):
    g = Graph()
    results = [
        extreme(x, axis=axis, select_last_index=last, keepdims=last)
        for x in (g.input(["n", 35], np.int32), g.Round(g.input(["n", 35])))
        for extreme, axis, last in itertools.product([g.ArgMax, g.ArgMin], [0, 1], [0, 1])
    ]
    model = g.model(*results)
    check_model(model, *(make_random_inputs(model, n=n) for n in (1, 40)), compiler=compiler)


def test_softmax_on_every_axis(compiler):
    g = Graph()
    x = g.Mul(g.input(["a", "b", "c"]), 8.0)
    model = g.model(*(f(x, axis=axis) for f in (g.Softmax, g.LogSoftmax) for axis in range(3)))
    sizes = [(1, 1, 1), (2, 3, 17), (33, 1, 5), (3, 40, 64), (2, 2, 5003), (0, 3, 3), (2, 3, 0)]
    inputs = [make_random_inputs(model, a=a, b=b, c=c) for a, b, c in sizes]
    check_model(model, *inputs, reference=create_ort_reference, compiler=compiler)


def test_softmax_of_extreme_rows(compiler):
    g = Graph()
    model = g.model(g.Softmax(g.Mul(g.input([6, 19]), 0.3)))
    x = g.random([6, 19])
    x[0] *= 1e30
    x[1] = -3e38
    x[2, ::2] = -np.inf
    x[3] = -np.inf
    x[4, 18] = np.nan
    check_model(model, {"x0": x}, compiler=compiler)


def add_decomposed_softmax(g, x):
    powers = g.Exp(g.Sub(x, g.ReduceMax(x, [-1])))
    return g.Div(powers, g.ReduceSum(powers, [-1]))


def add_decomposed_layer_norm(g, x):
    centered = g.Sub(x, g.ReduceMean(x, [-1]))
    deviation = g.Sqrt(g.Add(g.ReduceMean(g.Pow(centered, 2.0), [-1]), 1e-5))
    return g.Add(g.Mul(g.Div(centered, deviation), g.random([37])), g.random([37]))


def add_decomposed_rms_norm(g, x):
    scale = g.Reciprocal(g.Sqrt(g.Add(g.ReduceMean(g.Mul(x, x), [-1]), 1e-6)))
    return g.Mul(g.Mul(x, scale), g.random([37]))


NORMALIZATIONS = {
    "softmax": lambda g, x: g.Softmax(x),
    "softmax_over_channels": lambda g, x: g.Softmax(x, axis=1),
    "masked_softmax": lambda g, x: g.Softmax(g.Add(g.Mul(x, 0.3), g.input(["n", 1, 37]))),
    "log_softmax": lambda g, x: g.LogSoftmax(x),
    "layer_norm": lambda g, x: g.LayerNormalization(x, g.random([37]), g.random([37])),
    "layer_norm_of_two_axes": lambda g, x: g.LayerNormalization(x, g.random([6, 37]), axis=1),
    "residual_layer_norm": lambda g, x: g.LayerNormalization(
        g.Add(x, g.input(["n", 6, 37])), g.random([37])
    ),
    "instance_norm": lambda g, x: g.InstanceNormalization(x, g.random([6]), g.random([6])),
    "group_norm": lambda g, x: g.GroupNormalization(x, g.random([6]), g.random([6]), num_groups=2),
    "l2_norm": lambda g, x: g.LpNormalization(x),
    "decomposed_softmax": add_decomposed_softmax,
    "decomposed_layer_norm": add_decomposed_layer_norm,
    "decomposed_rms_norm": add_decomposed_rms_norm,
}


def test_normalizations(compiler):
    g = Graph()
    model = g.model(*(f(g, g.input(["n", 6, 37])) for f in NORMALIZATIONS.values()))
    inputs = [make_random_inputs(model, n=n) for n in (1, 9)]
    check_model(model, *inputs, reference=create_ort_reference, compiler=compiler)


@pytest.mark.parametrize("name", NORMALIZATIONS)
def test_normalization_is_one_kernel(name):
    g = Graph()
    model = g.model(NORMALIZATIONS[name](g, g.input(["n", 6, 37])))
    launches = tensmith.compile(model).profile(make_random_inputs(model, n=3))
    assert len(launches) == 1, [launch.kernel for launch in launches]


@pytest.mark.parametrize("groups", [1, 3, 24])
def test_group_norm_between_convolutions(compiler, groups):
    g = Graph()
    x = g.Conv(g.input(["n", 3, "h", "w"]), g.random([48, 3, 1, 1]))
    y = g.GroupNormalization(x, g.random([48]), g.random([48]), num_groups=groups)
    gated = g.Mul(y, g.Sigmoid(y))
    model = g.model(g.Conv(gated, g.random([5, 48, 3, 3]), pads=[1] * 4), g.Softmax(g.Add(y, x)))
    inputs = [make_random_inputs(model, n=n, h=h, w=w) for n, h, w in [(1, 2, 3), (2, 9, 17)]]
    check_model(model, *inputs, reference=create_ort_reference, compiler=compiler)


def test_layer_norm_outputs_statistics(compiler):
    g = Graph()
    model = g.model(*g.LayerNormalization(g.input(["n", "d"]), g.input(["d"]), outputs=3))
    inputs = [make_random_inputs(model, n=n, d=d) for n, d in [(3, 2), (1, 16), (20, 1031)]]
    check_model(model, *inputs, reference=create_ort_reference, compiler=compiler)


@pytest.mark.parametrize("length", [8, 31, 64, 70, 133])
def test_outer_reduction_with_transposed_output(length, compiler):
    g = Graph()
    x = g.input([5, 11, length])
    model = g.model(g.Transpose(g.ReduceSum(x, [1], keepdims=0)), g.ReduceMax(g.Tanh(x), [1]))
    check_model(model, make_random_inputs(model), compiler=compiler)


@pytest.mark.parametrize("count", [17, 65, 129])
def test_equal_columns_have_equal_sums(count, compiler):
    g = Graph()
    compiled = compiler(g.model(g.ReduceSum(g.input([300, count]), [0])))
    assert np.unique(compiled(np.tile(g.random([300, 1]), count))).size == 1
