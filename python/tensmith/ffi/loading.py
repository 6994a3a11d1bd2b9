"""Loads shared libraries."""

import os

from tensmith.ffi._core import Module, load_library


def load_module(path: str | os.PathLike[str]) -> Module:
    """Loads a library built for tensmith or for apache-tvm-ffi. Its exports become attributes.

    Raises OSError if the file is missing, corrupt, or not such a library.
    """
    try:
        return load_library(path)
    except ImportError as error:
        if not _load_tvm_runtime():
            raise ImportError(f"{error}; try `pip install apache-tvm-ffi`") from None
    return load_library(path)


def _load_tvm_runtime() -> bool:
    """Loads apache-tvm-ffi's library alone: importing its package would import PyTorch too."""
    import ctypes
    import importlib.util

    package = importlib.util.find_spec("tvm_ffi")
    if package is None or package.origin is None:
        return False
    library = os.path.join(os.path.dirname(package.origin), "lib", "libtvm_ffi.so")
    ctypes.CDLL(library, mode=ctypes.RTLD_GLOBAL)
    return True
