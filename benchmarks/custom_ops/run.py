"""Times the ops of apps/mamba_ops against eager PyTorch, both on torch tensors.

Install them first: .venv/bin/pip install --no-build-isolation apps/mamba_ops
"""

import collections
import functools
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import mamba_ops
import tensmith
import torch
from mamba_ops import eager
from measure import measure_median_seconds
from result_tables import Table, create_parser, publish_tables

sys.path.append(str(Path(__file__).resolve().parents[2] / "apps/mamba_ops"))
from mamba import Mamba

# Batch, length and width: a decoding step, and prompts for Mamba-130M and for Mamba-1.4B.
SIZES = ((8, 1, 768), (1, 128, 768), (1, 512, 768), (2, 1000, 2048))
ROUNDS = 5
Call = Callable[[], Any]


def generate_cases(batch: int, length: int, width: int) -> Iterator[tuple[str, list[Any]]]:
    x, residual = torch.randn(2, batch, length, width)
    weight, bias = torch.randn(2, width)
    yield "rms_norm", [x, weight]
    yield "layer_norm", [x, weight, bias]
    yield "add_rms_norm", [x, residual, weight]
    yield "add_layer_norm", [x, residual, weight, bias]
    inner, states = 2 * width, 16
    u, delta, z = torch.randn(3, batch, inner, length)
    yield "causal_conv1d", [u, torch.randn(inner, 4), torch.randn(inner), "silu"]
    A, (B, C) = -torch.rand(inner, states), torch.randn(2, batch, states, length)
    yield (
        "selective_scan",
        [u, delta, A, B, C, torch.rand(inner), z, -torch.rand(inner), None, True],
    )


def apply_unfused_norm(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    centered = x - x.mean(-1, keepdim=True)
    return centered * torch.rsqrt(centered.square().mean(-1, keepdim=True) + 1e-5) * weight + bias


def apply_unfused_add_norm(
    x: torch.Tensor, residual: torch.Tensor, *parameters: torch.Tensor
) -> Any:
    total = x + residual
    return apply_unfused_norm(total, *parameters), total


# For these ops `eager` calls a fused PyTorch kernel, so the unfused formula is timed as well.
UNFUSED_OPS = {"layer_norm": apply_unfused_norm, "add_layer_norm": apply_unfused_add_norm}


def measure_case(
    name: str, size: tuple[int, ...], calls: list[Call], seconds: float
) -> list[list[Any]]:
    """Returns a row for each baseline. `calls` has the op, PyTorch's, and an optional formula."""
    for call in calls[1:]:
        torch.testing.assert_close(calls[0](), call(), rtol=1e-3, atol=1e-3)
    rounds = [[measure_median_seconds(call, seconds) for call in calls] for _ in range(ROUNDS)]
    op_us, *baseline_us = (min(column) * 1e6 for column in zip(*rounds, strict=True))
    baselines = ["fused", "unfused"] if name in UNFUSED_OPS else ["eager"]
    return [
        [name, baseline, " x ".join(map(str, size)), op_us, us / op_us]
        for baseline, us in zip(baselines, baseline_us, strict=True)
    ]


def build_tables(rows: list[list[Any]]) -> dict[str, Table]:
    speedups = collections.defaultdict(list)
    for name, baseline, *_, speedup in rows:
        speedups[name, baseline].append(speedup)
    labels = {"Op": "", "PyTorch baseline": ""}
    return {
        "speed": Table("Each size", {**labels, "Size": "", "us": ".1f", "Speedup": ".1f"}, rows),
        "summary": Table(
            "Speedup over PyTorch, across sizes",
            {**labels, "Minimum": ".3g", "Maximum": ".3g"},
            [[*key, min(values), max(values)] for key, values in speedups.items()],
        ),
    }


def main() -> None:
    parser = create_parser("custom_ops", __doc__)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--seconds", type=float, default=0.05, help="the duration of a round")
    parser.add_argument("only", nargs="*", help="names of ops, or `model`; by default, all")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(arguments.threads)
    torch.set_grad_enabled(False)
    rows = []
    for size in SIZES:
        for name, inputs in generate_cases(*size):
            if name in (arguments.only or [name]):
                functions = [getattr(mamba_ops, name), getattr(eager, name), UNFUSED_OPS.get(name)]
                calls: list[Call] = [
                    functools.partial(function, *inputs) for function in functions if function
                ]
                rows += measure_case(name, size, calls, arguments.seconds)
    if "model" in (arguments.only or ["model"]):
        model, tokens = Mamba(width=256, layers=2), torch.randint(256, (1, 512))
        with tempfile.TemporaryDirectory() as directory:
            model.export(Path(directory, "mamba.onnx"))
            compiled = tensmith.compile(Path(directory, "mamba.onnx"), threads=arguments.threads)
        calls = [lambda: torch.from_numpy(compiled(tokens)), lambda: model.run_eager(tokens)]
        rows += measure_case("2-layer model", (1, 512, 256), calls, arguments.seconds)
    publish_tables(build_tables(rows), arguments, ["torch"])


if __name__ == "__main__":
    main()
