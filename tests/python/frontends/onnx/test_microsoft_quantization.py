"""The com.microsoft operators that ONNX Runtime's quantizers write, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest
from support.contrib_models import build_contrib_model, make_int32
from support.models import Graph, make_random_inputs
from support.reference import check_model, check_sizes, create_ort_reference


def make_random_bytes(g, shape):
    return g.rng.integers(0, 256, shape).astype(np.uint8)


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_gather_block_quantized_from_bytes(bits, has_zero_points):
    g = Graph()
    table, scales = make_random_bytes(g, [7, 2, 48 * bits // 8]), g.random([7, 2, 3])
    zero_points = make_random_bytes(g, [7, 2, -(-3 * bits // 8)]) if has_zero_points else None
    # The indices run from -9 to 9, so some are out of range.
    operands = table, g.input(["b", "s"], np.int64), scales, zero_points
    attributes = {"bits": bits, "block_size": 16, "quantize_axis": -1}
    model = build_contrib_model(g, "GatherBlockQuantized", *operands, **attributes)
    check_sizes(model, [{"b": 3, "s": 11}, {"b": 1, "s": 1}], reference=create_ort_reference)


@pytest.mark.parametrize(
    "dtype, scale_dtype, gather_axis, quantize_axis, has_zero_points",
    [
        (ml_dtypes.int4, np.float32, 0, 1, False),
        (ml_dtypes.uint4, np.float16, 0, 1, False),
        (ml_dtypes.uint4, np.float32, 0, 0, True),
        (ml_dtypes.int4, np.float32, 1, 0, True),
        (ml_dtypes.float8_e4m3fn, np.float32, 0, 1, False),
    ],
)
def test_gather_block_quantized(dtype, scale_dtype, gather_axis, quantize_axis, has_zero_points):
    g = Graph()
    block_counts = [2, 40] if quantize_axis == 0 else [20, 3]
    table = g.random([20, 40], np.int8).astype(dtype)
    zero_points = g.random(block_counts, np.int8).astype(dtype) if has_zero_points else None
    operands = table, g.input(["b", 5], np.int32), g.random(block_counts, scale_dtype), zero_points
    attributes = {"block_size": 16, "gather_axis": gather_axis, "quantize_axis": quantize_axis}
    model = build_contrib_model(g, "GatherBlockQuantized", *operands, **attributes)
    check_sizes(model, [{"b": 4}], reference=create_ort_reference)


@pytest.mark.parametrize("quant_type", [0, 1])
def test_matmul_bnb4(quant_type):
    g = Graph()
    operands = g.input(["b", 3, 21]), make_random_bytes(g, [(21 * 5 + 1) // 2]), g.random([7])
    model = build_contrib_model(
        g, "MatMulBnb4", *operands, K=21, N=5, block_size=16, quant_type=quant_type
    )
    check_sizes(model, [{"b": 2}], reference=create_ort_reference)


@pytest.mark.parametrize(
    "direction, dtype, is_per_column, has_lengths",
    [
        ("forward", np.uint8, False, False),
        ("bidirectional", np.int8, True, False),
        ("forward", np.int8, False, True),
        ("reverse", np.int8, True, True),
    ],
)
def test_dynamic_quantize_lstm(direction, dtype, is_per_column, has_lengths):
    g = Graph()
    count = 2 if direction == "bidirectional" else 1
    operands = [g.input(["s", "b", 5]), g.random([count, 5, 24], dtype)]
    operands += [g.random([count, 6, 24], dtype), g.random([count, 48])]
    operands += [g.input(["b"], np.int32, "lengths") if has_lengths else None]
    operands += [g.input([count, "b", 6]), g.input([count, "b", 6]), g.random([count, 18])]
    shape = [count, 24] if is_per_column else [count]
    for _ in range(2):
        operands += [np.abs(g.random(shape)) / 9, np.full(shape, 4 * (dtype == np.uint8), dtype)]
    attributes = {"outputs": 3, "hidden_size": 6, "direction": direction}
    model = build_contrib_model(g, "DynamicQuantizeLSTM", *operands, **attributes)
    input_sets = [make_random_inputs(model, s=7, b=3), make_random_inputs(model, s=9, b=1)]
    if has_lengths:
        input_sets[0]["lengths"], input_sets[1]["lengths"] = make_int32(2, 7, 4), make_int32(2)
    check_model(model, *input_sets, reference=create_ort_reference)


@pytest.mark.parametrize("has_segments", [False, True])
def test_qembed_layer_normalization(has_segments):
    g = Graph()
    word_ids, segments = (g.Abs(g.input(["b", "s"], np.int32)) for _ in range(2))
    tables = [*make_random_bytes(g, [3, 20, 21]), *make_random_bytes(g, [2, 21])]
    scales, zero_points = list(np.abs(g.random([5])) / 50), list(make_random_bytes(g, [5]))
    if not has_segments:
        segments = tables[2] = scales[2] = zero_points[2] = None
    mask = g.Cast(g.input(["b", "s"], bool), to=6)
    operands = word_ids, segments, *tables, mask, *scales, *zero_points
    model = build_contrib_model(g, "QEmbedLayerNormalization", *operands, outputs=2)
    check_sizes(model, [{"b": 2, "s": 7}], reference=create_ort_reference)


def build_qlinear_conv_operands(g, shape):
    x = [g.input(shape, np.uint8), np.float32(0.13), np.uint8(4)]
    weights = [g.random([5, 3, 3, 3], np.int8), np.abs(g.random([5])) / 9, np.zeros(5, np.int8)]
    return [*x, *weights, np.float32(0.071), np.uint8(90), g.random([5], np.int32)]


INTEGER_OPERATORS = [
    ("QLinearConv", lambda g: build_qlinear_conv_operands(g, [2, 3, 6, 7]), {"strides": [2, 1]}),
    ("QLinearConv", lambda g: build_qlinear_conv_operands(g, [2, 6, 7, 3]), {"channels_last": 1}),
    (
        "NhwcMaxPool",
        lambda g: [g.input([2, 6, 7, 3], np.int8)],
        {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 0]},
    ),
    (
        "MatMulInteger16",
        lambda g: [g.input([4, 9], np.int16), g.random([9, 5], np.int16) * 999],
        {},
    ),
]


@pytest.mark.parametrize("operator, build_operands, attributes", INTEGER_OPERATORS)
def test_integer_operators(operator, build_operands, attributes):
    g = Graph()
    model = build_contrib_model(g, operator, *build_operands(g), **attributes)
    check_model(model, make_random_inputs(model), reference=create_ort_reference)
