"""Scatter and scan operators, on dynamic and boundary sizes."""

import numpy as np
import pytest
import tensmith
from support.models import Graph, make_random_inputs, parse_model
from support.reference import assert_close, check_model, check_sizes, create_ort_reference

SIZES = [{"m": 19, "n": 37}, {"m": 1, "n": 1}, {"m": 3, "n": 0}]


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "min", "max"])
@pytest.mark.parametrize("axis", [0, -1])
def test_scatter_elements_applies_colliding_updates_in_order(axis, reduction):
    g = Graph()
    operands = g.input([21, 40]), g.input(["m", "n"], np.int32), g.input(["m", "n"])
    model = g.model(g.ScatterElements(*operands, axis=axis, reduction=reduction))
    check_sizes(model, SIZES, reference=create_ort_reference)


@pytest.mark.parametrize("width", [1, 2, 3])
def test_scatter_nd(compiler, width):
    g = Graph()
    shape = [10, 11, 19]
    indices, updates = g.input(["m", "n", width], np.int64), g.input(["m", "n", *shape[width:]])
    model = g.model(g.ScatterND(g.input(shape), indices, updates, reduction="add"))
    check_sizes(model, SIZES, compiler=compiler)


def test_integer_mean_rounds_down_without_overflow():
    g = Graph(opset=29)
    operands = g.input([3], np.int8), [0, 0, 1], np.array([127, 126, -2], np.int8)
    compiled = tensmith.compile(g.model(g.ScatterElements(*operands, reduction="mean")))
    assert compiled(np.array([127, -1, -5], np.int8)).tolist() == [126, -2, -5]


def test_scatter_rejects_out_of_range_index():
    g = Graph()
    model = g.model(g.ScatterND(g.random([4, 2]), g.input([1, 1], np.int64), g.random([1, 2])))
    with pytest.raises((IndexError, ValueError), match="out of range"):
        tensmith.compile(model)(np.array([[4]]))


@pytest.mark.parametrize(("mode", "starts"), [("linear", [0, 7]), ("circular", [9, 25])])
def test_tensor_scatter(mode, starts):
    g = Graph(opset=24)
    cache, update = g.input([2, 3, "m", 19]), g.input([2, 3, "n", 19])
    model = g.model(g.TensorScatter(cache, update, starts, mode=mode))
    check_sizes(model, [{"m": 11, "n": 4}, {"m": 8, "n": 1}])


@pytest.mark.parametrize("exclusive", [0, 1])
@pytest.mark.parametrize("reverse", [0, 1])
def test_cumsum_and_cumprod(exclusive, reverse):
    g = Graph(opset=26)
    floats, integers = g.input(["m", "n"]), g.input(["m", "n"], np.int64)
    flags = {"exclusive": exclusive, "reverse": reverse}
    sums = [g.CumSum(x, axis, **flags) for x in (floats, integers) for axis in (0, -1)]
    model = g.model(*sums, g.CumProd(floats, 0, **flags))
    check_sizes(model, SIZES[:2])


def test_cumprod_recovers_from_intermediate_overflow():
    g = Graph(opset=26)
    compiled = tensmith.compile(g.model(g.CumProd(g.input([3]), 0)))
    assert compiled(np.float32([2**100, 2**100, 2**-100])).tolist() == [2**100, np.inf, 2**100]


@pytest.mark.parametrize("axis", [0, 1])
def test_log_cum_sum_exp_over_large_range(axis):
    g = Graph(opset=29)
    compiled = tensmith.compile(g.model(g.LogCumSumExp(g.input(["m", "n"]), axis=axis)))
    for shape in [(19, 130), (1, 1), (2, 0)]:
        x = g.random(shape) * 300
        assert_close(compiled(x), np.logaddexp.accumulate(x.astype(np.float64), axis))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_one_hot_with_runtime_depth(axis):
    g = Graph()
    indices, depth = g.input(["m", "n"], np.int64), g.input([], np.int64, "depth")
    model = g.model(g.OneHot(indices, depth, [-1.0, 2.5], axis=axis))
    check_model(
        model, *[make_random_inputs(model, m=3, n=19) | {"depth": np.array(d)} for d in (1, 6, 17)]
    )


@pytest.mark.parametrize("time_axis", [0, 1])
def test_reverse_sequence(time_axis):
    g = Graph()
    x = g.input(["m", "n", 3] if time_axis else ["n", "m", 3])
    lengths = g.Abs(g.input(["m"], np.int64))
    model = g.model(g.ReverseSequence(x, lengths, time_axis=time_axis, batch_axis=1 - time_axis))
    check_sizes(model, [{"m": 19, "n": 9}, {"m": 1, "n": 37}], reference=create_ort_reference)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_cross_entropy_with_ignored_targets(reduction):
    g = Graph()
    targets = g.Sub(g.Abs(g.input(["m", "n"], np.int64)), 1)
    operands = g.input(["m", 9, "n"]), targets, np.abs(g.random([9]))
    attributes = {"outputs": 2, "ignore_index": -1, "reduction": reduction}
    model = g.model(*g.SoftmaxCrossEntropyLoss(*operands, **attributes))
    check_sizes(model, [{"m": 19, "n": 37}, {"m": 5, "n": 1}], reference=create_ort_reference)


def test_log_softmax_is_accurate_near_zero():
    model = parse_model("(float[2, 3] x) => (y) { y = LogSoftmax(x) }")
    y = tensmith.compile(model)(np.array([[30, 0, 0], [7, 7, -30]], np.float32))
    np.testing.assert_allclose(y[:, 0], [-2 * np.exp(-30), -np.log(2)], rtol=1e-5)


def test_batch_normalization_in_training():
    g = Graph()
    operands = g.input(["m", 5, "n"]), *np.abs(g.random([4, 5]))
    model = g.model(*g.BatchNormalization(*operands, outputs=3, training_mode=1, momentum=0.7))
    check_sizes(model, SIZES[:1])


def test_batch_normalization_with_per_element_statistics():
    g = Graph(opset=7)
    operands = g.input(["m", 5, 3]), *np.abs(g.random([4, 5, 3]))
    check_sizes(
        g.model(g.BatchNormalization(*operands, spatial=0)), SIZES, reference=create_ort_reference
    )
