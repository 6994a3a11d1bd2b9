"""Runs an ATen graph in PyTorch, without the differences from eager mode that tracing adds."""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx

aten = torch.ops.aten

_OUT_OF_PLACE_BERNOULLI = ("bernoulli", torch.bernoulli, aten.bernoulli, aten.bernoulli.p)


def create_eager_function(root: fx.GraphModule, graph: fx.Graph) -> Callable[..., Any]:
    """Modifies `graph`, whose attributes are in `root`."""
    for node in graph.nodes:
        # Tracing turns reshape into view if the recorded strides allow it, but a kernel's actual
        # strides can differ from the recorded ones.
        if node.target in (aten.view.default, aten._unsafe_view.default):
            node.target = aten.reshape.default
        elif node.target is aten.bernoulli.p and not _is_out_of_place_bernoulli(node):
            node.target = _sample_bernoulli_in_memory_order
    function: Callable[..., Any] = fx.GraphModule(root, graph).forward
    return function


def _is_out_of_place_bernoulli(node: fx.Node) -> bool:
    calls = node.meta.get("source_fn_stack", ())
    return any(function in _OUT_OF_PLACE_BERNOULLI for _, function in calls)


def _sample_bernoulli_in_memory_order(tensor: torch.Tensor, p: float, **kwargs: Any) -> Any:
    """Functionalization replaces `bernoulli_` by an operator that samples in row-major order."""
    return torch.empty_like(tensor).bernoulli_(p, **kwargs)
