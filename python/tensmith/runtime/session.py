"""A model with state, carried from each call to the next."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from tensmith.runtime.typed_function import TensorSpec, TypedFunction, check_name_mapping


class Session(TypedFunction):
    """Created by `Model.session`. It is called like the model, without state inputs or outputs."""

    def __init__(
        self,
        model: TypedFunction,
        bindings: Mapping[str, str],
        zero_offset_inputs: list[str],
        parts: Mapping[str, Any],
        state: Mapping[str, Any],
    ) -> None:
        inputs = tuple(spec for spec in model.inputs if spec.name not in bindings)
        outputs = tuple(spec for spec in model.outputs if spec.name not in bindings.values())
        super().__init__(parts["run"], inputs, outputs)
        self._parts = parts
        self._zero_offset_inputs = zero_offset_inputs
        self._specs: list[TensorSpec] = [s for s in model.inputs if s.name in bindings]
        indices = {name: index for index, name in enumerate(bindings)}
        for name, value in check_name_mapping(state, "state").items():
            if name not in indices:
                raise ValueError(f"the model has no state {name!r}, only {list(indices)}")
            parts["set_state"](indices[name], self._specs[indices[name]].convert_value(value))

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        self._check_storage_offsets(self._zero_offset_inputs, arguments, keywords)
        return self._view_as_output_dtypes(super().__call__(*arguments, **keywords))

    @property
    def state(self) -> dict[str, NDArray[Any]]:
        """A copy of the state, by input name. `Model.session` can resume from it."""
        return {
            spec.name: self._parts["state"](index).numpy().view(spec.dtype)
            for index, spec in enumerate(self._specs)
        }

    def reset(self) -> None:
        """Returns to the initial state: a PyTorch buffer's exported value, and otherwise zeros."""
        self._parts["reset"]()

    def truncate(self, rows: int) -> None:
        """Keeps the first `rows` rows of each state: for a KV cache, that many tokens."""
        self._parts["truncate"](rows)
