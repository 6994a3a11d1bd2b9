"""Kernels: traced from a Python function, then called, compiled or registered as an operator."""

import contextvars
import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import DTypeLike

from tensmith import ffi
from tensmith.compiler import compile_with_report
from tensmith.compiler.frontends.sources import Source
from tensmith.kernel._native import Handle, get_builder
from tensmith.kernel.expression import Value, get_handle
from tensmith.kernel.stages import as_array, compute, get_parameter_names
from tensmith.kernel.tensor import Tensor
from tensmith.runtime.model import Model

# Each cached model keeps a library loaded.
_MAX_CACHED_MODELS = 128

_requirements: contextvars.ContextVar[list[tuple[Handle, str]]] = contextvars.ContextVar("required")

# An element type and the handles of a shape, or None for an omitted input.
_Type = tuple[str, Sequence[Handle]] | None


class Input(NamedTuple):
    """The type of an input. A name in `shape` is a symbolic size, the same wherever it appears."""

    shape: Sequence[int | str]
    dtype: DTypeLike = "float32"


def require(condition: Value, message: str) -> None:
    """Asserts a condition on sizes: at compile time if possible, and otherwise in each call."""
    if _requirements.get(None) is None:
        raise RuntimeError("require() must be called inside the function of a kernel")
    _requirements.get().append((get_handle(condition), message))


class Kernel:
    """Created by `define`. The function's positional arguments are tensors.

    Its keyword arguments are attributes: Python values that are compile-time constants.
    """

    def __init__(
        self, function: Callable[..., Any], target: str = "native", threads: int | None = None
    ) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self.target = target
        self.threads = threads
        self._compile_cached = functools.lru_cache(_MAX_CACHED_MODELS)(self._compile_for_types)

    def __call__(self, *inputs: Any, **attributes: Any) -> Any:
        """Runs on arrays, and compiles first for new shapes, dtypes or attributes.

        Called on the tensors of another kernel, it is inlined into that kernel.
        """
        if _requirements.get(None) is not None and any(isinstance(x, Tensor) for x in inputs):
            return self.function(*inputs, **attributes)
        arrays = [x if x is None or hasattr(x, "dtype") else as_array(x) for x in inputs]
        types = tuple([None if x is None else (x.shape, x.dtype) for x in arrays])
        model = self._compile_cached(types, _Attributes(attributes) if attributes else None)
        outputs = model(*[x for x in arrays if x is not None])
        torch = sys.modules.get("torch")
        if torch is None or not any(isinstance(x, torch.Tensor) for x in arrays):
            return outputs
        if isinstance(outputs, tuple):
            return tuple(torch.from_dlpack(ffi.from_dlpack(y)) for y in outputs)
        return torch.from_dlpack(ffi.from_dlpack(outputs))

    def _compile_for_types(self, types: Sequence[Any], attributes: "_Attributes | None") -> Model:
        inputs = [None if entry is None else Input(*entry) for entry in types]
        return self.compile(*inputs, attributes=attributes.values if attributes else None)

    def compile(
        self,
        *inputs: Any,
        attributes: Mapping[str, Any] | None = None,
        target: str | None = None,
        threads: int | None = None,
    ) -> Model:
        """Compiles for inputs given as `Input`s, as shapes of float32, or as example arrays."""
        source = self.source(*inputs, attributes=attributes)
        threads = self.threads if threads is None else threads
        return compile_with_report(source, target or self.target, threads=threads).model

    def listing(
        self,
        *inputs: Any,
        attributes: Mapping[str, Any] | None = None,
        target: str | None = None,
        level: str = "loops",
    ) -> str:
        """The code at one level: "graph", "loops", "llvm", "assembly", or a GPU's "source"."""
        source = self.source(*inputs, attributes=attributes)
        report = compile_with_report(source, target or self.target, listings=[level])
        if not report.listings:
            raise ValueError(f"there is no listing {level!r} for this target")
        return report.listings[0][1]

    def source(self, *inputs: Any, attributes: Mapping[str, Any] | None = None) -> Source:
        """The kernel for these inputs, in a form that `tensmith.compile` takes as a model."""
        named_size = functools.cache(get_builder().size)

        def get_input_type(entry: Any) -> _Type:
            if entry is None:
                return None
            if not hasattr(entry, "dtype"):
                entry = Input(entry)
            if isinstance(entry.shape, str) or not isinstance(entry.shape, Sequence):
                raise TypeError(f"expected an Input, a shape or an array, not {entry.shape!r}")
            shape = [named_size(s) if isinstance(s, str) else get_handle(s) for s in entry.shape]
            dtype = entry.dtype.name if isinstance(entry.dtype, np.dtype) else entry.dtype
            return str(ffi.DType(dtype)), shape

        return Source(
            "kernel", self._trace_function(list(map(get_input_type, inputs)), attributes or {})
        )

    def _trace_function(self, types: Sequence[_Type], attributes: Mapping[str, Any]) -> Handle:
        names = get_parameter_names(self.function, len(types))
        arguments = [
            None if entry is None else Tensor(get_builder().argument(name, *entry))
            for name, entry in zip(names, types, strict=True)
        ]
        requirements: list[tuple[Handle, str]] = []
        token = _requirements.set(requirements)
        try:
            returned = self.function(*arguments, **attributes)
        finally:
            _requirements.reset(token)
        results = returned if isinstance(returned, tuple | list) else [returned]
        return get_builder().define(
            [x._handle for x in arguments if x is not None],
            [self._to_result_tensor(y)._handle for y in results],
            requirements,
        )

    def _to_result_tensor(self, value: Any) -> Tensor:
        if value is None:
            raise TypeError(f"{self!r} must return tensors, but returned None")
        return value if isinstance(value, Tensor) else compute((), lambda: value, name="the result")

    def __repr__(self) -> str:
        return f"<Kernel {getattr(self, '__name__', self.function)}>"


class _Attributes:
    """A cache key. It distinguishes 1 from 1.0 and 0.0 from -0.0, which compile differently."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values
        self._key = tuple((name, self._freeze_value(name, values[name])) for name in sorted(values))

    def _freeze_value(self, name: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(self._freeze_value(name, item) for item in value)
        if hasattr(value, "__dlpack__") and not isinstance(value, np.generic | type):
            raise TypeError(f"{name} is a tensor, so it must be passed by position")
        return type(value), repr(value) if isinstance(value, float | np.floating) else value

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Attributes) and self._key == other._key


@overload
def define(function: Callable[..., Any], /) -> Kernel: ...
@overload
def define(
    *, target: str = "native", threads: int | None = None
) -> Callable[[Callable[..., Any]], Kernel]: ...
def define(
    function: Callable[..., Any] | None = None,
    /,
    *,
    target: str = "native",
    threads: int | None = None,
) -> Any:
    """Makes a kernel of a function from tensors to a tensor, or to a tuple of them."""
    decorate = functools.partial(Kernel, target=target, threads=threads)
    return decorate if function is None else decorate(function)


def register(name: str, kernel: Kernel | Callable[..., Any]) -> None:
    """Makes the kernel the operator `name` of the models that this process compiles.

    The name is "domain::op_type" for an ONNX node, or "namespace::name" for a `torch.library` op.
    """
    namespace, _, short_name = name.partition("::")
    if not namespace or not short_name:
        raise ValueError(f"name must have the form 'namespace::name', got {name!r}")
    defined = kernel if isinstance(kernel, Kernel) else Kernel(kernel)

    def trace_node(node: str, types: Sequence[_Type], attributes: Mapping[str, Any]) -> Handle:
        try:
            return defined._trace_function(types, attributes)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{node}: {error}") from error

    code = getattr(inspect.unwrap(defined.function), "__code__", None)
    origin = f"the kernel at {code.co_filename}:{code.co_firstlineno}" if code else repr(defined)
    get_builder().add_operator(name, origin, trace_node)


def unregister(name: str) -> None:
    """Unregisters an operator. Models that are already compiled keep working."""
    get_builder().remove_operator(name)
