"""Each op in NumPy and float64, and test inputs."""

import numpy as np


def silu(x):
    return x / (1 + np.exp(-x))


def rms_norm(x, weight, bias, eps=1e-5):
    x = x.astype(np.float64)
    y = x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * weight
    return y if bias is None else y + bias


def layer_norm(x, weight, bias, eps=1e-5):
    return rms_norm(x - x.mean(-1, keepdims=True, dtype=np.float64), weight, bias, eps)


def add_rms_norm(x, residual, weight, bias, eps=1e-5):
    return rms_norm(x + residual, weight, bias, eps), x + residual


def add_layer_norm(x, residual, weight, bias, eps=1e-5):
    return layer_norm(x + residual, weight, bias, eps), x + residual


def causal_conv1d(x, weight, bias, activation="none"):
    kernel_size = weight.shape[1]
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (kernel_size - 1, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, kernel_size, axis=2)
    y = np.einsum("bctk,ck->bct", windows, weight) + (0 if bias is None else bias[:, None])
    return silu(y) if activation == "silu" else y


def selective_scan(u, delta, A, B, C, D, z, delta_bias, initial_state, delta_softplus=False):
    dt = delta.astype(np.float64) + (0 if delta_bias is None else delta_bias[:, None])
    dt = np.logaddexp(0, dt) if delta_softplus else dt
    state = np.zeros((len(u), *A.shape)) if initial_state is None else initial_state
    y = np.empty(u.shape)
    for t in range(u.shape[2]):
        step = dt[:, :, t, None]
        state = np.exp(step * A) * state + step * u[:, :, t, None] * B[:, None, :, t]
        y[:, :, t] = (state * C[:, None, :, t]).sum(-1)
    y = y if D is None else y + D[:, None] * u
    return y if z is None else y * silu(z.astype(np.float64)), state


def generate_cases():
    """(name, inputs, attributes), with sizes that are not multiples of a vector, warp or block."""
    rng = np.random.default_rng(0)

    def sample_normal(*shape):
        return rng.standard_normal(shape, np.float32)

    for name in ("rms_norm", "layer_norm"):
        yield name, [sample_normal(2, 3, 333) + 100, sample_normal(333), sample_normal(333)], {}
        uneven = np.concatenate([sample_normal(2, 16) + 1000, sample_normal(2, 1000)], 1)
        yield name, [uneven, sample_normal(1016), None], {}
        yield name, [sample_normal(7), sample_normal(7), None], {"eps": 0.5}
        yield (
            f"add_{name}",
            [sample_normal(5, 300), sample_normal(5, 300), sample_normal(300), sample_normal(300)],
            {},
        )
    yield (
        "causal_conv1d",
        [sample_normal(2, 5, 37), sample_normal(5, 4), sample_normal(5)],
        {"activation": "silu"},
    )
    yield "causal_conv1d", [sample_normal(1, 2, 2100), sample_normal(2, 3), None], {}
    yield "causal_conv1d", [sample_normal(3, 2, 4), sample_normal(2, 9), None], {}

    u, delta, z = sample_normal(3, 2, 19, 70)
    A, (B, C) = -np.exp(sample_normal(19, 5)), sample_normal(2, 2, 5, 70)
    optional = [sample_normal(19), z, sample_normal(19), sample_normal(2, 19, 5)]
    yield "selective_scan", [u, 3 * delta, A, B, C, *optional], {"delta_softplus": True}
    yield "selective_scan", [u, abs(delta) / 10, A, B, C, None, None, None, None], {}
