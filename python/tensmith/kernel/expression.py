"""Scalar expressions inside a kernel, and their Python operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tensmith import ffi
from tensmith.kernel._native import Handle, get_builder

Value: TypeAlias = "Operand | float | np.generic"
Size: TypeAlias = "int | Expr"
_Operator: TypeAlias = "Callable[[Operand, Value], Expr]"


def get_handle(value: Value) -> Handle:
    """A Python number is passed to the native builder unchanged."""
    if isinstance(value, Operand):
        return value._to_expression_handle()
    number = value.item() if isinstance(value, np.generic) else value
    if isinstance(number, bool | int | float):
        return number
    hint = "; make it a tensor with constant()" if isinstance(value, np.ndarray) else ""
    raise TypeError(f"expected a number or an expression, not {type(value).__name__}{hint}")


def call_intrinsic(name: str, *operands: Value) -> Expr:
    return Expr(get_builder().call(name, [get_handle(operand) for operand in operands]))


def _make_operators(name: str) -> tuple[_Operator, _Operator]:
    """Returns a binary operator and its reflected form."""
    return (
        lambda self, other: call_intrinsic(name, self, other),
        lambda self, other: call_intrinsic(name, other, self),
    )


class Operand:
    """An arithmetic operand: an expression, or a tensor of rank 0."""

    # Makes NumPy scalars defer to the reflected operators.
    __array_ufunc__ = None

    def _to_expression_handle(self) -> Handle:
        raise NotImplementedError

    __add__, __radd__ = _make_operators("add")
    __sub__, __rsub__ = _make_operators("subtract")
    __mul__, __rmul__ = _make_operators("multiply")
    __truediv__, __rtruediv__ = _make_operators("divide")
    __floordiv__, __rfloordiv__ = _make_operators("floor_divide")
    __mod__, __rmod__ = _make_operators("remainder")
    __pow__, __rpow__ = _make_operators("power")
    __and__, __rand__ = _make_operators("and")
    __or__, __ror__ = _make_operators("or")
    __xor__, __rxor__ = _make_operators("xor")
    __lshift__, __rlshift__ = _make_operators("left_shift")
    __rshift__, __rrshift__ = _make_operators("right_shift")
    __lt__, __gt__ = _make_operators("less")
    __le__, __ge__ = _make_operators("less_equal")

    def __eq__(self, other: Value) -> Expr:  # type: ignore[override]
        return call_intrinsic("equal", self, other)

    def __ne__(self, other: Value) -> Expr:  # type: ignore[override]
        return ~call_intrinsic("equal", self, other)

    def __neg__(self) -> Expr:
        return call_intrinsic("negative", self)

    def __abs__(self) -> Expr:
        return call_intrinsic("abs", self)

    def __invert__(self) -> Expr:
        return call_intrinsic("invert", self)

    def __bool__(self) -> bool:
        # An index or a size may be constant for some inputs, but a kernel must not depend on that.
        _, _, value = get_builder().describe(self._to_expression_handle())
        if not isinstance(value, bool):
            raise TypeError(
                "this value is not known until the kernel runs: use where() in place of `if`, "
                "& | ~ in place of `and`, `or` and `not`, maximum() and minimum() in place of "
                "`max` and `min`, and require() in place of `assert`"
            )
        return value

    def astype(self, dtype: DTypeLike) -> Expr:
        """Casts to `dtype`. Floats are truncated to integers."""
        return Expr(get_builder().cast(self._to_expression_handle(), str(ffi.DType(dtype))))


class Expr(Operand):
    """An index, a symbolic size, an element of a tensor, or anything computed from those."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    def _to_expression_handle(self) -> Handle:
        return self._handle

    @property
    def dtype(self) -> ffi.DType:
        return ffi.DType(get_builder().describe(self._handle)[0])

    def __repr__(self) -> str:
        dtype, formula, _ = get_builder().describe(self._handle)
        return str(formula) or f"<{dtype} expression>"


def as_size(handle: Handle) -> Size:
    """A static size becomes an int."""
    _, _, value = get_builder().describe(handle)
    return Expr(handle) if value is None else int(value)
