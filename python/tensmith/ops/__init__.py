"""Custom ops, from libraries written in C++ or CUDA.

>>> library = tensmith.ops.load("libmy_ops.so")
>>> library.scale(x, factor=2.0)
"""

from tensmith.ops.checker import ConformanceError, check
from tensmith.runtime.custom_ops.op import Op
from tensmith.runtime.custom_ops.registry import Library, get, load, loaded, register_with_torch
from tensmith.runtime.custom_ops.schema import Parameter, set_threads

__all__ = [
    "ConformanceError",
    "Library",
    "Op",
    "Parameter",
    "check",
    "get",
    "load",
    "loaded",
    "register_with_torch",
    "set_threads",
]
