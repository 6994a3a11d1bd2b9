"""Storage-only element types: casts, ONNX's encodings, data movement and arithmetic."""

import re
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
import tensmith
from support.models import Graph, get_element_type
from tensmith.cli import main
from tensmith.compiler import compile_with_report

E8M0 = np.dtype(ml_dtypes.float8_e8m0fnu)
FLOAT8 = [np.dtype(f"float8_{name}") for name in ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz"]]
FLOATS = [
    *map(np.dtype, ["float16", "bfloat16", "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"])
]
FLOATS += FLOAT8
INTEGERS = [np.dtype(name) for name in ["int4", "uint4", "int2", "uint2"]]
ALL = [*FLOATS, E8M0, *INTEGERS]

pytestmark = [pytest.mark.neon, pytest.mark.filterwarnings("ignore::RuntimeWarning")]


def enumerate_values(dtype):
    bits = (ml_dtypes.iinfo if dtype in INTEGERS else ml_dtypes.finfo)(dtype).bits
    return np.arange(2**bits).astype(f"u{dtype.itemsize}").view(dtype)


def assert_same(actual, expected):
    """NaN equals NaN, and zeros keep their signs."""
    assert actual.dtype == expected.dtype
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(actual, expected, strict=True)
    np.testing.assert_array_equal(
        np.signbit(actual[actual == 0]), np.signbit(expected[expected == 0])
    )


def build_cast_model(sources, targets, **attributes):
    g = Graph(opset=25)
    inputs = [g.input([f"n{i}"], dtype) for i, dtype in enumerate(sources)]
    pairs = zip(inputs, targets, strict=True)
    return g.model(*(g.Cast(x, to=get_element_type(dtype), **attributes) for x, dtype in pairs))


def list_magnitudes(dtype):
    """Returns the magnitudes of a float type, plus one step beyond its maximum."""
    values = np.unique(np.abs(enumerate_values(dtype).astype(np.float64)))
    values = values[np.isfinite(values)]
    return np.append(values, 2 * values[-1] - values[-2])


def make_values_near_ties(dtype, source):
    steps = list_magnitudes(dtype)
    ties = (steps[1:] + steps[:-1]) / 2
    if source.kind == "i":
        ties = ties[(ties > 1) & (ties < np.iinfo(source).max)].astype(source)
        x = np.concatenate([ties - 1, ties, ties + 1, [0, np.iinfo(source).max]]).astype(source)
    else:
        ties = ties.astype(source)
        extremes = np.array(
            [np.inf, np.finfo(source).max, np.finfo(source).smallest_subnormal], source
        )
        x = np.concatenate(
            [
                np.nextafter(ties, 0),
                ties,
                np.nextafter(ties, np.inf),
                steps.astype(source),
                extremes,
            ]
        )
    return np.concatenate([x, -x])


def round_once(x, dtype):
    """By searching the type's values, since ml_dtypes rounds float64 through float32."""
    steps = list_magnitudes(dtype).astype(np.longdouble)
    magnitude = np.abs(x.astype(np.longdouble))
    below = np.minimum(np.searchsorted(steps, magnitude, "right") - 1, len(steps) - 2)
    tie = (steps[below] + steps[below + 1]) / 2
    goes_up = (magnitude > tie) | ((magnitude == tie) & (below % 2 == 1))
    return np.copysign(steps[below + goes_up].astype(np.float64), x).astype(dtype)


def test_upcasts_are_exact(compiler):
    inputs = [enumerate_values(dtype) for dtype in ALL]
    for x, y in zip(
        inputs, compiler(build_cast_model(ALL, [np.float32] * len(ALL)))(*inputs), strict=True
    ):
        assert_same(y, x.astype(np.float32))


@pytest.mark.parametrize("source", [*map(np.dtype, ["f4", "f8", "i4", "i8"])], ids=str)
def test_downcasts_round_once_with_ties_to_even(source, compiler):
    inputs = [make_values_near_ties(dtype, source) for dtype in FLOATS]
    outputs = compiler(build_cast_model([source] * len(FLOATS), FLOATS, saturate=0))(*inputs)
    for x, y, dtype in zip(inputs, outputs, FLOATS, strict=True):
        assert_same(y, round_once(x, dtype))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_constant_values_round_like_casts(dtype):
    x = make_values_near_ties(dtype, np.dtype(np.float64))[::7]
    g = Graph()
    model = tensmith.compile(g.model(g.input(["n"], dtype, "x")), values={"x": x})
    assert_same(model(), round_once(x, dtype))


def test_float8_saturates_by_default_and_propagates_nan(compiler):
    x = np.array([np.inf, -np.inf, 1e30, -6e4, 1.5, np.nan, -np.nan], np.float32)
    targets = [*FLOAT8, *FLOATS[:2]]
    outputs = compiler(build_cast_model([np.float32] * len(targets), targets))(*[x] * len(targets))
    for y, dtype in zip(outputs, targets, strict=True):
        limit = float(ml_dtypes.finfo(dtype).max) if dtype in FLOAT8 else np.inf
        assert_same(y, np.clip(x, -limit, limit).astype(dtype))


@pytest.mark.parametrize(
    ("mode", "rounded"),
    [
        ("up", [1, 2, 2, 2, 2**-126]),
        ("down", [1, 1, 1, 1, 2**-127]),
        ("nearest", [1, 1, 2, 2, 2**-127]),
    ],
)
@pytest.mark.parametrize("saturate", [0, 1])
def test_casts_to_powers_of_two(mode, rounded, saturate):
    x = np.array([1, 1.25, 1.5, 1.75, 1.25 * 2**-127, 0, 2**-140, 3e38, np.inf, np.nan], np.float32)
    beyond = [2**-127, 2**-127, 2**127, 2**127] if saturate else [np.nan] * 4
    y = tensmith.compile(
        build_cast_model([np.float32], [E8M0], round_mode=mode, saturate=saturate)
    )(x)
    assert_same(y, np.array([*rounded, *beyond, np.nan], np.float64).astype(E8M0))


def test_sub_byte_casts_wrap_integers_and_truncate_floats(compiler):
    model = compiler(build_cast_model([np.int32] * 4 + [np.float32] * 4, INTEGERS * 2))
    integers = np.arange(-40, 40, dtype=np.int32)
    reals = [enumerate_values(dtype).astype(np.float32) * np.float32(1.05) for dtype in INTEGERS]
    expected = [integers.astype(dtype) for dtype in INTEGERS] + [*map(enumerate_values, INTEGERS)]
    for y, expected_output in zip(model(*[integers] * 4, *reals), expected, strict=True):
        assert_same(y, expected_output)


@pytest.mark.parametrize(
    "target", ["llvm -mcpu=generic", "llvm -mcpu=haswell", "llvm -mtriple=aarch64-linux-gnu"]
)
def test_casts_emit_no_library_calls(target):
    widened = [np.float32, np.float64, np.int64, np.bool_]
    pairs = [(half, other) for half in FLOATS[:2] for other in widened]
    pairs += [pair[::-1] for pair in pairs]
    [(_, assembly)] = compile_with_report(
        build_cast_model(*zip(*pairs, strict=True)), target, listings=["assembly"]
    ).listings
    assert not re.findall(r"\b(?:callq?|bl)\s+_\w+", assembly)
    assert "generic" in target or re.search("vcvtps2ph|fcvtn", assembly)


@pytest.mark.parametrize("encoding", ["raw", "typed", "external"])
def test_initializers_in_every_encoding(encoding, tmp_path):
    g = Graph()
    arrays = [np.resize(enumerate_values(dtype)[:100], [3, 7]) for dtype in ALL]
    model = g.model(*map(g.constant, arrays))
    if encoding == "typed":
        for tensor, array in zip(model.graph.initializer, arrays, strict=True):
            tensor.CopyFrom(
                onnx.helper.make_tensor(tensor.name, tensor.data_type, array.shape, array)
            )
            assert tensor.int32_data
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=encoding == "external", size_threshold=0)
    for y, array in zip(tensmith.compile(path)(), arrays, strict=True):
        assert_same(y, array)


def test_truncated_packed_data_is_rejected():
    g = Graph()
    model = g.model(g.constant(np.zeros(7, ml_dtypes.int4)))
    model.graph.initializer[0].raw_data = bytes(3)
    with pytest.raises(ValueError, match="has 3 bytes, but its shape requires 4"):
        tensmith.compile(model)


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_data_movement_preserves_bits(dtype, tmp_path):
    g = Graph(opset=25)
    x = g.input(["n", 2], dtype)
    rows = np.array([3, 0, -1, 2])
    joined = g.Concat(g.Transpose(x), g.Gather(g.Transpose(x), rows, axis=1), axis=1)
    tensmith.compile(g.model(g.Where([[True], [False]], joined, g.Slice(joined, [0], [1])))).save(
        tmp_path / "m.so"
    )
    model = tensmith.load(tmp_path / "m.so")
    assert model.inputs[0].dtype == model.outputs[0].dtype == dtype
    data = np.resize(enumerate_values(dtype)[::-1], [300, 4])[:, ::2]
    row = np.concatenate([data[:, 0], data[rows, 0]])
    y = model(data)
    assert y.dtype == dtype
    assert y.tobytes() == np.stack([row, row]).tobytes()


def test_sub_byte_inputs_are_validated():
    model = tensmith.compile(build_cast_model([ml_dtypes.int4], [np.int32]))
    assert model([-8, 7]).tolist() == [-8, 7]
    assert model(np.array([0x08, 0xF7], np.uint8)).tolist() == [-8, 7]
    for wrong in [ml_dtypes.uint4, np.int8]:
        with pytest.raises(TypeError):
            model(np.zeros(2, wrong))


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
def test_arithmetic_rounds_once_at_output(dtype, compiler):
    g = Graph()
    x, y = g.input(["n"], dtype), g.input(["n"], dtype)
    total = g.ReduceSum(g.Abs(x), keepdims=0)
    model = compiler(g.model(g.Sub(g.Add(g.Mul(x, y), x), x), g.Less(x, y), total))
    a, b = g.random(5001, dtype), g.random(5001, dtype)
    difference, less, total = model(a, b)
    widened = a.astype(np.float32)
    assert_same(difference, ((widened * b.astype(np.float32) + widened) - widened).astype(dtype))
    np.testing.assert_array_equal(less, a < b)
    # A 16-bit accumulator would stop increasing at 2048 or 256.
    assert_same(total, np.abs(a.astype(np.float64)).sum().astype(dtype))


def test_output_dtypes_match_onnx_inference():
    g = Graph(opset=23)
    half, single = g.input([2, 4], np.float16), g.input([2, 4])
    normalized = g.LayerNormalization(half, np.ones(4, np.float16), outputs=3)
    rms = g.RMSNormalization(single, np.ones(4, np.float16))
    model = g.model(*normalized, rms, g.Pow(single, half), g.Pow(half, single), g.ArgMax(half))
    dtypes = [spec.dtype.name for spec in tensmith.compile(model).outputs]
    assert dtypes == ["float16", "float32", "float32", "float16", "float32", "float16", "int64"]


def test_bit_cast_requires_equal_widths():
    g = Graph(opset=26)
    with pytest.raises(ValueError, match="cannot bit cast float16 to int32"):
        tensmith.compile(g.model(g.BitCast(g.input([2], np.float16), to=onnx.TensorProto.INT32)))


def test_missing_ml_dtypes_affects_only_its_dtypes(monkeypatch):
    through, returning = (
        build_cast_model([np.float16], [np.float32]),
        build_cast_model([np.float32], [FLOATS[1]]),
    )
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    assert tensmith.compile(through)([0.5]).tolist() == [0.5]
    with pytest.raises(ModuleNotFoundError, match="bfloat16, for which NumPy needs the ml_dtypes"):
        tensmith.compile(returning)


def test_tvmc_run_converts_low_precision_dtypes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tensmith.compile(build_cast_model([FLOATS[1], INTEGERS[0]], [FLOAT8[2], INTEGERS[1]])).save(
        "m.so"
    )
    np.savez("in.npz", x0=[1.3, -2], x1=[-1, 7])
    assert main(["run", "m.so", "--inputs", "in.npz", "--outputs", "out.npz"]) == 0
    with np.load("out.npz") as outputs:
        assert [y.tolist() for y in outputs.values()] == [[1.25, -2], [15, 7]]
