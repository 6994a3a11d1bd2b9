"""A compiled model on disk: a shared library, or a tar of it, its signature and its C header."""

import contextlib
import io
import json
import os
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from typing import Any

from tensmith._util.files import atomic_write

LIBRARY = "mod.so"
SIGNATURE = "mod.json"
HEADER = "mod.h"
SIGNATURE_VERSION = 1
_CHUNK_BYTES = 1 << 22


def write_package(
    path: str | os.PathLike[str], library: int, signature: dict[str, Any], header: bytes
) -> None:
    """Saves the descriptor `library`: unpackaged if `path` ends in .so, and otherwise in a tar."""
    # Reopening gives this call a separate file offset, so threads may save concurrently.
    with open(f"/proc/self/fd/{library}", "rb") as code, atomic_write(path) as file:
        if os.fspath(path).endswith(".so"):
            shutil.copyfileobj(code, file, _CHUNK_BYTES)
            return
        text = json.dumps({"version": SIGNATURE_VERSION, **signature}, indent=2).encode()
        with tarfile.TarFile(fileobj=file, mode="w", copybufsize=_CHUNK_BYTES) as tar:
            for name, content, size in (
                (LIBRARY, code, os.fstat(library).st_size),
                (SIGNATURE, io.BytesIO(text), len(text)),
                (HEADER, io.BytesIO(header), len(header)),
            ):
                member = tarfile.TarInfo(name)
                member.size = size
                tar.addfile(member, content)


@contextlib.contextmanager
def extract_library(path: str | os.PathLike[str]) -> Iterator[str]:
    """Yields the path of a temporary copy of the package's library."""
    name = os.fspath(path)
    with tempfile.TemporaryDirectory(prefix="tensmith-") as directory:
        library = os.path.join(directory, LIBRARY)
        try:
            with tarfile.open(path) as tar:
                members = {os.path.normpath(m.name): m for m in tar if m.isfile()}
                if "mod.params" in members:
                    raise OSError(f"{name} was built by TVM; build it again with `tvmc compile`")
                if LIBRARY not in members:
                    raise OSError(f"{name} contains no {LIBRARY}; make one with `tvmc compile`")
                tar.makefile(members[LIBRARY], library)
        except (tarfile.TarError, EOFError):
            raise OSError(
                f"{name} is not a compiled model, or is truncated; make one with `tvmc compile`"
            ) from None
        yield library
