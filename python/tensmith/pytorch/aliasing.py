"""Guards a graph that mutates its inputs against calls whose inputs alias differently.

Functionalization compiles the traced call's aliasing and storage offsets into the graph, and
Dynamo guards on neither.
"""

from collections.abc import Container, Sequence
from typing import Any

import torch
from torch import fx

from tensmith._util.torch_private import get_storage_id, has_storage, is_traceable_wrapper_subclass

_AS_STRIDED_TARGETS = (
    "as_strided",
    "as_strided_",
    torch.as_strided,
    torch.as_strided_,
    torch.ops.aten.as_strided,
    torch.ops.aten.as_strided.default,
)


def get_dynamo_input_index(placeholder: fx.Node) -> int | None:
    """AOTAutograd merges aliased inputs and flattens tensor subclasses, so its indices differ."""
    descriptor = placeholder.meta["desc"]
    while base := getattr(descriptor, "base", None) or getattr(descriptor, "base_of", None):
        descriptor = base
    return getattr(descriptor, "idx", None)


class AliasGuard:
    def __init__(
        self, module: fx.GraphModule, inputs: Sequence[Any], mutated_indices: Container[int | None]
    ) -> None:
        self._tensor_indices = [index for index, value in enumerate(inputs) if _has_storage(value)]
        self._mutated_indices = [i for i in self._tensor_indices if i in mutated_indices]
        self._traced_aliases = self._find_aliases(inputs)
        self._uses_as_strided = any(n.target in _AS_STRIDED_TARGETS for n in module.graph.nodes)

    def accepts_inputs(self, inputs: Sequence[Any]) -> bool:
        for index in self._mutated_indices:
            storage = inputs[index].untyped_storage()
            # A functionalized update copies only the input's own elements, and as_strided can
            # address the rest of its storage.
            if self._uses_as_strided and inputs[index].nbytes != storage.nbytes():
                return False
            # Memory that is shared with NumPy is not resizable, and can have several storages.
            if not storage.resizable() and any(
                _shares_memory(storage, inputs[other].untyped_storage())
                for other in self._tensor_indices
            ):
                return False
        return self._find_aliases(inputs) == self._traced_aliases

    def _find_aliases(self, inputs: Sequence[Any]) -> list[tuple[int, int, int, int]]:
        """Returns the indices and offsets of inputs that share storage with a mutated input."""
        mutated = {get_storage_id(inputs[index]): index for index in self._mutated_indices}
        return [
            (index, inputs[index].storage_offset(), other, inputs[other].storage_offset())
            for index in self._tensor_indices
            if (other := mutated.get(get_storage_id(inputs[index]), index)) != index
        ]


def _shares_memory(storage: torch.UntypedStorage, other: torch.UntypedStorage) -> bool:
    distance = other.data_ptr() - storage.data_ptr()
    return other is not storage and bool(-other.nbytes() < distance < storage.nbytes())


def _has_storage(value: Any) -> bool:
    is_plain_tensor = isinstance(value, torch.Tensor) and not is_traceable_wrapper_subclass(value)
    return is_plain_tensor and has_storage(value)
