"""The native builder of the kernel language. Its objects are opaque handles in Python."""

import functools
from types import SimpleNamespace
from typing import Any

from tensmith.runtime import libraries

Handle = Any


@functools.cache
def get_builder() -> SimpleNamespace:
    return SimpleNamespace(**libraries.load_compiler().kernel_language())
