"""Maps option names to the native library's enum values."""

import operator
from collections.abc import Sequence
from typing import Any, SupportsIndex

FORMATS = ("tfrecord", "recordio", "text")
DIALECTS = ("dmlc", "sagemaker")
COMPRESSIONS = ("auto", "none", "gzip", "zlib")
PAYLOADS = ("example", "recordio-protobuf", "raw", "csv", "json")
READABLE_PAYLOADS = PAYLOADS[:-1]
ELEMENTS = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float32", "float64", "float16", "bfloat16", "bytes"),
)
_FRAMINGS = ("tfrecord", *DIALECTS, "text", "recordio")


def get_choice_index(value: object, names: Sequence[str], parameter_name: str) -> int:
    """Returns the case-insensitive index of `value` in `names`."""
    if not isinstance(value, str) or value.lower() not in names:
        raise ValueError(f"the {parameter_name} must be one of {', '.join(names)}; not {value!r}")
    return names.index(value.lower())


def get_framing(format: str, dialect: str | None = None) -> int:
    name = FORMATS[get_choice_index(format, FORMATS, "format")]
    if dialect is not None:
        dialect = DIALECTS[get_choice_index(dialect, DIALECTS, "dialect")]
    return _FRAMINGS.index(dialect if dialect and name == "recordio" else name)


def check_integer(value: Any, minimum: int, parameter_name: str) -> int:
    if not isinstance(value, SupportsIndex):
        raise TypeError(f"{parameter_name} must be an integer, not {value!r}")
    if not minimum <= operator.index(value) < 2**62:
        raise ValueError(f"{parameter_name} must be from {minimum} to 2**62, not {value}")
    return operator.index(value)
