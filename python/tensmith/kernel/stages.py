"""The primitives that introduce index variables: compute, reduce and scan."""

import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tensmith import ffi
from tensmith.kernel._native import Handle, get_builder
from tensmith.kernel.expression import Expr, Value, get_handle
from tensmith.kernel.tensor import Tensor

Extents = int | Expr | Sequence[int | Expr]
Formula = Callable[..., Value]


def get_parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    """Returns the first `count` parameter names. Those of `*i` are i0, i1 and so on."""
    names = []
    rest = "argument"
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_POSITIONAL:
            rest = parameter.name
        elif parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            names.append(parameter.name)
    return [*names, *(f"{rest}{i}" for i in range(count))][:count]


def _get_extent_handles(extents: Extents) -> list[Handle]:
    return [get_handle(size) for size in (extents if isinstance(extents, Sequence) else [extents])]


def _create_axes(
    extents: Extents, formula: Formula, skip: int = 0
) -> tuple[list[Handle], list[Expr]]:
    sizes = _get_extent_handles(extents)
    names = get_parameter_names(formula, skip + len(sizes))[skip:]
    pairs = [get_builder().axis(name, size) for name, size in zip(names, sizes, strict=True)]
    return [axis for axis, _ in pairs], [Expr(index) for _, index in pairs]


def _get_stage_name(name: str | None, kind: str, formula: Formula) -> str:
    code = getattr(formula, "__code__", None)
    return name or f"the {kind}" + (f" at line {code.co_firstlineno}" if code else "")


def compute(
    shape: Extents, element: Formula, *, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """The tensor whose element at `i, j, ...` is `element(i, j, ...)`, converted to `dtype`."""
    axes, indices = _create_axes(shape, element)
    value = get_handle(element(*indices))
    dtype_name = None if dtype is None else str(ffi.DType(dtype))
    return Tensor(
        get_builder().compute(_get_stage_name(name, "compute", element), axes, value, dtype_name)
    )


def scan(
    shape: Extents,
    step: Formula,
    initial: "Value | Formula" = 0,
    *,
    axis: int = 0,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """A recurrence along `axis`: the element at `i, j, ...` is `step(previous, i, j, ...)`.

    `previous` is the slice before this one, a tensor without that axis. At the start it is
    `initial`, a value or a function of the other indices.
    """
    name = _get_stage_name(name, "scan", step)
    sizes = _get_extent_handles(shape)
    if not -len(sizes) <= operator.index(axis) < len(sizes):
        raise ValueError(f"{name} has no axis {axis}: its rank is {len(sizes)}")
    axis %= len(sizes)
    axes, indices = _create_axes(shape, step, skip=1)
    del sizes[axis]
    other_indices = indices[:axis] + indices[axis + 1 :]
    start = get_handle(initial(*other_indices) if callable(initial) else initial)

    def infer_dtype(value: Handle) -> str:
        return str(get_builder().describe_tensor(get_builder().compute(name, axes, value, None))[1])

    def trace_step(state_dtype: str) -> tuple[Handle, Handle]:
        previous = get_builder().argument(get_parameter_names(step, 1)[0], state_dtype, sizes)
        return get_handle(step(Tensor(previous), *indices)), previous

    # The step receives its previous result, so a first trace infers the state dtype.
    state_dtype = (
        infer_dtype(trace_step(infer_dtype(start))[0]) if dtype is None else str(ffi.DType(dtype))
    )
    value, previous = trace_step(state_dtype)
    return Tensor(get_builder().scan(name, axes, value, axis, previous, start))


def constant(array: ArrayLike, name: str = "a constant") -> Tensor:
    """A copy of `array`, embedded in the kernel like a model's weights."""
    data = as_array(array)
    data = data.astype(data.dtype.newbyteorder("="), copy=False)
    return Tensor(
        get_builder().constant(name, str(ffi.DType(data.dtype)), data.shape, data.tobytes())
    )


def as_array(value: Any) -> np.ndarray[Any, Any]:
    """Python floats have no dtype, and become float32."""
    array = np.asarray(value)
    is_python_float = array.dtype == np.float64 and not hasattr(value, "dtype")
    return array.astype(np.float32) if is_python_float else array


def reduce(op: Literal["sum", "prod", "min", "max"], extents: Extents, term: Formula) -> Expr:
    """Combines `term(k, l, ...)` over every index within `extents`, in any order."""
    axes, indices = _create_axes(extents, term)
    return Expr(get_builder().reduce(op, axes, get_handle(term(*indices))))


def sum(extents: Extents, term: Formula) -> Expr:
    """The sum of `term(k, l, ...)` over `extents`. Bools are counted."""
    return reduce("sum", extents, term)


def prod(extents: Extents, term: Formula) -> Expr:
    """The product of `term(k, l, ...)` over `extents`."""
    return reduce("prod", extents, term)


def min(extents: Extents, term: Formula) -> Expr:
    """The minimum of `term(k, l, ...)`. An empty reduction gives the dtype's maximum."""
    return reduce("min", extents, term)


def max(extents: Extents, term: Formula) -> Expr:
    """The maximum of `term(k, l, ...)`. An empty reduction gives the dtype's minimum."""
    return reduce("max", extents, term)
