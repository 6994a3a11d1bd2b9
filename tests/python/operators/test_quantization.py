"""The quantized operators and the packed formats."""

import ml_dtypes
import numpy as np
import onnx
import pytest
import tensmith
from onnx.reference import ReferenceEvaluator
from support.models import Graph, get_element_type, make_random_inputs
from support.reference import assert_close, create_ort_reference

INTEGERS = [*map(np.dtype, ["uint8", "int8", "uint16", "int16", "uint4", "int4", "uint2", "int2"])]
GGUF_BLOCKS = {
    "q1_0": (128, 18), "q2_0": (64, 18), "q4_0": (32, 18), "q4_1": (32, 20), "q5_0": (32, 22),
    "q5_1": (32, 24), "q8_0": (32, 34), "q8_1": (32, 36), "q2_k": (256, 84), "q3_k": (256, 110),
    "q4_k": (256, 144), "q5_k": (256, 176), "q6_k": (256, 210), "q8_k": (256, 292),
    "iq4_nl": (32, 18), "iq4_xs": (256, 136), "tq2_0": (256, 66), "mxfp4": (32, 17),
}  # fmt: skip


def make_quantized_values(g, shape, dtype):
    limits = ml_dtypes.iinfo(dtype)
    return np.asarray(g.rng.integers(limits.min, limits.max + 1, shape)).astype(dtype)


def make_scales(g, shape):
    return np.asarray(g.rng.uniform(0.01, 0.03, shape), np.float32)


def assert_equal(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
@pytest.mark.parametrize(
    ("shape", "attributes", "broadcast"),
    [
        ([], {}, lambda p: p),
        ([19], {"axis": -2}, lambda p: p[:, None]),
        ([2, 19, 5], {"axis": 2, "block_size": 8}, lambda p: p.repeat(8, 2)[..., :37]),
    ],
    ids=["tensor", "axis", "blocked"],
)
def test_quantize_rounds_ties_to_even_and_saturates(dtype, shape, attributes, broadcast):
    g = Graph(opset=25)
    scale = np.asarray(g.rng.choice([0.25, 0.1, 3], shape), np.float32)
    zero = make_quantized_values(g, shape, dtype)
    quantized = g.QuantizeLinear(
        g.input(["n", 19, 37]) if len(shape) < 3 else g.input([2, 19, "n"]),
        scale,
        zero,
        **attributes,
    )
    model = tensmith.compile(
        g.model(quantized, g.DequantizeLinear(quantized, scale, zero, **attributes))
    )
    scale, zero = broadcast(scale), broadcast(zero).astype(np.float32)
    x = (g.rng.integers(-20, 20, [2, 19, 37]) / 2).astype(np.float32) * scale
    x[0, 0, :4] = [np.inf, -np.inf, 1e20, -1e20]
    limits = ml_dtypes.iinfo(dtype)
    expected = np.clip(np.rint(x / scale) + zero, limits.min, limits.max)
    y, round_trip = model(x)
    assert y.dtype == dtype
    assert_equal(y.astype(np.float32), expected)
    assert_equal(round_trip, (expected - zero) * scale)


def test_division_precision_defaults_to_scale_dtype():
    g = Graph(opset=25)
    x, scale = g.input(["n"], np.float16), np.float16(0.0123)
    outputs = [
        g.QuantizeLinear(x, scale, np.int16(0), **attributes)
        for attributes in ({}, {"precision": 1})
    ]
    data = g.random(500, np.float16) * 40
    float16_result, float32_result = tensmith.compile(g.model(*outputs))(data)
    assert_equal(float16_result, np.rint(data / scale).astype(np.int16))
    assert_equal(
        float32_result, np.rint(data.astype(np.float32) / np.float32(scale)).astype(np.int16)
    )
    assert (float16_result != float32_result).any()


@pytest.mark.parametrize("offset", [0, 9, -9])
def test_dynamic_quantization(offset, compiler):
    g = Graph()
    model = g.model(*g.DynamicQuantizeLinear(g.input(["n", 33]), outputs=3))
    inputs = {"x0": g.random([7, 33]) + offset}
    for actual, expected in zip(
        compiler(model).run(inputs), create_ort_reference(model)(inputs), strict=True
    ):
        assert_equal(actual, expected)


@pytest.mark.parametrize("dtype", INTEGERS[:2], ids=str)
def test_integer_matmul_is_exact_beyond_float32(dtype, compiler):
    g = Graph()
    a, b = (
        make_quantized_values(g, [2, 5, 2100], np.uint8) | 0xC0,
        make_quantized_values(g, [2100, 19], dtype) | 0x60,
    )
    a_zero, b_zero = (
        make_quantized_values(g, [5], np.uint8) % 7,
        make_quantized_values(g, [19], dtype),
    )
    model = compiler(g.model(g.MatMulInteger(g.input(["n", 5, 2100], np.uint8), b, a_zero, b_zero)))
    expected = (a.astype(np.int32) - a_zero[:, None]) @ (b.astype(np.int32) - b_zero)
    assert np.abs(expected).max() > 2**24
    assert_equal(model(a), expected)


@pytest.mark.parametrize("group", [1, 2, 6])
def test_convolutions_pad_with_zero_point(group, compiler):
    g = Graph()
    x = g.input(["n", 6, 9, "w"], np.uint8)
    weights, zero = make_quantized_values(g, [12, 6 // group, 3, 3], np.uint8), np.uint8(131)
    window = {"group": group, "pads": [1, 2, 0, 1], "strides": [2, 1]}
    operands = [
        x,
        make_scales(g, []),
        zero,
        weights,
        make_scales(g, [12]),
        np.full(12, 120, np.uint8),
    ]
    bias = make_quantized_values(g, [12], np.int16).astype(np.int32)
    model = g.model(
        g.ConvInteger(x, weights, zero, np.uint8(77), **window),
        g.QLinearConv(*operands, np.float32(0.2), np.uint8(101), bias, **window),
    )
    inputs = {"x0": make_quantized_values(g, [2, 6, 9, 11], np.uint8)}
    for actual, expected in zip(
        compiler(model).run(inputs), create_ort_reference(model)(inputs), strict=True
    ):
        assert_equal(actual, expected)


def test_qlinear_matmul_per_row_and_per_column():
    g = Graph()
    a, b = make_quantized_values(g, [7, 40], np.int8), make_quantized_values(g, [40, 21], np.int8)
    a_scale, b_scale, y_scale = make_scales(g, [7]), make_scales(g, [21]), np.float32(0.2)
    a_zero, b_zero = make_quantized_values(g, [7], np.int8), make_quantized_values(g, [21], np.int8)
    y = g.QLinearMatMul(
        g.input([7, 40], np.int8), a_scale, a_zero, b, b_scale, b_zero, y_scale, np.int8(3)
    )
    sums = (a.astype(np.int32) - a_zero[:, None]) @ (b.astype(np.int32) - b_zero)
    expected = np.clip(np.rint(sums * (a_scale[:, None] * b_scale / y_scale)) + 3, -128, 127)
    assert_equal(tensmith.compile(g.model(y))(a), expected.astype(np.int8))


@pytest.mark.parametrize(
    ("bits", "zeros"),
    [(4, None), (4, "packed"), (4, "float"), (8, None), (8, "packed"), (2, None), (2, "packed")],
)
def test_matmul_n_bits(bits, zeros):
    g = Graph()
    k, columns, block, blocks = 72, 21, 16, 5
    zero_points = {
        None: None,
        "packed": make_quantized_values(g, [columns, -(-blocks * bits // 8)], np.uint8),
        "float": g.random([columns, blocks]) + 8,
    }[zeros]
    weights = make_quantized_values(g, [columns, blocks, block * bits // 8], np.uint8)
    operands = [g.input([2, "n", k]), weights, make_scales(g, [columns, blocks]), zero_points, None]
    attributes = {"K": k, "N": columns, "bits": bits, "block_size": block}
    model = g.model(
        g.MatMulNBits(*operands, g.random([columns]), domain="com.microsoft", **attributes)
    )
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    inputs = make_random_inputs(model, n=3)
    assert_close(tensmith.compile(model)(**inputs), create_ort_reference(model)(inputs)[0])


@pytest.mark.parametrize("packed_dtype", [np.uint8, np.uint32])
@pytest.mark.parametrize(
    ("radix", "group"), [(2, 1), (8, 1), (128, 1), (3, 5), (5, 3), (7, 13), (3, 39)]
)
def test_pack_matches_reference_and_round_trips(radix, group, packed_dtype):
    g = Graph(opset=29)
    attributes = {"radix": radix, "group_size": group, "axis": 1}
    x = g.input([2, "n", 3], np.uint8)
    packed = g.Pack(x, output_type=get_element_type(packed_dtype), **attributes)
    model = g.model(packed, g.Unpack(packed, g.Gather(g.Shape(x), 1), **attributes))
    compiled = tensmith.compile(model)
    for count in [0, 1, 40, 83]:
        data = g.rng.integers(radix, size=[2, count, 3]).astype(np.uint8)
        packed_values, round_trip = compiled(data)
        assert_equal(packed_values, ReferenceEvaluator(model).run([packed], {x: data})[0])
        assert_equal(round_trip, data)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", GGUF_BLOCKS)
def test_gguf_blocks(name):
    g = Graph(opset=29)
    elements, size = GGUF_BLOCKS[name]
    x = g.input([6 * size], np.uint8)
    model = g.model(g.DequantizePacked(x, format=f"gguf:{name}", shape=[3, 2 * elements]))
    inputs = {x: make_quantized_values(g, [6 * size], np.uint8)}
    assert_close(
        tensmith.compile(model)(**inputs),
        ReferenceEvaluator(model).run(None, inputs)[0],
        error=1e-7,
    )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g, x: g.DequantizeLinear(x, make_scales(g, [3])), "broadcast"),
        (
            lambda g, x: g.DequantizeLinear(x, make_scales(g, [2, 3]), block_size=4),
            "each block of 4",
        ),
        (
            lambda g, x: g.DequantizeLinear(x, 1.0, np.int8(0)),
            "zero point must have the dtype of the input uint8",
        ),
        (lambda g, x: g.DequantizeLinear(x), "input 1 is missing"),
        (lambda g, x: g.Unpack(x, 3, bits=4), "3 packed values require a last dimension"),
        (lambda g, x: g.Pack(x, radix=3, group_size=40), "overflows int64"),
        (
            lambda g, x: g.DequantizePacked(x, format="gguf:q4_0", shape=[32]),
            "complete q4_0 blocks",
        ),
    ],
)
def test_invalid_parameters_are_rejected(build, message):
    g = Graph(opset=29)
    with pytest.raises(ValueError, match=message):
        tensmith.compile(g.model(build(g, g.input([2, 8], np.uint8))))
