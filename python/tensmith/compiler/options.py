"""Validates and encodes the options of a compilation."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensmith.runtime import libraries
from tensmith.runtime.model import check_thread_count
from tensmith.runtime.typed_function import check_name_mapping

Shapes = Mapping[str, Sequence[int | str | None]]


def build_compiler_options(
    target: str,
    shapes: Shapes | None,
    threads: int | None,
    values: Mapping[str, ArrayLike] | None,
    precision: str = "float32",
    weights: str | None = None,
) -> dict[str, Any]:
    """Converts the options to the native compiler's representation."""
    from tensmith.compiler.targets import parse_target

    if not isinstance(precision, str):
        raise TypeError(f"the precision must be a string, not {precision!r}")
    if not isinstance(weights, str | None):
        raise TypeError(f"the weights must be 'int8', 'int4' or None, not {weights!r}")
    parsed = parse_target(target)
    if parsed.kind == "cuda":
        libraries.preload_nvidia_library("nvrtc")
    return {
        "target_kind": parsed.kind,
        "target_options": parsed.options,
        "host_options": parsed.host.options if parsed.host else {},
        "backends": [backend.kind for backend in parsed.backends],
        "precision": precision,
        "weights": weights or "",
        "threads": check_thread_count(threads),
        "shapes": {
            name: encode_shape(name, shape)
            for name, shape in check_name_mapping(shapes or {}, "shapes").items()
        },
        "values": {
            name: encode_value(name, value)
            for name, value in check_name_mapping(values or {}, "values").items()
        },
        "state": {},
        "opt_level": 3,
        "name": "default",
        "link_command": [],
        "listings": [],
        "tuning": {},
    }


def encode_shape(name: str, shape: Sequence[int | str | None]) -> list[int]:
    try:
        if not isinstance(shape, str):
            return [-1 if s is None or isinstance(s, str) else operator.index(s) for s in shape]
    except TypeError:
        pass
    raise TypeError(f"the shape of {name!r} must be a list of integers or None, not {shape!r}")


def encode_value(name: str, value: ArrayLike) -> tuple[list[int], list[int], list[float]]:
    """Returns the shape, and the elements as either integers or floats."""
    array = np.asarray(value)
    if not np.can_cast(array.dtype, np.float64):
        raise TypeError(f"the value of {name!r} must be real numbers, not {value!r}")
    if "float" in array.dtype.name:
        return list(array.shape), [], array.astype(np.float64).ravel().tolist()
    return list(array.shape), [int(element) for element in array.flat], []
