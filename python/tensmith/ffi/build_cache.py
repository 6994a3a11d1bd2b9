"""Builds libraries from source text, with a cache that is shared between processes."""

import fcntl
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tensmith.ffi import config


class _Language(NamedTuple):
    variable: str
    compiler: str
    suffix: str


_LANGUAGES = {
    "c++": _Language("CXX", "c++", ".cpp"),
    "c": _Language("CC", "cc", ".c"),
    "cuda": _Language("CUDACXX", "nvcc", ".cu"),
}


def build_cached_library(
    source: str,
    language: str,
    cflags: Sequence[str],
    ldflags: Sequence[str],
    cache_dir: str | os.PathLike[str] | None,
) -> Path:
    """The path of an up-to-date library built from `source`."""
    if not isinstance(source, str):
        raise TypeError(f"the source must be a str, not {type(source).__name__}")
    if language not in _LANGUAGES:
        raise ValueError(f"the language must be one of {list(_LANGUAGES)}, not {language!r}")
    if isinstance(cflags, str) or isinstance(ldflags, str):
        raise TypeError("cflags and ldflags must be lists of arguments, not strings")

    compiler = _find_compiler(_LANGUAGES[language])
    compile_args = [*compiler, *_get_default_cflags(language), *map(os.fspath, cflags)]
    link_args = [*_get_default_ldflags(language), *map(os.fspath, ldflags)]
    # Flags may contain paths that are relative to the working directory.
    base = os.getcwd() if cflags or ldflags else None
    cache_key = json.dumps([source, compile_args, link_args, base, _get_file_stamp(compiler[0])])
    directory = _get_cache_root(cache_dir) / hashlib.sha256(cache_key.encode()).hexdigest()[:32]
    directory.mkdir(parents=True, exist_ok=True)

    # The kernel releases the lock if its holder is killed.
    with open(directory / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _is_up_to_date(directory):
            source_file = directory / f"source{_LANGUAGES[language].suffix}"
            source_file.write_text(source + "\n", encoding="utf-8")
            _build_library(directory, [*compile_args, str(source_file), *link_args])
    return directory / "module.so"


def _get_cache_root(cache_dir: str | os.PathLike[str] | None) -> Path:
    root = cache_dir or os.environ.get("TENSMITH_CACHE_DIR")
    if not root:
        root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tensmith")
    return Path(root, "inline").absolute()


def _find_compiler(language: _Language) -> list[str]:
    name, *arguments = shlex.split(os.environ.get(language.variable, "")) or [language.compiler]
    path = shutil.which(name)
    if path is None:
        raise FileNotFoundError(
            f"cannot find the compiler {name!r}; install it, or set ${language.variable}"
        )
    return [path, *arguments]


def _get_default_cflags(language: str) -> list[str]:
    if language == "cuda":
        flags = [f"-Xcompiler={flag}" if flag[1] == "f" else flag for flag in config.get_cflags()]
    else:
        flags = config.get_cflags(language)
    return [*flags, "-O2", "-shared", "-include", "tensmith/ffi.h"]


def _get_default_ldflags(language: str) -> list[str]:
    if language == "cuda":
        return [f"-Xlinker={argument}" for argument in config.get_linker_arguments()]
    return config.get_ldflags()


def _get_file_stamp(path: str | Path) -> list[int]:
    status = os.stat(path)
    return [status.st_size, status.st_mtime_ns]


def _is_up_to_date(directory: Path) -> bool:
    try:
        stamps = json.loads((directory / "stamps.json").read_text())
        return all(_get_file_stamp(path) == stamp for path, stamp in stamps.items())
    except (OSError, ValueError):
        return False


def _build_library(directory: Path, command: list[str]) -> None:
    library, partial = directory / "module.so", directory / "partial.so"
    rule = directory / "headers.d"
    (directory / "stamps.json").unlink(missing_ok=True)
    process = subprocess.run(
        [*command, "-MMD", "-MT", "module", "-MF", str(rule), "-o", str(partial)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    if process.returncode != 0:
        raise ValueError(f"the source does not build:\n{process.stdout}")
    # A rename keeps the old library intact for the processes that have it mapped.
    partial.replace(library)
    files = [library, *filter(Path.exists, _parse_prerequisites(os.fsdecode(rule.read_bytes())))]
    stamps = {str(path.absolute()): _get_file_stamp(path) for path in files}
    (directory / "stamps.json").write_text(json.dumps(stamps))


def _parse_prerequisites(rule: str) -> list[Path]:
    """Parses a compiler-generated Makefile rule."""
    tokens = re.findall(r"(?:\\[ #]|\S)+", rule.partition(":")[2].replace("\\\n", " "))
    return [Path(re.sub(r"\\([ #])", r"\1", token).replace("$$", "$")) for token in tokens]
