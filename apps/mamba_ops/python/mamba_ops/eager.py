"""The same ops in plain PyTorch, using its fused kernels where it has them."""

import torch
from torch import Tensor
from torch.nn import functional as F


def rms_norm(x: Tensor, weight: Tensor, bias: Tensor | None = None, eps: float = 1e-5) -> Tensor:
    y = F.rms_norm(x, weight.shape, weight, eps)
    return y if bias is None else y + bias


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor | None = None, eps: float = 1e-5) -> Tensor:
    return F.layer_norm(x, weight.shape, weight, bias, eps)


def add_rms_norm(
    x: Tensor, residual: Tensor, weight: Tensor, bias: Tensor | None = None, eps: float = 1e-5
) -> tuple[Tensor, Tensor]:
    total = x + residual
    return rms_norm(total, weight, bias, eps), total


def add_layer_norm(
    x: Tensor, residual: Tensor, weight: Tensor, bias: Tensor | None = None, eps: float = 1e-5
) -> tuple[Tensor, Tensor]:
    total = x + residual
    return layer_norm(total, weight, bias, eps), total


def causal_conv1d(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str = "none"
) -> Tensor:
    channels, kernel_size = weight.shape
    y = F.conv1d(x, weight[:, None], bias, padding=kernel_size - 1, groups=channels)[
        ..., : x.shape[-1]
    ]
    return F.silu(y) if activation == "silu" else y


def selective_scan(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    initial_state: Tensor | None = None,
    delta_softplus: bool = False,
) -> tuple[Tensor, Tensor]:
    dt = delta if delta_bias is None else delta + delta_bias[:, None]
    dt = F.softplus(dt) if delta_softplus else dt
    state = u.new_zeros(len(u), *A.shape) if initial_state is None else initial_state
    # Time-major layout makes each step's operands contiguous and cache-resident.
    steps = [x.permute(2, 0, 1).contiguous() for x in (dt, dt * u, B, C)]
    outputs = []
    for dt_t, dt_u, B_t, C_t in zip(*steps, strict=True):
        decay = torch.exp(dt_t[:, :, None] * A)
        state = torch.addcmul(decay * state, dt_u[:, :, None], B_t[:, None, :])
        outputs.append(state @ C_t[:, :, None])
    y = torch.cat(outputs, -1)
    y = y if D is None else y + D[:, None] * u
    return y if z is None else y * F.silu(z), state
