"""Warnings: Python warnings in the API, and lines on stderr in the CLI."""

import contextlib
import sys
import warnings
from collections.abc import Iterator
from typing import Any


class TensmithWarning(UserWarning):
    """The category of tensmith's warnings."""


def warn(message: str) -> None:
    warnings.warn(message, TensmithWarning, stacklevel=2)


@contextlib.contextmanager
def deduplicate_warnings() -> Iterator[None]:
    """Within the block, prints each distinct TensmithWarning once, as a line on stderr."""
    seen: set[str] = set()
    show_default = warnings.showwarning

    def show_warning(message: Warning | str, category: type[Warning], *location: Any) -> None:
        if category is not TensmithWarning:
            show_default(message, category, *location)
        elif str(message) not in seen:
            seen.add(str(message))
            print(f"Warning: {message}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.simplefilter("always", TensmithWarning)
        warnings.showwarning = show_warning  # type: ignore[assignment]
        yield
