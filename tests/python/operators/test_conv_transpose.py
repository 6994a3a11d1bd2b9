"""ConvTranspose, Col2Im, MaxUnpool and MaxPool's indices."""

import numpy as np
import pytest
import tensmith
from support.models import Graph, make_random_inputs
from support.reference import check_model, create_ort_reference


def check_sizes(model, *lengths):
    inputs = (make_random_inputs(model, n=1 + length % 2, w=length) for length in lengths)
    check_model(model, *inputs, reference=create_ort_reference)


@pytest.mark.parametrize("seed", range(24))
def test_transposed_convolution(seed):
    g = Graph(seed)
    rank = g.choose([1, 1, 2, 2, 3])
    groups, inputs, outputs = g.choose([(1, 9, 17), (1, 3, 1), (2, 3, 5), (6, 1, 1), (3, 1, 2)])
    window, strides, dilations = (g.rng.integers(1, top, rank) for top in (6, 6 - rank, 4))
    x = g.input(["n", groups * inputs, *[4] * (rank - 1), "w"])
    y = g.ConvTranspose(
        x,
        g.random([groups * inputs, outputs, *window]),
        g.choose([None, g.random([groups * outputs])]),
        group=groups,
        strides=strides,
        dilations=dilations if seed % 2 else np.ones_like(dilations),
        pads=g.rng.integers(0, 2, 2 * rank),
        output_padding=g.rng.integers(0, strides),
    )
    check_sizes(g.model(y), 3, 18)


@pytest.mark.parametrize(
    "attributes",
    [
        {"auto_pad": "SAME_UPPER"},
        {"auto_pad": "SAME_LOWER"},
        {"auto_pad": "VALID"},
        {"pads": [7, 9]},
        {"output_shape": [22]},
        {"output_shape": [22], "auto_pad": "SAME_UPPER"},
    ],
    ids=str,
)
def test_transposed_convolution_crops(attributes):
    g = Graph()
    y = g.ConvTranspose(g.input(["n", 8, "w"]), g.random([8, 4, 7]), strides=[4], **attributes)
    check_sizes(g.model(y), 5, 6)


def test_infinity_propagates_only_within_window():
    g = Graph()
    model = g.model(g.ConvTranspose(g.input([1, 1, 5]), g.random([1, 2, 3]), strides=[2]))
    check_model(model, {"x0": np.float32([[[1, 2, np.inf, 4, 5]]])}, reference=create_ort_reference)


def test_channel_mismatch_is_rejected():
    g = Graph()
    with pytest.raises(ValueError, match="the input must have 4 channels"):
        tensmith.compile(g.model(g.ConvTranspose(g.input([1, 3, 5]), g.random([4, 2, 3]))))


@pytest.mark.parametrize("seed", range(6))
def test_col2im(seed):
    g = Graph(seed)
    rank = 1 + seed % 3
    window, strides, dilations = (g.rng.integers(1, top, rank) for top in (5, 4, 3))
    image, pads = g.rng.integers(7, 12, rank), g.rng.integers(0, 3, (2, rank))
    placements = (image + pads.sum(0) - (window - 1) * dilations - 1) // strides + 1
    x = g.input(["n", 3 * window.prod(), placements.prod()])
    y = g.Col2Im(x, image, window, strides=strides, dilations=dilations, pads=pads.ravel())
    model = g.model(y)
    check_model(model, make_random_inputs(model, n=1), make_random_inputs(model, n=2))


@pytest.mark.parametrize("storage_order", [0, 1])
def test_max_pool_indices_select_first_tie(storage_order):
    g = Graph()
    x = g.Floor(g.input(["n", 3, 7, "w"]))
    attributes = {
        "kernel_shape": [3, 2],
        "strides": [2, 2],
        "pads": [1, 0, 1, 1],
        "dilations": [1, 2],
    }
    results = g.MaxPool(x, outputs=2, ceil_mode=1, storage_order=storage_order, **attributes)
    check_sizes(g.model(*results), 5, 20)


def test_max_unpool():
    g = Graph()
    x = g.input(["n", 3, 6, "w"])
    attributes = {"kernel_shape": [2, 3], "strides": [2, 3]}
    pooled = g.MaxPool(x, outputs=2, **attributes)
    model = g.model(
        g.MaxUnpool(*pooled, **attributes), g.MaxUnpool(*pooled, g.Shape(x), **attributes)
    )
    check_sizes(model, 3, 18)
