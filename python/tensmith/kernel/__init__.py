"""A language for tensor kernels: each element is an expression of its indices.

>>> from tensmith import kernel as tk
>>> @tk.define
... def matmul(a, b):
...     (n, k), (_, m) = a.shape, b.shape
...     return tk.compute((n, m), lambda i, j: tk.sum(k, lambda r: a[i, r] * b[r, j]))
>>> matmul(x, y)

Python only describes a kernel. The native compiler checks each piece as it is made, and lowers it.
"""

from tensmith.kernel.definition import Input, Kernel, define, register, require, unregister
from tensmith.kernel.expression import Expr
from tensmith.kernel.functions import (
    acos,
    asin,
    atan,
    ceil,
    cos,
    cosh,
    erf,
    exp,
    expm1,
    floor,
    gelu,
    isnan,
    log,
    log1p,
    maximum,
    minimum,
    rint,
    sigmoid,
    sign,
    sin,
    sinh,
    softplus,
    sqrt,
    tan,
    tanh,
    where,
)
from tensmith.kernel.stages import compute, constant, max, min, prod, reduce, scan, sum
from tensmith.kernel.tensor import Schedule, Tensor

__all__ = [
    "Expr",
    "Input",
    "Kernel",
    "Schedule",
    "Tensor",
    "acos",
    "asin",
    "atan",
    "ceil",
    "compute",
    "constant",
    "cos",
    "cosh",
    "define",
    "erf",
    "exp",
    "expm1",
    "floor",
    "gelu",
    "isnan",
    "log",
    "log1p",
    "max",
    "maximum",
    "min",
    "minimum",
    "prod",
    "reduce",
    "register",
    "require",
    "rint",
    "scan",
    "sigmoid",
    "sign",
    "sin",
    "sinh",
    "softplus",
    "sqrt",
    "sum",
    "tan",
    "tanh",
    "unregister",
    "where",
]
