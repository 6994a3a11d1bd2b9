"""Image sampling operators, against ONNX Runtime and ONNX's reference."""

import numpy as np
import pytest
import tensmith
from support.models import Graph, make_random_inputs
from support.reference import assert_close, check_model, create_ort_reference

SIZES = [{"n": 2, "h": 5, "w": 19}, {"n": 1, "h": 12, "w": 2}]


def check_dynamic(model, **options):
    check_model(model, *(make_random_inputs(model, **sizes) for sizes in SIZES), **options)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample(mode, padding):
    g = Graph()
    x, grid = g.input(["n", 3, "h", "w"]), g.input(["n", "w", 7, 2])
    attributes = {"mode": mode, "padding_mode": padding}
    outputs = [g.GridSample(x, grid, align_corners=corners, **attributes) for corners in [0, 1]]
    features = g.Conv(x, g.random([21, 3, 1, 1]))
    outputs.append(g.GridSample(features, grid, **attributes))
    if mode != "cubic":
        volume = g.input(["n", 2, 3, "h", "w"])
        outputs.append(g.GridSample(volume, g.input(["n", 2, 3, "h", 3]), **attributes))
    check_dynamic(g.model(*outputs), reference=create_ort_reference)


@pytest.mark.parametrize(
    ("padding", "expected"), [("zeros", [0, 0, 0]), ("border", [np.inf, 3, 3])]
)
def test_grid_sample_out_of_bounds_coordinates(padding, expected):
    g = Graph()
    y = g.GridSample(g.input([1, 1, 3]), g.input([1, 3, 1]), padding_mode=padding)
    grid = np.float32([[[-5], [1e30], [np.inf]]])
    actual = tensmith.compile(g.model(y))(np.float32([[[np.inf, 2, 3]]]), grid)
    assert_close(actual, np.float32([[expected]]))


@pytest.mark.parametrize("corners", [0, 1])
def test_affine_grid(corners):
    g = Graph()
    outputs = [
        g.AffineGrid(g.input(["n", rank, rank + 1]), g.Shape(g.input(shape)), align_corners=corners)
        for rank, shape in [(2, ["n", 1, "h", "w"]), (3, ["n", 1, "w", 3, "h"])]
    ]
    check_dynamic(g.model(*outputs), reference=create_ort_reference)


def make_random_boxes(g, count):
    """Some are very small, and some extend beyond a 30 x 40 image."""
    starts = g.rng.uniform(-8, 36, [count, 2])
    corners = np.hstack([starts, starts + g.rng.uniform(0, 6, [count, 2]) ** 2])
    return corners.astype(np.float32), g.rng.integers(0, 2, count)


@pytest.mark.parametrize("samples", [0, 2])
@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("opset", [10, 16])
def test_roi_align(opset, mode, samples):
    g = Graph(opset=opset)
    names = g.input([2, 19, "h", "w"]), g.input(["boxes", 4]), g.input(["boxes"], np.int64)
    attributes = {
        "output_height": 2,
        "output_width": 3,
        "spatial_scale": 0.5,
        "sampling_ratio": samples,
    }
    model = g.model(g.RoiAlign(*names, mode=mode, **attributes))
    arrays = ([g.random([2, 19, 15, 20]), *make_random_boxes(g, count)] for count in [0, 1, 30])
    check_model(
        model,
        *(dict(zip(names, provided, strict=True)) for provided in arrays),
        reference=create_ort_reference,
    )


def test_roi_align_rejects_invalid_batch_index():
    g = Graph()
    y = g.RoiAlign(g.input([2, 1, 4, 4]), np.float32([[0, 0, 3, 3]]), g.input([1], np.int64))
    with pytest.raises((IndexError, ValueError), match="out of range"):
        tensmith.compile(g.model(y))(g.random([2, 1, 4, 4]), np.int64([2]))


def test_max_roi_pool():
    g = Graph()
    x, regions = g.input([2, 19, "h", "w"]), g.input(["boxes", 5])
    model = g.model(g.MaxRoiPool(x, regions, pooled_shape=[2, 3], spatial_scale=0.5))
    corners, images = make_random_boxes(g, 30)
    rows = np.column_stack([images, corners]).astype(np.float32)
    check_model(
        model, {x: g.random([2, 19, 15, 20]), regions: rows}, reference=create_ort_reference
    )


@pytest.mark.parametrize("channels", [6, 54])
@pytest.mark.parametrize(("groups", "offset_groups"), [(1, 1), (2, 3)])
def test_deformable_convolution(groups, offset_groups, channels):
    g = Graph()
    taps = 6 * offset_groups
    y = g.DeformConv(
        g.input(["n", channels, 6, "w"]),
        g.random([4, channels // groups, 2, 3]),
        g.input(["n", 2 * taps, 3, "w"]),
        g.random([4]),
        g.input(["n", taps, 3, "w"]) if groups > 1 else None,
        group=groups,
        offset_group=offset_groups,
        strides=[2, 1],
        dilations=[1, 2],
        pads=[1, 3, 0, 1],
    )
    check_dynamic(g.model(y), reference=create_ort_reference)


def test_center_crop_pad():
    g = Graph()
    check_dynamic(g.model(g.CenterCropPad(g.input(["h", 3, "w"]), [7, 8], axes=[-1, 0])))
