"""The operators that ONNX removed as experimental, against ONNX Runtime."""

import numpy as np
import pytest
import tensmith
from support.models import Graph
from support.reference import check_sizes, create_ort_reference


@pytest.mark.parametrize("opset", [7, 8])
def test_experimental_operators(opset):
    g = Graph(opset=opset)
    x = g.input(["n", 3, "h", 6])
    start = g.input([1], np.int64)
    results = [
        g.Affine(x, alpha=2.0, beta=-1.0),
        g.Crop(x, border=[1, 2, 3, 1]),
        g.Crop(x, border=[2, 1, 0, 0], scale=[2, 3]),
        g.DynamicSlice(x, [0, 1], [1, 99]),
        g.DynamicSlice(x, start, [-1], [3]),
        g.ImageScaler(x, scale=0.5, bias=[1.0, 2.0, 3.0]),
        g.ParametricSoftplus(x, alpha=2.0, beta=40.0),
        g.Scale(x, scale=3.0),
        g.ScaledTanh(x, alpha=2.0, beta=0.5),
        g.ThresholdedRelu(x, alpha=0.5),
        g.MemcpyToHost(g.MemcpyFromHost(x)),
    ]
    for across_channels in (0, 1):
        for normalize_variance in (0, 1):
            flags = {"across_channels": across_channels, "normalize_variance": normalize_variance}
            results.append(g.MeanVarianceNormalization(x, **flags))
    check_sizes(
        g.model(*results), [{"n": 1, "h": 4}, {"n": 2, "h": 7}], reference=create_ort_reference
    )


@pytest.mark.parametrize(
    "operator, attributes, message",
    [
        ("Crop", {"border": [1, 1]}, "border must have 4 values"),
        ("Crop", {"border": [0, 3, 0, 2]}, "axis 2"),
        ("Crop", {"border": [2, 0, 0, 0], "scale": [4, 3]}, "axis 3"),
        ("ImageScaler", {"bias": [1.0, 2.0]}, "one value for each channel"),
        ("ScaledTanh", {"alpha": 1.0}, "beta is missing"),
    ],
)
def test_invalid_attributes(operator, attributes, message):
    g = Graph(opset=8)
    with pytest.raises(ValueError, match=f"{operator}.*{message}"):
        tensmith.compile(g.model(g.node(operator, g.input([1, 3, 4, 4]), **attributes)))
