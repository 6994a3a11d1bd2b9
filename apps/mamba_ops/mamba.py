"""A small Mamba language model, exported to ONNX with the fused ops and compared with PyTorch."""

import sys
from pathlib import Path
from types import ModuleType

import mamba_ops
import numpy as np
import tensmith
import torch
from mamba_ops import eager
from torch import Tensor, nn


class Block(nn.Module):
    def __init__(self, width: int, states: int = 16, kernel_size: int = 4) -> None:
        super().__init__()
        inner, rank = 2 * width, max(width // 16, 1)
        self.split_sizes = [rank, states, states]
        self.norm = nn.Parameter(1 + torch.randn(width) / 10)
        self.in_projection = nn.Linear(width, 2 * inner, bias=False)
        self.conv_weight = nn.Parameter(torch.randn(inner, kernel_size) / 2)
        self.conv_bias = nn.Parameter(torch.randn(inner) / 10)
        self.x_projection = nn.Linear(inner, sum(self.split_sizes), bias=False)
        self.dt_projection = nn.Linear(rank, inner, bias=False)
        self.dt_bias = nn.Parameter(torch.randn(inner) - 2)
        self.A_log = nn.Parameter(torch.arange(1.0, states + 1).log().repeat(inner, 1))
        self.skip = nn.Parameter(torch.rand(inner))
        self.out_projection = nn.Linear(inner, width, bias=False)

    def forward(self, ops: ModuleType, x: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
        x, residual = ops.add_rms_norm(x, residual, self.norm)
        u, z = self.in_projection(x).mT.chunk(2, 1)
        u = ops.causal_conv1d(u, self.conv_weight, self.conv_bias, activation="silu")
        low_rank, B, C = self.x_projection(u.mT).split(self.split_sizes, -1)
        delta, A = self.dt_projection(low_rank).mT, -self.A_log.exp()
        y, _ = ops.selective_scan(
            u, delta, A, B.mT, C.mT, self.skip, z, self.dt_bias, delta_softplus=True
        )
        return self.out_projection(y.mT), residual


class Mamba(nn.Module):
    """`ops` is mamba_ops, or mamba_ops.eager for plain PyTorch."""

    def __init__(self, vocabulary: int = 256, width: int = 64, layers: int = 2) -> None:
        super().__init__()
        self.ops: ModuleType = mamba_ops
        self.embedding = nn.Embedding(vocabulary, width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(layers))
        self.norm = nn.Parameter(1 + torch.randn(width) / 10)
        self.head = nn.Linear(width, vocabulary, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embedding(tokens)
        residual = torch.zeros_like(x)
        for block in self.blocks:
            x, residual = block(self.ops, x, residual)
        return self.head(self.ops.add_layer_norm(x, residual, self.norm)[0])

    def export(self, path: Path) -> None:
        """Each fused op becomes one node of the domain mamba_ops."""
        self.ops = mamba_ops
        torch.onnx.export(
            self.eval(),
            (torch.zeros(2, 7, dtype=torch.int64),),
            path,
            dynamic_shapes=({0: "batch", 1: "length"},),
            external_data=False,
            optimize=False,
            verbose=False,
        )

    def run_eager(self, tokens: Tensor) -> Tensor:
        self.ops = eager
        with torch.no_grad():
            return self(tokens)


def main(path: Path) -> None:
    torch.manual_seed(0)
    model = Mamba()
    model.export(path)
    tokens = torch.randint(256, (3, 100))
    logits = tensmith.compile(path)(tokens)
    expected = model.double().run_eager(tokens).numpy()
    error = np.linalg.norm(logits - expected) / np.linalg.norm(expected)
    print(f"Wrote {path}. Compiled, it differs from PyTorch in float64 by {error:.1e}.")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "mamba.onnx"))
