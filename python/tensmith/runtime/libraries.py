"""The native libraries, each loaded on first use: running a model never loads LLVM."""

import functools
import os
import sys
from pathlib import Path

from tensmith import ffi
from tensmith.runtime import plugins


@functools.cache
def _load_library(name: str) -> ffi.Module:
    from tensmith.ffi.config import get_lib_dir

    return ffi.load_module(get_lib_dir() / name)


@functools.cache
def load_runtime() -> ffi.Module:
    module = _load_library("libtensmith_runtime.so")
    module.set_plugin_locator(plugins.find_plugin)
    module.set_op_package_loader(plugins.load_op_package)
    return module


@functools.cache
def preload_nvidia_library(name: str) -> None:
    """Loads a library from NVIDIA's Python packages, if installed, so that dlopen finds it."""
    import ctypes

    for directory in sys.path:
        for path in sorted(Path(directory).glob(f"nvidia/*/lib/lib{name}.so.*"), reverse=True):
            # LD_LIBRARY_PATH takes precedence, as it does for PyTorch.
            search_paths = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
            if not any(Path(entry, path.name).exists() for entry in search_paths):
                ctypes.CDLL(str(path))
            return


def load_compiler() -> ffi.Module:
    load_runtime()  # The compiler finds custom ops through it.
    try:
        return _load_library("libtensmith.so")
    except FileNotFoundError:
        raise OSError(
            "this is tensmith-runtime, which only runs models; to compile, uninstall it and "
            "install tensmith"
        ) from None


def load_records() -> ffi.Module:
    try:
        return _load_library("libtensmith_records.so")
    except FileNotFoundError:
        raise OSError(
            "this build has no record streams; install tensmith instead of tensmith-runtime"
        ) from None
