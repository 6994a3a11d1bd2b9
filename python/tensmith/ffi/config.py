"""The locations of the installed headers and libraries, and the flags that build against them.

Flags are argument lists; `shlex.join` formats them for a shell.
"""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent


def get_include_dir() -> Path:
    return _PACKAGE / "include"


def get_lib_dir() -> Path:
    return _PACKAGE / "lib"


def get_cmake_dir() -> Path:
    return get_lib_dir() / "cmake" / "tensmith"


def get_cflags(language: str = "c++") -> list[str]:
    """Compiler flags for "c++" or "c"."""
    standards = {"c++": "-std=c++20", "c": "-std=c11"}
    if language not in standards:
        raise ValueError(f"the language must be 'c++' or 'c', not {language!r}")
    return [standards[language], "-fPIC", "-fvisibility=hidden", f"-I{get_include_dir()}"]


def get_linker_arguments() -> list[str]:
    """Returns the linker arguments that `get_ldflags` wraps for a compiler driver."""
    return [
        f"-rpath={get_lib_dir()}",
        f"--version-script={get_lib_dir() / 'c_symbols_only.map'}",
        # Some compilers drop a library that is named before the files that need it.
        "--push-state",
        "--no-as-needed",
        str(get_lib_dir() / "libtensmith_ffi.so"),
        "--pop-state",
    ]


def get_ldflags() -> list[str]:
    """Flags that link libtensmith_ffi, and keep the result from exporting C++ symbols."""
    flags = [f"-L{get_lib_dir()}"]
    for argument in get_linker_arguments():
        # -Wl splits at commas, which a path may contain.
        flags += ["-Xlinker", argument] if "," in argument else [f"-Wl,{argument}"]
    return flags
