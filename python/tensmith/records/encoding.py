"""Turns batches of tensors into records."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tensmith.records import formats
from tensmith.records.decoding import split_bytes
from tensmith.runtime import libraries


def encode_rows(
    arrays: Mapping[str, ArrayLike], payload: str, framing: int | None
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Returns the concatenated records, optionally framed, and the end offset of each."""
    kind = formats.get_choice_index(payload, formats.PAYLOADS, "payload")
    tensors: list[Any] = []
    counts = set()
    for key, values in arrays.items():
        array = np.asarray(values)
        if array.dtype.name not in formats.ELEMENTS[:-1]:
            raise TypeError(f"cannot encode {key!r}, which has dtype {array.dtype}")
        counts.add(array.shape[:1])
        flat = np.ascontiguousarray(array, array.dtype.newbyteorder("=")).reshape(-1)
        name = json.dumps(key) if formats.PAYLOADS[kind] == "json" else key
        element = formats.ELEMENTS.index(array.dtype.name)
        tensors.append((name, element, array.shape[1:], flat.view(np.uint8)))
    if len(counts) != 1 or () in counts:
        shapes = {key: np.shape(array) for key, array in arrays.items()}
        raise ValueError(f"the arrays must each have one row for each record, but are {shapes}")
    data, ends = libraries.load_records().encode(kind, framing, *counts.pop(), tensors)
    return data.numpy(), ends.numpy()


def encode(arrays: Mapping[str, ArrayLike], payload: str = "example") -> list[bytes]:
    """A record for each row of the arrays: the inverse of `decode`.

    `payload` is "example", "recordio-protobuf", "raw", "csv" or "json".
    """
    return split_bytes(*encode_rows(arrays, payload, None))
