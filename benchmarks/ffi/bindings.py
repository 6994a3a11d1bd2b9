"""Builds the same five functions with each binding."""

import ctypes
import hashlib
import importlib.metadata
import importlib.util
import os
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

import tvm_ffi
from tensmith import ffi
from tvm_ffi import libinfo

SOURCE_DIRECTORY = Path(__file__).resolve().parent
BUILD_DIRECTORY = SOURCE_DIRECTORY.parent.parent / "build" / "ffi-benchmark"
CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)


def build_library(source: str, package: str, *flags: str) -> Path:
    cache_key = (
        f"{(SOURCE_DIRECTORY / source).read_text()}{importlib.metadata.version(package)}{flags}"
    )
    library = (
        BUILD_DIRECTORY
        / f"{Path(source).stem}-{hashlib.sha256(cache_key.encode()).hexdigest()[:12]}.so"
    )
    if not library.exists():
        BUILD_DIRECTORY.mkdir(parents=True, exist_ok=True)
        compiler = ["cc"] if source.endswith(".c") else [os.environ.get("CXX", "c++"), "-std=c++20"]
        temporary_path = library.with_suffix(".partial")
        common_flags = ["-O2", "-DNDEBUG", "-fPIC", "-shared", "-o", str(temporary_path)]
        subprocess.run(
            [*compiler, *common_flags, str(SOURCE_DIRECTORY / source), *flags], check=True
        )
        temporary_path.replace(library)
    return library


def load_tensmith_binding(brief: bool) -> Any:
    source = (SOURCE_DIRECTORY / "with_tensmith.cpp").read_text()
    return ffi.load_inline(
        source, cflags=[f"-DBRIEF={str(brief).lower()}"], cache_dir=BUILD_DIRECTORY
    )


def load_tvm_ffi_binding() -> Any:
    includes = [f"-I{path}" for path in libinfo.include_paths()]
    library = build_library(
        "with_tvm_ffi.cpp", "apache-tvm-ffi", *includes, libinfo.find_libtvm_ffi()
    )
    return tvm_ffi.load_module(str(library))


def load_nanobind_binding() -> Any:
    root = Path(importlib.import_module("nanobind").include_dir()).parent
    includes = [root / "include", root / "ext/robin_map/include", sysconfig.get_path("include")]
    library = build_library(
        "with_nanobind.cpp",
        "nanobind",
        str(root / "src/nb_combined.cpp"),
        # The flags of a release build with nanobind's CMake support.
        *["-O3", "-fvisibility=hidden", "-fno-strict-aliasing", "-fno-stack-protector"],
        "-DNB_COMPACT_ASSERTIONS",
        *[f"-I{path}" for path in includes],
    )
    spec = importlib.util.spec_from_file_location("with_nanobind", library)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def load_ctypes_binding() -> Any:
    library = ctypes.CDLL(str(build_library("with_ctypes.c", "numpy")))
    int64 = ctypes.c_int64
    library.do_nothing.restype = None
    library.add_ints.argtypes = [int64] * 3
    library.sum_ranks.argtypes = [ctypes.c_void_p] * 3
    library.get_length.argtypes = [ctypes.c_char_p]
    library.invoke_callback.argtypes = [CALLBACK, int64]
    for function in (
        library.add_ints,
        library.sum_ranks,
        library.get_length,
        library.invoke_callback,
    ):
        function.restype = int64
    return library
