"""The calling convention that models and sessions share."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensmith.ffi._core import ArrayFunction, DType


class TensorSpec(NamedTuple):
    """An input or an output. A dynamic dimension is its name, or the formula for it."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}[{', '.join(map(str, self.shape))}]"

    def convert_value(self, value: Any) -> NDArray[Any]:
        """Converts to the runtime's representation. Python numbers take this spec's dtype."""
        array = np.asarray(value)
        kinds = "biuf" if "float" in self.dtype.name else "b" if self.dtype.kind == "b" else "biu"
        fits = array.dtype.kind in kinds or not array.size
        if fits and not isinstance(value, np.ndarray | np.generic):
            array = np.array(value, dtype=self.dtype)
        array = np.array(array, dtype=array.dtype.newbyteorder("="), order="C")
        return (
            array.view(np.uint8) if array.dtype == self.dtype and is_sub_byte(self.dtype) else array
        )


def get_numpy_dtype(name: str) -> np.dtype[Any]:
    if hasattr(np, name) or name == "bool":
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise ModuleNotFoundError(
            f"the model takes or returns {name}, for which NumPy needs the ml_dtypes package"
        ) from None
    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


def is_builtin_dtype(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__module__ == "numpy"


def to_builtin_dtype(array: NDArray[Any]) -> NDArray[Any]:
    """Upcasts the dtypes of ml_dtypes, which the output file formats cannot represent."""
    if is_builtin_dtype(array.dtype):
        return array
    return array.astype(np.float32 if "float" in array.dtype.name else np.int8)


def is_sub_byte(dtype: Any) -> bool:
    """The runtime takes and returns such elements in uint8 tensors."""
    return DType(dtype).bits < 8


def check_name_mapping(mapping: Mapping[str, Any], parameter_name: str) -> Mapping[str, Any]:
    # An isinstance check against an ABC costs as much as running a small model.
    if type(mapping) is not dict and not isinstance(mapping, Mapping):
        raise TypeError(
            f"the {parameter_name} must be a dict by input name, not {type(mapping).__name__}"
        )
    return mapping


class TypedFunction(ArrayFunction):
    """A packed function of tensors whose names and types are known."""

    def __init__(
        self,
        function: Any,
        inputs: tuple[TensorSpec, ...],
        outputs: tuple[TensorSpec, ...],
        optional_inputs: tuple[TensorSpec, ...] = (),
    ) -> None:
        self._parameters = inputs + optional_inputs
        super().__init__(function, [spec.name for spec in self._parameters], len(optional_inputs))
        self.inputs, self.outputs, self.optional_inputs = inputs, outputs, optional_inputs

    def run(self, inputs: Mapping[str, Any]) -> list[NDArray[Any]]:
        """Runs on inputs by name, and returns the outputs in the model's order."""
        outputs = self(**check_name_mapping(inputs, "inputs"))
        return list(outputs) if type(outputs) is tuple else [outputs]

    def _as_tensor(self, index: int, value: Any) -> Any:
        return self._parameters[index].convert_value(value)

    def _check_storage_offsets(
        self, names: Iterable[str], arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> None:
        """DLPack adds a PyTorch tensor's offset to its address, so the runtime cannot see it."""
        for name in names:
            values = dict(zip((spec.name for spec in self.inputs), arguments, strict=False))
            if offset := getattr(values.get(name, keywords.get(name)), "storage_offset", int)():
                raise ValueError(
                    f"input {name!r} must have a storage offset of 0, got {offset}, because the "
                    "model reads its storage with as_strided; pass a clone"
                )

    def _view_as_output_dtypes(self, outputs: Any) -> Any:
        if type(outputs) is not tuple:
            return outputs.view(self.outputs[0].dtype)
        return tuple(y.view(spec.dtype) for y, spec in zip(outputs, self.outputs, strict=True))
