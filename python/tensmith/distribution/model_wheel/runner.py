"""A model compiled by tensmith. It is native code, and needs only NumPy.

>>> model = load()
>>> model(x)
>>> model.run({"x": x})
"""

import ctypes
import json
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

LIBRARY = Path(__file__).resolve().with_name("mod.so")

_MESSAGE_BYTES = 1024
_Sizes = ctypes.POINTER(ctypes.c_int64)


class TensorSpec(NamedTuple):
    """An input or an output. A dynamic dimension is its name, or the formula for it."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]


# These two mirror the structures of mod.h.
class _Input(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("bytes", ctypes.c_size_t), ("shape", _Sizes))


class _Output(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("capacity", ctypes.c_size_t),
        ("shape", _Sizes),
        ("bytes", ctypes.c_size_t),
    )


def _parse_spec(name: str, dtype: str, shape: list[int | str]) -> TensorSpec:
    if dtype != "bool" and not hasattr(np, dtype):
        import ml_dtypes

        return TensorSpec(name, np.dtype(getattr(ml_dtypes, dtype)), tuple(shape))
    return TensorSpec(name, np.dtype(dtype), tuple(shape))


def _convert_input(spec: TensorSpec, value: Any) -> NDArray[Any]:
    array = np.asarray(value)
    # Python numbers have no dtype, so they take the input's.
    kinds = "biuf" if "float" in spec.dtype.name else "b" if spec.dtype.kind == "b" else "biu"
    if not hasattr(value, "dtype") and (array.dtype.kind in kinds or not array.size):
        array = np.array(value, spec.dtype)
    if array.dtype.name != spec.dtype.name:
        raise TypeError(f"the input {spec.name!r} must be {spec.dtype}, not {array.dtype}")
    if array.ndim != len(spec.shape):
        raise ValueError(f"the input {spec.name!r} must be {list(spec.shape)}, not {array.shape}")
    return np.require(array, spec.dtype, ["C", "A"])


class Model:
    """Thread-safe. One output is returned as an array, and several as a tuple."""

    def __init__(self, threads: int | None = None) -> None:
        if threads is not None and not 1 <= threads <= 1024:
            raise ValueError(f"the number of threads must be from 1 to 1024, not {threads}")
        signature = json.loads(LIBRARY.with_suffix(".json").read_bytes())
        self.name: str = signature["name"]
        self.target: str = signature["target"]
        self.inputs = tuple(_parse_spec(**spec) for spec in signature["inputs"])
        self.outputs = tuple(_parse_spec(**spec) for spec in signature["outputs"])

        library = ctypes.CDLL(str(LIBRARY))
        start, self._run, close = (
            library[f"{signature['prefix']}_{verb}"] for verb in ("open", "run", "close")
        )
        start.restype, start.argtypes = ctypes.c_void_p, (ctypes.c_int, ctypes.c_char_p)
        self._free = ctypes.CDLL(None).free
        message = ctypes.create_string_buffer(_MESSAGE_BYTES)
        self._session = ctypes.c_void_p(start(threads or 0, message))
        if not self._session:
            raise OSError(f"cannot load {LIBRARY}: {message.value.decode(errors='replace')}")
        weakref.finalize(self, close, self._session).atexit = False

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        by_position = dict(zip((spec.name for spec in self.inputs), arguments, strict=False))
        if len(arguments) > len(self.inputs) or by_position.keys() & keywords:
            raise TypeError(f"pass each input exactly once: {[spec.name for spec in self.inputs]}")
        outputs = self.run({**by_position, **keywords})
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run(self, inputs: Mapping[str, Any]) -> list[NDArray[Any]]:
        """Runs on inputs by name, and returns the outputs in the model's order."""
        names = [spec.name for spec in self.inputs]
        if set(inputs) != set(names):
            raise TypeError(f"the model's inputs are {names}, not {list(inputs)}")
        arrays = [_convert_input(spec, inputs[spec.name]) for spec in self.inputs]
        native_inputs = (_Input * len(arrays))(
            *(_Input(x.ctypes.data, x.nbytes, (ctypes.c_int64 * x.ndim)(*x.shape)) for x in arrays)
        )
        shapes = [(ctypes.c_int64 * len(spec.shape))() for spec in self.outputs]
        native_outputs = (_Output * len(shapes))(*(_Output(None, 0, shape, 0) for shape in shapes))
        message = ctypes.create_string_buffer(_MESSAGE_BYTES)
        if self._run(self._session, native_inputs, native_outputs, message) != 0:
            raise ValueError(message.value.decode(errors="replace"))
        return [
            np.ndarray(tuple(shape), spec.dtype, self._adopt_buffer(output))
            for spec, shape, output in zip(self.outputs, shapes, native_outputs, strict=True)
        ]

    def _adopt_buffer(self, output: _Output) -> Any:
        buffer = (ctypes.c_char * output.bytes).from_address(output.data)
        weakref.finalize(buffer, self._free, ctypes.c_void_p(output.data)).atexit = False
        return buffer


def load(threads: int | None = None) -> Model:
    """By default the model uses one thread per available core."""
    return Model(threads)
