"""Resize and Upsample against ONNX Runtime and ONNX's reference."""

import numpy as np
import pytest
import tensmith
from support.models import Graph, make_random_inputs
from support.reference import (
    assert_close,
    check_model,
    create_float64_reference,
    create_ort_reference,
)

ALIGNMENTS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]
SIZES = [{"h": 10, "w": 37}, {"h": 3, "w": 5}, {"h": 23, "w": 20}]


def check_dynamic(model, reference=create_ort_reference):
    return check_model(
        model, *(make_random_inputs(model, **sizes) for sizes in SIZES), reference=reference
    )


@pytest.mark.parametrize("alignment", ALIGNMENTS)
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_interpolation(mode, alignment):
    g = Graph()
    x = g.input([2, 3, "h", "w"])
    attributes = {"mode": mode, "coordinate_transformation_mode": alignment}
    model = g.model(
        g.Resize(x, None, [1, 1, 0.6, 2.27], **attributes),
        g.Resize(x, None, None, [2, 3, 1, 19], exclude_outside=1, cubic_coeff_a=-0.5, **attributes),
        g.Resize(x, None, [0.375, 0.8], axes=[-1, 2], antialias=1, **attributes),
        g.Resize(x, None, None, [4, 7], axes=[2, 3], antialias=1, exclude_outside=1, **attributes),
    )
    check_dynamic(model, reference=create_float64_reference)


# With half_pixel_symmetric, the references break ties by rounding error.
@pytest.mark.parametrize("alignment", [a for a in ALIGNMENTS if a != "half_pixel_symmetric"])
def test_nearest(alignment):
    g = Graph()
    x = g.input([1, 2, "h", "w"], np.int32)
    outputs = [
        g.Resize(x, None, scales, coordinate_transformation_mode=alignment, nearest_mode=rounding)
        for rounding in ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
        for scales in [[1.0, 1, 2, 3], [1, 1, 0.5, 1.75]]
    ]
    check_dynamic(g.model(*outputs))


def test_symmetric_nearest_is_exact_on_ties():
    g = Graph()
    attributes = {"coordinate_transformation_mode": "half_pixel_symmetric", "nearest_mode": "floor"}
    compiled = tensmith.compile(
        g.model(g.Resize(g.input([37], np.int64), None, [1.75], **attributes))
    )
    expected = (4 * np.arange(64) - 2 * 63) // 7 + 18
    assert_close(compiled(np.arange(37)), expected)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_aspect_ratio(policy):
    g = Graph()
    attributes = {
        "axes": [2, 3],
        "keep_aspect_ratio_policy": policy,
        "mode": "linear",
        "antialias": 1,
    }
    model = g.model(g.Resize(g.input([1, 2, "h", "w"]), None, None, [7, 9], **attributes))
    check_dynamic(model, reference=create_float64_reference)


def test_runtime_roi():
    g = Graph()
    x, roi = g.input([1, 2, "h", "w"]), g.input([4])
    attributes = {
        "coordinate_transformation_mode": "tf_crop_and_resize",
        "extrapolation_value": 5.0,
    }
    model = g.model(g.Resize(x, roi, None, [6, 11], axes=[2, 3], mode="linear", **attributes))
    crops = np.float32([[0, 0, 1, 1], [0.2, -0.33, 0.9, 1.21], [0.9, 0.5, 0.1, 0.5]])
    pairs = zip(SIZES, crops, strict=True)
    check_model(model, *(make_random_inputs(model, **sizes) | {roi: crop} for sizes, crop in pairs))


def test_runtime_scales():
    g = Graph()
    x, scales = g.input([1, 2, "h", "w"]), g.input([4])
    model = g.model(g.Resize(x, None, scales), g.Resize(x, None, scales, mode="linear"))
    inputs = make_random_inputs(model, h=9, w=14)
    provided = np.float32([[1, 1, 2, 0.5], [1, 1, 1.3, 1]])
    compiled = check_model(
        model, *(inputs | {scales: row} for row in provided), reference=create_ort_reference
    )
    with pytest.raises(ValueError, match="scale"):
        compiled.run(inputs | {scales: np.float32([1, 1, -2, 1])})


def test_sizes_from_other_tensor():
    g = Graph()
    x, skip = g.input(["n", 4, 5, 6]), g.input(["n", 4, "h", "w"])
    model = g.model(g.Add(g.Resize(x, None, None, g.Shape(skip), mode="linear"), skip))
    check_model(
        model,
        *(make_random_inputs(model, n=2, **sizes) for sizes in SIZES),
        reference=create_ort_reference,
    )


@pytest.mark.parametrize("scale", [0.7, 0.9, 1 / 3, 1 / 300, 2.3, 1.2345678])
def test_output_lengths_round_as_in_float32(scale):
    g = Graph()
    compiled = tensmith.compile(g.model(g.Resize(g.input(["n"]), None, [scale])))
    for length in [*range(1, 200), *range(300, 30_000, 300)]:
        expected = int(np.float32(length) * np.float32(scale))
        assert len(compiled(np.zeros(length, np.float32))) == expected, length


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("opset", [7, 9, 10])
def test_old_opsets(opset, mode):
    g = Graph(opset=opset)
    x = g.input([1, 2, "h", "w"])
    if opset == 7:
        y = g.Upsample(x, scales=[1, 1, 2, 1.5], mode=mode)
    elif opset == 9:
        y = g.Upsample(x, [1, 1, 3, 2.5], mode=mode)
    else:
        y = g.Resize(x, [1, 1, 0.75, 2.5], mode=mode)
    check_dynamic(g.model(y))


def test_integers_are_rounded_and_saturate():
    g = Graph()
    y = g.Resize(g.input([6], np.uint8), None, [4.0], mode="cubic")
    x = np.uint8([0, 0, 255, 255, 7, 100])
    model = g.model(y)
    assert_close(tensmith.compile(model)(x), create_float64_reference(model)({"x0": x})[0])


@pytest.mark.parametrize(
    ("operands", "attributes", "message"),
    [
        ([None, [2.0]], {}, "scales or sizes must have 2 elements"),
        ([None, [1.0, 0.0]], {}, "scales must be in"),
        ([None, None, [2, -1]], {}, "sizes must not be negative"),
        ([], {}, "exactly one of scales and sizes"),
        ([None, [1.0, 2.0]], {"mode": "area"}, 'mode is "area"'),
    ],
)
def test_invalid_nodes_are_rejected(operands, attributes, message):
    g = Graph()
    with pytest.raises(ValueError, match=message):
        tensmith.compile(g.model(g.Resize(g.input([3, 4]), *operands, **attributes)))
