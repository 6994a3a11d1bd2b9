"""Existing pickles of a `Model` refer to `tensmith.model._from_bytes`."""

from tensmith.runtime.model import load_from_bytes as _from_bytes  # noqa: F401
