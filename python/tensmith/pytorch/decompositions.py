"""The decomposition table for `torch.compile`."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from tensmith._util.torch_private import core_aten_decompositions, pytree
from tensmith.compiler.frontends.pytorch.decompositions import Table, remove_supported_operators
from tensmith.pytorch import nodes


@functools.cache
def get_dynamo_decompositions() -> Table:
    table = remove_supported_operators(core_aten_decompositions())
    return {op: _restrict_to_compilable_calls(op, rule) for op, rule in table.items()}


def _restrict_to_compilable_calls(op: Any, rule: Callable[..., Any]) -> Callable[..., Any]:
    """A call that falls back to PyTorch is not decomposed, so it runs the eager kernel."""

    def decompose_call(*args: Any, **kwargs: Any) -> Any:
        tensors = [x for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        if nodes.is_random(op, args, kwargs) or not all(map(nodes.has_supported_type, tensors)):
            return NotImplemented
        try:
            return rule(*args, **kwargs)
        except Exception:  # Such as a branch on a data-dependent size.
            return NotImplemented

    return decompose_call
