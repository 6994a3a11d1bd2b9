"""Calls C++ and CUDA from Python, and Python from C++, through packed functions.

>>> tensmith.ffi.load_module("kernels.so").add(1, 2)
3
"""

from tensmith.ffi._core import (
    Device,
    DType,
    Function,
    Module,
    Object,
    Shape,
    Tensor,
    from_dlpack,
    get_function,
    registered_names,
    unregister,
)
from tensmith.ffi.inline import load_inline
from tensmith.ffi.loading import load_module
from tensmith.ffi.registry import register

__all__ = [
    "DType",
    "Device",
    "Function",
    "Module",
    "Object",
    "Shape",
    "Tensor",
    "from_dlpack",
    "get_function",
    "load_inline",
    "load_module",
    "register",
    "registered_names",
    "unregister",
]
