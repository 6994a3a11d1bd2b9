"""int8 and bfloat16 matmuls, and low-precision weights."""

import os
import platform

import ml_dtypes
import numpy as np
import onnx
import pytest
import tensmith
from support.models import (
    Graph,
    build_small_cnn,
    build_small_transformer,
    get_element_type,
    make_random_inputs,
)
from support.reference import assert_close, check_model, create_ort_reference
from tensmith.compiler import compile_with_report

from support import emulation

BYTES = [np.uint8, np.int8]
ROWS = [0, 1, 2, 5, 37]


def make_quantized_values(g, shape, dtype):
    limits = ml_dtypes.iinfo(dtype)
    return g.rng.integers(int(limits.min), int(limits.max) + 1, shape).astype(dtype)


def join_kernel_names(model, inputs):
    return " ".join(launch.kernel for launch in model.profile(inputs))


def get_saved_size(model, directory):
    model.save(directory / "model.so")
    return os.path.getsize(directory / "model.so")


def compute_convolution(x, w, group=1, stride=1, pad=0):
    x = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3))
    parts = zip(np.split(windows[:, :, ::stride, ::stride], group, 1), np.split(w, group))  # noqa: B905
    return np.concatenate([np.einsum("nchwij,mcij->nmhw", *part) for part in parts], 1)


@pytest.mark.neon
@pytest.mark.parametrize(("lhs", "rhs"), [(a, b) for a in BYTES for b in BYTES])
def test_int8_matmul_is_exact_at_extremes(compiler, lhs, rhs):
    g = Graph()
    w, zeros = make_quantized_values(g, [67, 35], rhs), make_quantized_values(g, [35], rhs)
    w[:, :2] = np.iinfo(rhs).min, np.iinfo(rhs).max
    x, zero = g.input(["n", 67], lhs), g.input([], lhs)
    compiled = compiler(g.model(g.MatMulInteger(x, w, zero, zeros), g.MatMulInteger(x, w)))
    for rows in ROWS:
        a, a_zero = make_quantized_values(g, [rows, 67], lhs), make_quantized_values(g, [], lhs)
        a[:1] = np.iinfo(lhs).max
        centered, uncentered = compiled(a, np.asarray(a_zero))
        widened = a.astype(np.int32)
        np.testing.assert_array_equal(centered, (widened - a_zero) @ (w.astype(np.int32) - zeros))
        np.testing.assert_array_equal(uncentered, widened @ w)


def test_arm_uses_sdot(tmp_path):
    emulation.require_emulator()
    target = f"{emulation.TARGET} -mcpu=neoverse-n1"
    host = emulation.GuardedHost(tmp_path, target, emulation.CROSS_COMPILER, emulation.EMULATOR)
    g = Graph()
    w, x = make_quantized_values(g, [64, 19], np.int8), make_quantized_values(g, [9, 64], np.uint8)
    model = g.model(g.MatMulInteger(g.input(x.shape, np.uint8), w))
    np.testing.assert_array_equal(host.compile(model)(x), x.astype(np.int32) @ w)
    listed = tensmith.compiler.compile_with_report(model, target, listings=["assembly"])
    assert "sdot" in listed.listings[0][1]


def test_int8_matmul_with_dynamic_k(compiler):
    g = Graph()
    matmul = g.MatMulInteger(g.input([2, 3, "k"], "u1"), g.input([2, "k", 21], "i1"), np.uint8(7))
    compiled = compiler(g.model(matmul))
    for k in (0, 1, 4, 7, 130):
        a, b = (
            make_quantized_values(g, [2, 3, k], np.uint8),
            make_quantized_values(g, [2, k, 21], np.int8),
        )
        np.testing.assert_array_equal(compiled(a, b), (a.astype(np.int32) - 7) @ b)


CONVOLUTIONS = {
    "stem": {"channels": 3, "size": 7, "stride": 2, "pad": 3},
    "pointwise": {"channels": 32, "size": 1},
    "odd channels": {"channels": 18, "size": 3, "pad": 1},
    "grouped": {"channels": 18, "size": 3, "pad": 1, "group": 3},
    "depthwise": {"channels": 18, "size": 3, "pad": 1, "group": 18},
}


@pytest.mark.neon
@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_dequantized_convolutions(compiler, name, dtype):
    options = dict(CONVOLUTIONS[name])
    channels, size, group = options.pop("channels"), options.pop("size"), options.get("group", 1)
    g = Graph()
    w, zeros = (
        make_quantized_values(g, [36, channels // group, size, size], dtype),
        make_quantized_values(g, [36], dtype),
    )
    scales, zero = g.rng.uniform(0.01, 0.02, 36).astype(np.float32), dtype(100)
    x = g.DequantizeLinear(g.input(["n", channels, 9, 11], dtype), np.float32(0.5), zero)
    attributes = {"strides": [options.get("stride", 1)] * 2, "pads": [options.get("pad", 0)] * 4}
    model = g.model(
        g.Conv(x, g.DequantizeLinear(w, scales, zeros, axis=0), group=group, **attributes)
    )
    image = make_quantized_values(g, [2, channels, 9, 11], dtype)
    real = (w.astype(float).T - zeros).T * scales[:, None, None, None]
    expected = compute_convolution((image.astype(float) - zero) * 0.5, real, **options)
    assert_close(compiler(model)(image), expected, error=1e-6)


def build_quantized_layers():
    g = Graph()

    def requantize(x):
        parameters = np.float32(0.02), np.uint8(120)
        return g.DequantizeLinear(g.QuantizeLinear(x, *parameters), *parameters)

    def add_conv(x, inputs, name, **attributes):
        w = g.DequantizeLinear(
            make_quantized_values(g, [32, inputs, 3, 3], np.int8),
            np.float32(0.01 / inputs**0.5 / 3),
        )
        return requantize(g.Conv(x, w, g.random([32]) / 4, pads=[1] * 4, name=name, **attributes))

    x = add_conv(requantize(g.input([1, 16, 12, 12])), 16, "dense")
    model = g.model(add_conv(add_conv(x, 1, "depthwise", group=32), 32, "last"))
    for node in model.graph.node:
        node.name = node.output[0]
    return model


def test_quantized_layers_use_int8_within_one_step_of_reference():
    model = build_quantized_layers()
    inputs, compiled = make_random_inputs(model), tensmith.compile(model)
    assert join_kernel_names(compiled, inputs).count("conv_int") == 2
    steps = np.abs(compiled(**inputs) - create_ort_reference(model)(inputs)[0]) / 0.02
    assert steps.max() < 1.01
    assert np.mean(steps > 0.5) < 0.01


def test_check_lists_unquantized_contractions(tvmc):
    onnx.save(build_quantized_layers(), "quantised.onnx")
    report = tvmc("check", "quantised.onnx").stdout
    assert 'left in float: 1\n  Conv "depthwise"\n' in report
    assert "left in float" not in tvmc("check", "model.onnx").stdout


@pytest.mark.neon
@pytest.mark.parametrize(
    ("dtype", "block", "has_zeros"),
    [
        (ml_dtypes.int4, 32, False),
        (ml_dtypes.uint4, 16, True),
        (np.uint8, 64, True),
        (np.int8, 0, False),
        (np.int8, 0, True),
    ],
)
@pytest.mark.parametrize("k", [203, 1403])  # The second is K-blocked inside a quantization block.
def test_dequantized_weights(compiler, dtype, block, has_zeros, k):
    g = Graph()
    columns = 45
    shape = [-(-k // block), columns] if block else [columns]
    w, scales = make_quantized_values(g, [k, columns], dtype), g.random(shape)
    zeros = make_quantized_values(g, shape, dtype) if has_zeros else None
    weights = g.DequantizeLinear(w, scales, zeros, axis=0 if block else 1, block_size=block)
    compiled = compiler(g.model(g.MatMul(g.input(["n", k]), weights)))

    def broadcast_blocks(x):
        return np.repeat(x.astype(float), block, 0)[:k] if block else x.astype(float)

    real = (w.astype(float) - (broadcast_blocks(zeros) if has_zeros else 0)) * broadcast_blocks(
        scales
    )
    for rows in ROWS:
        x = g.random([rows, k])
        assert_close(compiled(x), x @ real, error=1e-6)


@pytest.mark.parametrize("rows", [1, 3, 40])
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, ml_dtypes.int4])
def test_low_precision_weights_are_stored_compactly(dtype, rows, tmp_path):
    g = Graph()
    w = np.clip(g.random([1024, 1024]) * 2, -7, 7).astype(dtype)
    widened = g.Cast(w, to=get_element_type(np.float32))
    compiled = tensmith.compile(g.model(g.MatMul(g.input([rows, 1024]), widened)))
    x = g.random([rows, 1024])
    assert_close(compiled(x), x @ w.astype(float), error=1e-6)
    assert (
        get_saved_size(compiled, tmp_path)
        < w.size * (0.5 if "int" in w.dtype.name else 2) + 200_000
    )


def test_infinity_stays_in_row_when_k_is_padded():
    g = Graph()
    w = np.abs(g.random([33, 20])).astype(np.float16) + np.float16(1)
    model = g.model(g.MatMul(g.input([7, 33]), g.Cast(w, to=get_element_type(np.float32))))
    x = g.random([7, 33])
    x[3, 0] = np.inf
    assert_close(tensmith.compile(model)(x), x @ w.astype(float))
    rounded = tensmith.compile(g.model(g.MatMul("x0", w.astype(np.float32))), precision="bfloat16")
    assert np.isinf(rounded(x)).all(axis=1).tolist() == [row == 3 for row in range(7)]


@pytest.mark.parametrize("target", ["native", "llvm -mcpu=generic", "llvm"])
def test_bfloat16_rounds_operands_and_accumulates_in_float32(target):
    g = Graph()
    w = g.random([301, 50])
    model = g.model(g.MatMul(g.input(["n", 301]), w))
    compiled = tensmith.compile(model, target, precision="bfloat16")
    for rows in ROWS:
        x = g.random([rows, 301]).astype(ml_dtypes.bfloat16).astype(np.float32)
        assert_close(compiled(x), x @ w.astype(ml_dtypes.bfloat16).astype(float), error=1e-6)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 CPU")
def test_portable_variants_read_vnni_packed_weights(tmp_path):
    g = Graph()
    w, int8_weights = g.random([70, 40]), make_quantized_values(g, [70, 40], np.int8)
    matmuls = g.MatMul(g.input([9, 70]), w), g.MatMulInteger(g.input([9, 70], "u1"), int8_weights)
    model = tensmith.compile(g.model(*matmuls), "llvm", precision="bfloat16")
    model.save(tmp_path / "model.so")
    x, bytes_in = g.random([9, 70]), make_quantized_values(g, [9, 70], np.uint8)
    host = emulation.GuardedHost(tmp_path)
    # The last two are for AVX2 and for any CPU.
    for variant in (5, 6):
        floats, sums = host.load(tmp_path / "model.so", model, variant)(x, bytes_in)
        assert_close(floats, model(x, bytes_in)[0], error=1e-6)
        np.testing.assert_array_equal(sums, bytes_in.astype(np.int32) @ int8_weights)


@pytest.mark.parametrize("make", [build_small_cnn, build_small_transformer])
@pytest.mark.parametrize(
    ("options", "max_error"),
    [({"precision": "bfloat16"}, 0.02), ({"weights": "int8"}, 0.03), ({"weights": "int4"}, 0.3)],
)
def test_reduced_precision_model_error_is_bounded(make, options, max_error):
    model = make()
    inputs = make_random_inputs(model, n=5)
    expected = check_model(model, inputs, reference=create_ort_reference).run(inputs)
    for output, expected_output in zip(
        tensmith.compile(model, **options).run(inputs), expected, strict=True
    ):
        assert (
            0
            < np.linalg.norm(output - expected_output)
            < max_error * np.linalg.norm(expected_output)
        )


@pytest.mark.parametrize(("weights", "largest"), [("int8", 127), ("int4", 7)])
def test_integer_weights_quantize_losslessly(weights, largest, tmp_path):
    g = Graph()
    w = g.rng.integers(-largest, largest + 1, [1000, 500]).astype(np.float32)
    w[::32] = -8 if weights == "int4" else 127
    w *= np.exp2(g.rng.integers(-30, 30, 500)).astype(np.float32)
    w[:, 7] = 0
    compiled = tensmith.compile(g.model(g.MatMul(g.input(["n", 1000]), w)), weights=weights)
    x = g.random([3, 1000])
    expected = x @ w.astype(float)
    assert np.all(np.abs(compiled(x) - expected) <= 1e-5 * np.abs(w).max(axis=0) * 1000**0.5)
    assert get_saved_size(compiled, tmp_path) < w.nbytes / 4 + 200_000


def test_verify_reports_quantization_error(tvmc):
    result = tvmc("verify", "model.onnx", "--weights", "int4")
    assert result.status == 0
    assert 'In reduced precision, output "logits" has a relative error of 0.' in result.stdout


def test_unknown_precision_options_are_rejected(classifier):
    with pytest.raises(ValueError, match="'int8' or 'int4', got 'int3'"):
        tensmith.compile(classifier, weights="int3")
    with pytest.raises(
        NotImplementedError, match="'float32' or 'bfloat16' for a CPU target, got 'tf32'"
    ):
        tensmith.compile(classifier, precision="tf32")


@pytest.mark.parametrize(
    "option", [{"weights": "int8"}, {"weights": "int4"}, {"precision": "bfloat16"}], ids=str
)
def test_requested_precision_applies_without_optimization(option, tmp_path):
    g = Graph()
    model = g.model(g.MatMul(g.input([3, 512]), g.Transpose(g.random([512, 512]))))
    inputs = make_random_inputs(model)
    unoptimized = compile_with_report(model, opt_level=0, **option).model
    assert_close(unoptimized(**inputs), tensmith.compile(model, **option)(**inputs))
    assert get_saved_size(unoptimized, tmp_path) < 0.65 * 512 * 512 * 4
