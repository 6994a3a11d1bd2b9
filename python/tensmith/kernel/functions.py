"""Scalar functions, with NumPy's names and semantics."""

from collections.abc import Callable

from tensmith.kernel._native import get_builder
from tensmith.kernel.expression import Expr, Value, call_intrinsic, get_handle


def where(condition: Value, if_true: Value, if_false: Value) -> Expr:
    """Selects a value. A read in the unselected branch may be out of range."""
    return Expr(get_builder().where(*map(get_handle, (condition, if_true, if_false))))


def minimum(a: Value, b: Value) -> Expr:
    """The minimum, or NaN if either operand is NaN."""
    return call_intrinsic("minimum", a, b)


def maximum(a: Value, b: Value) -> Expr:
    """The maximum, or NaN if either operand is NaN."""
    return call_intrinsic("maximum", a, b)


def _make_unary_function(name: str) -> Callable[[Value], Expr]:
    def apply_intrinsic(x: Value) -> Expr:
        return call_intrinsic(name, x)

    apply_intrinsic.__name__ = apply_intrinsic.__qualname__ = name
    return apply_intrinsic


acos = _make_unary_function("acos")
asin = _make_unary_function("asin")
atan = _make_unary_function("atan")
ceil = _make_unary_function("ceil")
cos = _make_unary_function("cos")
cosh = _make_unary_function("cosh")
erf = _make_unary_function("erf")
exp = _make_unary_function("exp")
expm1 = _make_unary_function("expm1")
floor = _make_unary_function("floor")
gelu = _make_unary_function("gelu")
isnan = _make_unary_function("isnan")
log = _make_unary_function("log")
log1p = _make_unary_function("log1p")
rint = _make_unary_function("rint")
sigmoid = _make_unary_function("sigmoid")
sign = _make_unary_function("sign")
sin = _make_unary_function("sin")
sinh = _make_unary_function("sinh")
softplus = _make_unary_function("softplus")
sqrt = _make_unary_function("sqrt")
tan = _make_unary_function("tan")
tanh = _make_unary_function("tanh")
