"""Compiles source text into a module."""

import os
from collections.abc import Sequence

from tensmith.ffi._core import Module
from tensmith.ffi.loading import load_module


def load_inline(
    source: str,
    *,
    language: str = "c++",
    cflags: Sequence[str] = (),
    ldflags: Sequence[str] = (),
    cache_dir: str | os.PathLike[str] | None = None,
) -> Module:
    """Compiles "c++", "c" or "cuda" source and loads it. <tensmith/ffi.h> is already included.

    The library is cached in `cache_dir` (by default $TENSMITH_CACHE_DIR, or else tensmith in the
    user's cache directory), and rebuilt when the source, an included header, the flags or the
    compiler change. Raises ValueError with the compiler's output if the build fails.
    """
    # Its imports would add milliseconds to every `import tensmith`.
    from tensmith.ffi.build_cache import build_cached_library

    return load_module(build_cached_library(source, language, cflags, ldflags, cache_dir))
