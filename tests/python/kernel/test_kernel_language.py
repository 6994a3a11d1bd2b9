"""Results and lowering of kernels without a schedule."""

import math
import pickle
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import tensmith
from numpy.lib.stride_tricks import sliding_window_view
from support.kernel_examples import (
    decay_scan,
    list_launched_kernels,
    lookup,
    matmul,
    sample_normal,
    softmax,
)
from support.reference import assert_close
from tensmith import ffi
from tensmith import kernel as tk


def to_float64(x):
    return x.astype(np.float64)


def compute_softmax(x):
    return np.exp(to_float64(x)) / np.exp(to_float64(x)).sum(axis=1, keepdims=True)


def map_elementwise(function, *arrays):
    kernel = tk.define(
        lambda *xs: tk.compute(xs[0].shape, lambda *i: function(*(x[i] for x in xs)))
    )
    return kernel(*arrays)


def test_dynamic_matmul_lowers_to_contraction():
    model = matmul.compile(("n", "k"), ("k", "m"))
    assert str(model.outputs[0]) == "output_0: float32[n, m]"
    for n, k, m in [(33, 70, 45), (1, 1, 1), (3, 0, 2), (0, 4, 5)]:
        a, b = sample_normal(n, k), sample_normal(k, m)
        assert_close(model(a, b), to_float64(a) @ b)
    assert list_launched_kernels(model, sample_normal(8, 8), sample_normal(8, 8))[-1].startswith(
        "matmul"
    )


def test_bias_and_activation_fuse_into_matmul():
    weights, bias = sample_normal(40, 24), sample_normal(24)

    @tk.define
    def compute_dense(x):
        projection, shift = matmul(x, tk.constant(weights)), tk.constant(bias)
        return tk.compute(projection.shape, lambda i, j: tk.maximum(projection[i, j] + shift[j], 0))

    x = sample_normal(9, 40)
    assert_close(compute_dense(x), np.maximum(to_float64(x) @ weights + bias, 0))
    assert len(list_launched_kernels(compute_dense.compile(x), x)) == 1


@pytest.mark.parametrize("shape", [(7, 100), ("n", "m")])
def test_softmax_is_one_kernel(shape):
    model, x = softmax.compile(shape), sample_normal(7, 100) * 30
    assert_close(model(x), compute_softmax(x))
    assert len(list_launched_kernels(model, x)) == 1


@pytest.mark.parametrize(("size", "stride", "dilation"), [(11, 1, 1), (11, 2, 2), ("side", 2, 1)])
def test_padded_convolution_is_recognized(size, stride, dilation):
    @tk.define
    def convolve(x, w):
        (batch, _, side, _), (groups, filters, channels, _, _) = x.shape, w.shape
        out = (side + 1 - 2 * dilation) // stride + 1

        def compute_pixel(n, g, f, p, q):
            def compute_term(c, r, s):
                row, column = p * stride + r * dilation - 1, q * stride + s * dilation - 1
                return x.get((n, g * channels + c, row, column)) * w[g, f, c, r, s]

            return tk.sum((channels, 3, 3), compute_term)

        return tk.compute((batch, groups, filters, out, out), compute_pixel)

    x, w = sample_normal(2, 6, 11, 11), sample_normal(2, 8, 3, 3, 3)
    model = convolve.compile((2, 6, size, size), w)
    padded = np.pad(to_float64(x), [(0, 0), (0, 0), (1, 1), (1, 1)]).reshape(2, 2, 3, 13, 13)
    windows = sliding_window_view(padded, [2 * dilation + 1] * 2, (3, 4))
    taps = windows[..., ::stride, ::stride, ::dilation, ::dilation]
    assert_close(model(x, w), np.einsum("ngcpqrs,gfcrs->ngfpq", taps, w))
    assert any(name.startswith("conv") for name in list_launched_kernels(model, x, w))


def test_causal_attention():
    @tk.define
    def compute_attention(q, k, v):
        heads, n, d = q.shape

        def compute_weight(h, i, j):
            score = tk.sum(d, lambda c: q[h, i, c] * k[h, j, c]) / tk.sqrt(d)
            return tk.where(j <= i, tk.exp(score), 0)

        w = tk.compute((heads, n, n), compute_weight)
        return tk.compute(
            q.shape,
            lambda h, i, c: (
                tk.sum(n, lambda j: w[h, i, j] * v[h, j, c]) / tk.sum(n, lambda j: w[h, i, j])
            ),
        )

    q, k, v = sample_normal(3, 2, 13, 8)
    weights = np.tril(np.exp(to_float64(q) @ k.transpose(0, 2, 1) / np.sqrt(8)))
    model = compute_attention.compile(*[(2, "n", "d")] * 3)
    assert_close(model(q, k, v), weights / weights.sum(-1, keepdims=True) @ v)


def test_reductions_and_identity_values():
    @tk.define
    def compute_reductions(x):
        (n,) = x.shape
        folds = [fold(n, lambda k: x[k]) for fold in (tk.sum, tk.prod, tk.min, tk.max)]
        return *folds, tk.sum(n, lambda k: x[k] > 0), tk.sum((n, 3), lambda k, c: 2)

    model = compute_reductions.compile(("n",))
    assert model(np.float32([2, -3, 0.5])) == (-0.5, -3, -3, 2, 2, 18)
    assert model(np.float32([])) == (0, 1, np.inf, -np.inf, 0, 0)


def test_cumulative_sum_is_accurate():
    running = tk.define(lambda x: tk.scan(x.shape, lambda total, t: total + x[t]))
    x = np.float32([2**24] + [1] * 1000)
    assert running(x)[-1] == 2**24 + 1000
    assert running(np.int32([1, 2, 3])).tolist() == [1, 3, 6]


def test_elementwise_scan_is_one_kernel():
    rates, x = sample_normal(2, 50, 70) * 0.5
    expected, h = [], 0
    for rate, row in zip(to_float64(rates), x, strict=True):
        expected.append(h := rate * h + row)
    model = decay_scan.compile(("t", "d"), ("t", "d"))
    assert_close(model(rates, x), np.stack(expected))
    assert len(list_launched_kernels(model, rates, x)) == 1


def test_scan_with_matmul_step():
    @tk.define
    def compute_recurrence(x, w, start):
        def compute_step(h, j, t):
            return tk.tanh(tk.sum(w.shape[1], lambda k: w[j, k] * h[k]) + x[j, t])

        return tk.scan(x.shape, compute_step, lambda j: start[j], axis=-1)

    x, w, start = sample_normal(6, 9), sample_normal(6, 6) / 3, sample_normal(6)
    expected, h = [], to_float64(start)
    for column in x.T:
        expected.append(h := np.tanh(w @ h + column))
    model = compute_recurrence.compile((6, "t"), w, start)
    assert_close(model(x, w, start), np.stack(expected, 1))
    assert model(x[:, :0], w, start).shape == (6, 0)


def test_data_dependent_indices():
    table = sample_normal(5, 19)
    np.testing.assert_array_equal(lookup(table, np.uint8([4, 0, 4])), table[[4, 0, 4]])


FUNCTIONS = {
    **{name: getattr(np, name) for name in ["ceil", "cos", "cosh", "exp", "expm1", "floor"]},
    **{name: getattr(np, name) for name in ["isnan", "log", "log1p"]},
    **{name: getattr(np, name) for name in ["rint", "sign", "sin", "sinh", "sqrt", "tan", "tanh"]},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan")},
    "erf": np.vectorize(math.erf),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(x, 0),
    "gelu": lambda x: x * np.vectorize(math.erfc)(-x / np.sqrt(2)) / 2,
}


def test_math_functions():
    def apply_all(x):
        return [tk.compute(x.shape, lambda i, f=f: getattr(tk, f)(x[i])) for f in FUNCTIONS]

    x = np.float32([-2.5, -0.75, 0, 0.3, 0.5, 1.5, 4, np.nan])
    with np.errstate(all="ignore"):
        for output, (name, expected) in zip(
            tk.define(apply_all)(x), FUNCTIONS.items(), strict=True
        ):
            assert_close(output, expected(to_float64(x)), name)


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_operators_match_numpy(dtype):
    formulas = ["a // b", "a % b", "a / b", "7 - a * b", "-a", "abs(a) ** 2", "a != b", "a >= b"]
    formulas += ["(a < b) ^ (a > 0)", "~(a == b) | (b <= 0)"]
    formulas += ["a << 2", "a >> 1", "a & b", "~a"] if dtype == np.int32 else ["2 ** a"]

    def apply_all(x, y):
        return [
            tk.compute(x.shape, lambda i, f=f: eval(f, {"a": x[i], "b": y[i]})) for f in formulas
        ]

    a, b = dtype([7, -7, 7, -7, 6, 0, 3]), dtype([2, 2, -2, -2, 3, 5, 3])
    for output, formula in zip(tk.define(apply_all)(a, b), formulas, strict=True):
        assert_close(output, eval(formula, {"a": a, "b": b}), formula)


@pytest.mark.parametrize(
    ("function", "dtypes", "result"),
    [
        (lambda a: a + 1, ["int8"], "int8"),
        (lambda a: a * 0.5, ["int64"], "float32"),
        (lambda a: a, ["float16"], "float16"),
        (lambda a: a * np.float64(2), [ml_dtypes.bfloat16], "float32"),
        (lambda a: (a * 2).astype("float16"), ["float16"], "float16"),
        (lambda a, b: a + b, ["uint8", "int8"], "int16"),
        (lambda a, b: a + b, ["int64", "float32"], "float32"),
        (lambda a, b: a + b, ["float32", "float64"], "float64"),
        (lambda a, b: a + b, ["bool", "bool"], "int64"),
        (lambda a: tk.where(a, 1.0, 0), ["bool"], "float32"),
    ],
)
def test_result_types(function, dtypes, result):
    assert map_elementwise(function, *[np.ones(3, dtype) for dtype in dtypes]).dtype == result


def test_scalars_and_sizes_keep_full_precision():
    scale = tk.define(lambda x: tk.compute(x.shape, lambda i: x[i] * (0.1 / tk.sqrt(x.shape[0]))))
    model = scale.compile(tk.Input(["n"], "float64"))
    np.testing.assert_allclose(model(np.ones(3)), 0.1 / np.sqrt(3), rtol=1e-15)
    assert map_elementwise(lambda a: a < 300, np.uint8([200])).all()


def test_index_arithmetic_wraps_as_int64():
    factor = 6364136223846793005
    scramble = tk.define(lambda x: tk.compute(100, lambda i: x[(i * factor + 1) % 7]))
    x = sample_normal(7)
    np.testing.assert_array_equal(scramble(x), x[(np.arange(100) * factor + 1) % 7])


def test_call_compiles_once_per_signature():
    traces = []

    @tk.define
    def scale_elements(x, shift=None, *, by=1):
        traces.append(by)
        return tk.compute(x.shape, lambda i: x[i] * by + (0 if shift is None else shift))

    for _ in range(2):
        assert scale_elements([1, 2], by=2).tolist() == [2, 4]
        assert scale_elements([1, 2], by=2.0).dtype == np.float32
        assert scale_elements([1.0, 2.0], 0.5).tolist() == [1.5, 2.5]
        assert scale_elements([1.0, 2.0], 1.5).tolist() == [2.5, 3.5]
    assert traces == [2, 2.0, 1]


def test_compiled_kernel_is_packed_function_and_library(tmp_path):
    model, x = softmax.compile(("n", 5)), sample_normal(3, 5)
    expected = compute_softmax(x)
    assert isinstance(model.function, ffi.Function)
    assert_close(model.function(x).numpy(), expected)
    model.save(tmp_path / "softmax.so")
    assert_close(tensmith.load(tmp_path / "softmax.so")(x=x), expected)
    assert_close(pickle.loads(pickle.dumps(model))(x), expected)


def test_documentation_examples():
    page = (Path(__file__).parents[3] / "docs/guides/kernels.md").read_text()
    names = {}
    try:
        exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    finally:
        tk.unregister("mine::Snake")
    a, b = sample_normal(13, 5), sample_normal(5, 70)
    assert_close(names["tiled_matmul"](a, b), to_float64(a) @ b)
    assert "BARRIER" in names["tiled_matmul"].listing(a, b, target="opencl", level="source")
    filtered = [np.convolve(x, taps)[:13] for x, taps in zip(to_float64(a).T, b, strict=True)]
    assert_close(names["causal_filter"](a, b), np.stack(filtered, 1))
    assert names["gated_average"]([[0.0], [0.0]], [[8.0], [2.0]]).tolist() == [[4], [3]]
