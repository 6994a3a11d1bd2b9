"""Selects the decompositions that reduce a graph to the operators that have converters."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch

from tensmith._util.torch_private import get_decompositions
from tensmith.runtime import libraries

Table = dict[Any, Callable[..., Any]]

# PyTorch has decompositions for these, but its core ATen table omits them.
_ALSO_DECOMPOSED = """
    _addmm_activation _batch_norm_no_update _native_batch_norm_legit
    _native_batch_norm_legit_functional addmv as_strided_copy col2im
    cudnn_batch_norm dist narrow_copy native_batch_norm new_empty_strided tril_indices
    triu_indices unbind_copy
"""


def remove_supported_operators(table: Mapping[Any, Callable[..., Any]]) -> Table:
    extra = get_decompositions([getattr(torch.ops.aten, name) for name in _ALSO_DECOMPOSED.split()])
    supported = set(libraries.load_compiler().aten_operators())
    return {op: rule for op, rule in {**extra, **table}.items() if str(op) not in supported}


@functools.cache
def get_export_decompositions() -> Table:
    return remove_supported_operators(torch.export.default_decompositions().materialize())
