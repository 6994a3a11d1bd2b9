"""Convolution and pooling."""

import functools

import numpy as np
import pytest
import tensmith
from support.models import Graph, make_random_inputs
from support.reference import check_model, check_sizes, create_ort_reference

pytestmark = pytest.mark.neon

MAX_EXTENT = {1: 70, 2: 20, 3: 6}


def choose_window(g, rank, may_dilate=True):
    """Returns window attributes, and spatial sizes that are at least the window's."""
    extents = [g.choose([1, 2, 3, 3, 5][: 6 - rank]) for _ in range(rank)]
    attributes = {"kernel_shape": extents, "strides": [g.choose([1, 1, 2, 3]) for _ in extents]}
    dilations = [1] * rank
    if g.rng.random() < 0.25:
        attributes["auto_pad"] = g.choose(["SAME_UPPER", "SAME_LOWER", "VALID"])
        # If the stride exceeds the window, ONNX Runtime computes negative pads.
        attributes["strides"] = [
            min(pair) for pair in zip(attributes["strides"], extents, strict=True)
        ]
    else:
        attributes["pads"] = [int(g.rng.integers(extent)) for extent in extents * 2]
        if may_dilate:
            attributes["dilations"] = dilations = [g.choose([1, 1, 2, 3]) for _ in extents]
    reaches = [(extent - 1) * step + 1 for extent, step in zip(extents, dilations, strict=True)]
    return attributes, [reach + int(g.rng.integers(MAX_EXTENT[rank])) for reach in reaches]


# The groups, and the input and output channels of each.
CHANNELS = {
    "dense": lambda g: (1, g.choose([1, 3, 8, 19]), g.choose([1, 5, 16, 35, 70])),
    "grouped": lambda g: (g.choose([2, 3]), g.choose([2, 5, 16]), g.choose([1, 3, 18])),
    "depthwise": lambda g: (g.choose([2, 7, 16, 37, 72]), 1, 1),
    "multiplied": lambda g: (g.choose([2, 7, 17]), 1, g.choose([2, 3])),
}


def add_conv(g, x, channels, window, weights_are_input=False):
    groups, inputs, outputs = channels
    shape = [groups * outputs, inputs, *window["kernel_shape"]]
    weights = g.input(shape) if weights_are_input else g.random(shape)
    bias = [g.random(shape[:1])] * g.choose([0, 1])
    return g.Conv(x, weights, *bias, group=groups, **window)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("kind", CHANNELS)
def test_convolution(compiler, kind, rank):
    g = Graph([rank, list(CHANNELS).index(kind)])
    results = []
    for i in range(4):
        channels, (window, spatial) = CHANNELS[kind](g), choose_window(g, rank)
        x = g.input([g.choose([1, 2]), channels[0] * channels[1], *spatial])
        results.append(add_conv(g, x, channels, window, weights_are_input=i == 0))
    model = g.model(*results)
    check_model(model, make_random_inputs(model), reference=create_ort_reference, compiler=compiler)


@pytest.mark.parametrize("kind", CHANNELS)
def test_chained_convolutions_with_dynamic_sizes(compiler, kind):
    g = Graph(list(CHANNELS).index(kind))
    channels = CHANNELS[kind](g)
    x = g.Relu(g.Conv(g.input(["n", 3, "h", "w"]), g.random([channels[0] * channels[1], 3, 1, 1])))
    windows = [
        {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]},
        {"kernel_shape": [3, 2], "strides": [2, 2], "auto_pad": "SAME_LOWER"},
        {"kernel_shape": [2, 3], "strides": [1, 3], "dilations": [2, 2], "pads": [2, 1, 0, 3]},
    ]
    model = g.model(*(g.Relu(add_conv(g, x, channels, window)) for window in windows))
    sizes = [(1, 1, 1), (2, 2, 3), (1, 7, 29), (3, 16, 15), (0, 4, 4)]
    inputs = [make_random_inputs(model, n=n, h=h, w=w) for n, h, w in sizes]
    check_model(model, *inputs, reference=create_ort_reference, compiler=compiler)


def test_convolution_in_float64(compiler):
    g = Graph()
    x = g.input([2, 6, 9, 8], np.float64)
    dense = g.Conv(x, g.random([11, 6, 3, 3], np.float64), pads=[1, 0, 1, 2])
    depthwise = g.Conv(x, g.random([6, 1, 3, 3], np.float64), group=6, pads=[1] * 4)
    model = g.model(dense, depthwise)
    check_model(model, make_random_inputs(model), compiler=compiler)


def test_padding_only_windows_output_bias(compiler):
    g = Graph()
    x = g.input([1, 4, 3, 3])
    model = g.model(
        g.Conv(x, g.random([5, 4, 1, 1]), g.random([5]), pads=[2, 3, 1, 2]),
        g.Conv(x, g.random([4, 1, 2, 2]), g.random([4]), pads=[4, 5, 3, 6], group=4),
    )
    check_model(model, make_random_inputs(model), compiler=compiler)


def test_nan_propagates_only_to_overlapping_windows(compiler):
    g = Graph()
    x = g.input([1, 16, 12, 12])
    model = g.model(
        g.Conv(x, g.random([16, 16, 3, 3]), pads=[1] * 4),
        g.Conv(x, g.random([16, 1, 3, 3]), pads=[1] * 4, group=16),
    )
    inputs = make_random_inputs(model)
    inputs["x0"][0, [3, 9], [5, 0], [5, 11]] = np.nan, np.inf
    check_model(model, inputs, compiler=compiler)


def test_residual_block_has_one_kernel_per_convolution():
    g = Graph()

    def add_conv_batch_norm(x):
        statistics = [*(g.random([8]) for _ in range(3)), np.abs(g.random([8]))]
        return g.BatchNormalization(g.Conv(x, g.random([8, 8, 1, 1])), *statistics)

    stem = g.Relu(add_conv_batch_norm(g.input([2, 8, 5, 5])))
    model = g.model(g.Relu(g.Add(add_conv_batch_norm(g.Relu(add_conv_batch_norm(stem))), stem)))
    inputs = make_random_inputs(model)
    launches = check_model(model, inputs).profile(inputs)
    assert all("Conv" in launch.nodes for launch in launches)
    assert len(launches) <= 4, "only the input's layout may need a kernel of its own"


def test_conv_rejects_input_smaller_than_window():
    g = Graph()
    model = g.model(g.Conv(g.input([1, 2, "w"]), g.random([3, 2, 5])))
    with pytest.raises(ValueError, match=r"Conv.*w = 2"):
        tensmith.compile(model).run(make_random_inputs(model, w=2))
    with pytest.raises(ValueError, match="Conv"):
        tensmith.compile(model, shapes={"x0": [1, 2, 2]})


@pytest.mark.parametrize("opset", [18, 19])
@pytest.mark.parametrize("is_static", [False, True])
def test_pooling_input_smaller_than_window(opset, is_static):
    g = Graph(opset=opset)
    x = g.input([1, 2, "h", "w"])
    results = []
    for window in (
        {"kernel_shape": [3, 2], "strides": [3, 2]},
        {"kernel_shape": [4, 5], "strides": [2, 3], "pads": [0, 1, 0, 1]},
        {"kernel_shape": [4, 2], "strides": [3, 2], "ceil_mode": 1},
    ):
        results += [g.AveragePool(x, count_include_pad=flag, **window) for flag in (0, 1)]
        results += [*g.MaxPool(x, outputs=2, **window), g.LpPool(x, **window)]
    model = g.model(*results)
    sizes = [{"h": 2, "w": 1}, {"h": 3, "w": 2}, {"h": 1, "w": 5}, {"h": 7, "w": 6}]
    if is_static:
        compiler = functools.partial(tensmith.compile, shapes={x: [1, 2, 3, 2]})
        check_sizes(model, sizes[1:2], reference=create_ort_reference, compiler=compiler)
    else:
        check_sizes(model, sizes, reference=create_ort_reference)


def test_pooling_rejects_negative_output_size():
    g = Graph()
    model = g.model(g.MaxPool(g.input([1, 2, "w"]), kernel_shape=[6], strides=[2]))
    with pytest.raises(ValueError, match="kernel size 6 exceeds the padded extent"):
        tensmith.compile(model).run(make_random_inputs(model, w=2))


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool", "LpPool"])
def test_pooling(compiler, operator, rank):
    g = Graph([rank, len(operator)])
    results = []
    for _ in range(4):
        window, spatial = choose_window(g, rank, may_dilate=operator == "MaxPool")
        if "pads" in window:
            window["ceil_mode"] = g.choose([0, 1])
        if operator == "AveragePool":
            window["count_include_pad"] = g.choose([0, 1])
        results.append(g.node(operator, g.input([2, g.choose([1, 3, 17]), *spatial]), **window))
    model = g.model(*results)
    check_model(model, make_random_inputs(model), reference=create_ort_reference, compiler=compiler)


def test_pooling_after_convolution_with_dynamic_sizes(compiler):
    g = Graph()
    x = g.Conv(g.input(["n", 2, "h", "w"]), g.random([19, 2, 1, 1]))
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    model = g.model(
        g.MaxPool(x, **window),
        g.MaxPool(x, ceil_mode=1, **window),
        g.AveragePool(x, **window),
        g.AveragePool(x, ceil_mode=1, count_include_pad=1, **window),
        g.GlobalAveragePool(x),
        g.GlobalMaxPool(x),
    )
    sizes = [(1, 1, 1), (2, 2, 5), (1, 14, 33)]
    inputs = [make_random_inputs(model, n=n, h=h, w=w) for n, h, w in sizes]
    check_model(model, *inputs, reference=create_ort_reference, compiler=compiler)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.float64])
def test_max_pool_ignores_padding(compiler, dtype):
    g = Graph()
    model = g.model(
        g.MaxPool(g.input([1, 3, 6, 21], dtype), kernel_shape=[2, 3], pads=[1, 2, 1, 2])
    )
    x = (-np.abs(g.random([1, 3, 6, 21], np.int8)) - 1).astype(dtype)
    check_model(model, {"x0": x}, reference=create_ort_reference, compiler=compiler)


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool"])
def test_pooling_across_row_lengths(operator, compiler):
    g, pools = Graph(), []
    rng = np.random.default_rng(0)
    for width in (9, 16, 17, 31, 32, 33, 48, 64, 65, 77, 128, 131):
        window, stride = map(int, rng.integers([2, 1], [6, 4]))
        pads = rng.integers(window, size=4).tolist()
        attributes = {"kernel_shape": [window] * 2, "strides": [stride] * 2, "pads": pads}
        pools.append(g.node(operator, g.input([1, 2, 5, width]), **attributes))
    model = g.model(*pools)
    check_model(model, make_random_inputs(model), compiler=compiler, reference=create_ort_reference)
