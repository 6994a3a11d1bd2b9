"""Loads and runs compiled models."""

import functools
import operator
import os
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, SupportsIndex

from tensmith.ffi._core import ArrayFunction
from tensmith.runtime import libraries
from tensmith.runtime.device_names import get_target_device, parse_device_name
from tensmith.runtime.session import Session
from tensmith.runtime.typed_function import (
    TensorSpec,
    TypedFunction,
    check_name_mapping,
    get_numpy_dtype,
    is_sub_byte,
)

_MAX_THREADS = 1024
_NVIDIA_LIBRARIES = {"cublas": "cublasLt", "cudnn": "cudnn"}


class KernelTime(NamedTuple):
    """One kernel launch of a profiled call."""

    kernel: str
    nodes: str  # `source_nodes`, joined for display.
    argument_shapes: str
    operations: int
    seconds: float
    start: float  # In seconds, from the start of the call.
    weight_bytes: int  # Bytes of weights read, each counted once.
    data_bytes: int  # Bytes of all other data read and written.
    source_nodes: tuple[str, ...]  # The model's nodes that it computes.
    peak_speedup: float  # The factor by which its algorithm can exceed the peak FMA throughput.


def _parse_specs(described: list[Any]) -> tuple[TensorSpec, ...]:
    return tuple(
        TensorSpec(name, get_numpy_dtype(dtype), tuple(shape)) for name, dtype, shape in described
    )


class Model(TypedFunction):
    """Created by `tensmith.compile` and `tensmith.load`. Thread-safe.

    `model(x)` takes inputs by position or by keyword. One output is returned as an array, and
    several as a tuple.
    """

    def __init__(
        self,
        library: str,
        parts: Mapping[str, Any],
        threads: int | None = None,
        device: str | None = None,
    ) -> None:
        self._load_options = threads, device
        specs = (_parse_specs(parts[key]) for key in ("inputs", "outputs", "optional_inputs"))
        super().__init__(parts["run"], *specs)
        # Maps each state input to the output that updates it.
        self.state = {self.inputs[i].name: self.outputs[o].name for i, o in parts["states"]}
        self._new_session = parts["new_session"]
        self._zero_offset_inputs = [
            self.inputs[i].name for i in parts.get("zero_offset_inputs", ())
        ]
        self.name: str = parts["name"]
        self.target: str = parts["target"]
        self.c_header: str = parts["c_header"]
        self.has_independent_rows: bool = parts.get("has_independent_rows", False)
        self.threads: int = parts["threads"]
        self.function: Callable[..., Any] = parts["run"]  # The underlying packed function.
        self._run_into: Callable[..., None] = parts["run_into"]
        self._profile = ArrayFunction(
            parts["profile"], [spec.name for spec in self._parameters], len(self.optional_inputs)
        )
        # An open descriptor allows saving after the file has been removed or replaced.
        self._library = os.open(library, os.O_RDONLY)
        weakref.finalize(self, os.close, self._library)

    def session(self, state: Mapping[str, Any] | None = None) -> Session:
        """Creates a session, which carries state between calls, starting from `state`."""
        parts = self._new_session()
        return Session(self, self.state, self._zero_offset_inputs, parts, state or {})

    def profile(self, inputs: Mapping[str, Any]) -> list[KernelTime]:
        """Runs once, and returns the time of each kernel launch, in order."""
        rows = self._profile(**check_name_mapping(inputs, "inputs"))
        return [KernelTime._make((*row, tuple(nodes), speedup)) for *row, nodes, speedup in rows]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a shared library if `path` ends in .so, and a tar package otherwise."""
        from tensmith.runtime import package

        signature: dict[str, Any] = {"name": self.name, "target": self.target}
        for key, specs in (("inputs", self.inputs), ("outputs", self.outputs)):
            signature[key] = [{**spec._asdict(), "dtype": spec.dtype.name} for spec in specs]
        package.write_package(path, self._library, signature, self.c_header.encode())

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle contains the entire library, so unpickling needs no file."""
        with open(f"/proc/self/fd/{self._library}", "rb") as library:
            return load_from_bytes, (library.read(), *self._load_options)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, specs)) for specs in (self.inputs, self.outputs))
        return f"<tensmith.Model ({inputs}) -> ({outputs})>"


class _ModelWithPythonCall(Model):
    """For models that need Python code in each call, which `Model` avoids."""

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if self.state and len(arguments) + len(keywords) == len(self.inputs) - len(self.state):
            raise TypeError(
                f"the model has the state {list(self.state)}: call model.session() instead, "
                "or pass the state as inputs"
            )
        self._check_storage_offsets(self._zero_offset_inputs, arguments, keywords)
        outputs = super().__call__(*arguments, **keywords)
        return self._view_as_output_dtypes(outputs) if self._has_sub_byte_outputs else outputs

    @functools.cached_property
    def _has_sub_byte_outputs(self) -> bool:
        return any(is_sub_byte(spec.dtype) for spec in self.outputs)


def check_thread_count(threads: int | None) -> int:
    """Returns the count for the native libraries, where 0 means the default."""
    if threads is None:
        return 0
    if not isinstance(threads, SupportsIndex):
        raise TypeError(f"the number of threads must be an integer, not {threads!r}")
    if not 1 <= threads <= _MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {_MAX_THREADS}, not {threads}")
    return operator.index(threads)


def load_library(
    path: str, threads: int | None, device: str | None = None, verify: bool = True, action: str = ""
) -> Model:
    """If `path` is a temporary file, `action` completes "cannot ..." in a load error."""
    kind, index = None, 0
    if device is not None:
        kind, index = parse_device_name(device)
    parts = libraries.load_runtime().load_model(
        os.fsencode(path), check_thread_count(threads), index, verify, os.fsencode(action)
    )
    if kind is not None and kind != (model_device := get_target_device(parts["target"])):
        raise ValueError(f"cannot run on {device}: the model was compiled for {model_device}")
    for backend, library in _NVIDIA_LIBRARIES.items():
        if backend in parts["backends"]:
            libraries.preload_nvidia_library(library)
    needs_views = any(is_sub_byte(dtype) for _, dtype, _ in parts["outputs"])
    needs_python = needs_views or parts["states"] or parts["zero_offset_inputs"]
    return (_ModelWithPythonCall if needs_python else Model)(path, parts, threads, device)


def load_from_bytes(code: bytes, threads: int | None, device: str | None) -> Model:
    import tempfile

    with tempfile.NamedTemporaryFile(prefix="tensmith-", suffix=".so") as file:
        file.write(code)
        file.flush()
        return load_library(file.name, threads, device, action="load the pickled model")


def load(
    path: str | os.PathLike[str],
    threads: int | None = None,
    device: str | None = None,
    *,
    verify: bool = True,
) -> Model:
    """Loads a library or a package. It is native code: load only models that you trust.

    By default the model uses one thread per available core. `device`, such as "cuda:1", selects a
    device of the model's target kind. A corrupt file raises OSError, unless `verify` is false,
    which skips the checksums.
    """
    with open(path, "rb") as file:
        is_library = file.read(4) == b"\x7fELF"
    if is_library:
        return load_library(os.fspath(path), threads, device, verify)

    from tensmith.runtime import package

    with package.extract_library(path) as library:
        return load_library(library, threads, device, verify, action=f"load {os.fspath(path)}")
