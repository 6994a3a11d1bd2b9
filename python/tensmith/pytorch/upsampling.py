"""Keeps `interpolate` one operator while AOTAutograd traces.

PyTorch's Python dispatcher decomposes the upsample operators whatever the decomposition table says,
into gathers that lack eager mode's special cases.
"""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from tensmith._util.torch_private import clear_dispatch_cache, upsample_compute_output_size
from tensmith.runtime import libraries

_DECOMPOSING_KEYS = (torch.DispatchKey.Autograd, torch.DispatchKey.CompositeImplicitAutograd)


def _call_default_overload(
    packet: Any, x: torch.Tensor, output_size: Sequence[int] | None, *arguments: Any
) -> Any:
    """What the C++ kernel of a `vec` overload does, for symbolic sizes too."""
    *flags, scales = arguments
    output_size = upsample_compute_output_size(x.shape, output_size, scales)
    return packet.default(x, output_size, *flags, *(scales or ()))


@functools.cache
def _get_packets() -> list[Any]:
    names = {name.split(".")[1] for name in libraries.load_compiler().aten_operators()}
    return [getattr(torch.ops.aten, name) for name in names if "upsample" in name]


@contextlib.contextmanager
def preserve_upsample_operators() -> Iterator[None]:
    saved = {op: dict(op.py_kernels) for p in _get_packets() for op in (p.default, p.vec)}
    try:
        for packet in _get_packets():
            for key in _DECOMPOSING_KEYS:
                packet.default.py_kernels.pop(key, None)
                packet.vec.py_kernels[key] = functools.partial(_call_default_overload, packet)
        for op in saved:
            clear_dispatch_cache(op)
        yield
    finally:
        for op, kernels in saved.items():
            op.py_kernels = kernels
            clear_dispatch_cache(op)
