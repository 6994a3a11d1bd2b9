"""Reads the metadata of a compiled model without executing it."""

import contextlib
import os
import tarfile
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.runtime import libraries, package


@contextlib.contextmanager
def map_library(path: str | os.PathLike[str]) -> Iterator[NDArray[np.uint8]]:
    """Memory-maps the library in place, unless the package is compressed."""
    with open(path, "rb") as file:
        if file.read(4) == b"\x7fELF":
            yield np.memmap(file, np.uint8, "r")
            return
        file.seek(0)
        if member := _find_library_member(file):
            yield np.memmap(file, np.uint8, "r", member.offset_data, member.size)
            return
    with package.extract_library(path) as library:
        yield (
            np.memmap(library, np.uint8, "r") if os.path.getsize(library) else np.zeros(0, np.uint8)
        )


def _find_library_member(file: Any) -> tarfile.TarInfo | None:
    try:
        with tarfile.TarFile(fileobj=file) as tar:
            members = {member.name: member for member in tar if member.type == tarfile.REGTYPE}
    except tarfile.TarError:
        return None
    library = None if "mod.params" in members else members.get(package.LIBRARY)
    return library if library and library.size else None


def describe_library(library: NDArray[np.uint8], path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        report: dict[str, Any] = libraries.load_runtime().inspect_model(library)
    except (OSError, ValueError) as error:
        raise OSError(f"cannot read {os.fspath(path)}: {error}") from None
    for variant in report["variants"]:
        variant["cpu_features"] = variant["cpu_features"].split()
    return {**report, "library_bytes": library.size}
