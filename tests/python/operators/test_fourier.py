"""DFT, STFT and their tables against NumPy and ONNX's reference."""

import numpy as np
import pytest
import tensmith
from support.models import Graph, make_random_inputs
from support.reference import assert_close, check_model, create_ort_reference


def to_complex(x):
    x = x.astype(np.float64)
    return x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]


def to_parts(z):
    return np.stack([z.real, z.imag], -1) if np.iscomplexobj(z) else z[..., None]


KINDS = {
    "real": (1, {}, np.fft.fft),
    "forward": (2, {}, np.fft.fft),
    "inverse": (2, {"inverse": 1}, np.fft.ifft),
    "onesided": (1, {"onesided": 1}, np.fft.rfft),
    "onesided inverse": (2, {"onesided": 1, "inverse": 1}, np.fft.irfft),
}


# Single matmuls, two factors, three factors, and a prime.
@pytest.mark.parametrize("length", [1, 15, 400, 4620, 263])
@pytest.mark.parametrize("kind", KINDS)
def test_fixed_lengths_truncate_or_pad_input(kind, length):
    parts, attributes, transform = KINDS[kind]
    g = Graph()
    compiled = tensmith.compile(
        g.model(g.DFT(g.input([2, "n", 3, parts]), length, 1, **attributes))
    )
    for input_length in [length // 3 + 1, length + 2]:
        x = g.random([2, input_length, 3, parts])
        assert_close(compiled(x), to_parts(transform(to_complex(x), length, axis=1)), error=2e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_dynamic_lengths(kind):
    parts, attributes, transform = KINDS[kind]
    g = Graph()
    compiled = tensmith.compile(g.model(g.DFT(g.input(["b", "n", parts]), **attributes)))
    for length in [2, 3, 14, 64, 20_011]:
        x = g.random([2, length, parts])
        assert_close(compiled(x), to_parts(transform(to_complex(x))), error=2e-6)


def test_long_float64_transform():
    g = Graph(opset=17)
    x = g.random([1, 1 << 18, 2], np.float64)
    compiled = tensmith.compile(g.model(g.DFT(g.input(x.shape, x.dtype))))
    assert_close(compiled(x), to_parts(np.fft.fft(to_complex(x))), error=1e-14)


@pytest.mark.parametrize(("length", "step", "parts"), [(20, 5, 1), (400, 160, 1), (9, 11, 2)])
def test_stft(length, step, parts):
    g = Graph()
    window = g.random([length])
    y = g.STFT(g.input([2, "n", parts]), step, window, onesided=int(parts == 1))
    compiled = tensmith.compile(g.model(y))
    for samples in [length, 1234]:
        x = g.random([2, samples, parts])
        frames = np.lib.stride_tricks.sliding_window_view(to_complex(x), length, 1)[:, ::step]
        transform = np.fft.rfft if parts == 1 else np.fft.fft
        assert_close(compiled(x), to_parts(transform(frames * window)))
    with pytest.raises(ValueError, match="must not exceed axis 1"):
        compiled(g.random([2, length - 1, parts]))


def test_stft_accepts_real_signal_without_last_axis():
    g = Graph()
    x = g.random([2, 24])
    compiled = tensmith.compile(g.model(g.STFT(g.input([2, 24]), 8, None, 8)))
    assert_close(compiled(x), to_parts(np.fft.rfft(x.astype(np.float64).reshape(2, 3, 8))))


@pytest.mark.parametrize(("declared", "length"), [(20, 20), (400, 400), (526, 526), ("n", 20)])
def test_dc_and_nyquist_bins_are_real(declared, length):
    g = Graph()
    compiled = tensmith.compile(g.model(g.DFT(g.input([5, declared, 1]), onesided=1)))
    assert not compiled(g.random([5, length, 1]))[:, [0, -1], 1].any()


@pytest.mark.parametrize("periodic", [0, 1])
def test_window_functions(periodic):
    g = Graph()
    length = g.Size(g.input(["n"]))
    names = ["HannWindow", "HammingWindow", "BlackmanWindow"]
    model = g.model(*(g.node(name, length, periodic=periodic) for name in names))
    check_model(
        model,
        make_random_inputs(model, n=3),
        make_random_inputs(model, n=400),
        reference=create_ort_reference,
    )


@pytest.mark.parametrize(("bands", "length"), [(80, 400), (13, 2047)])
def test_mel_filters(bands, length):
    g = Graph()
    model = g.model(g.MelWeightMatrix(bands, length, 16_000, g.input([]), 7600.0))
    check_model(model, {"x0": np.array(55, np.float32)}, reference=create_ort_reference)
