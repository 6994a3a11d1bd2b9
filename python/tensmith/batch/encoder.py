"""Encodes a model's outputs as the bytes of an output file."""

import csv
import gzip
import io
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensmith.batch.columns import ARROW_PAYLOAD
from tensmith.records.encoding import encode_rows
from tensmith.runtime.typed_function import to_builtin_dtype


class EncodedRows(NamedTuple):
    data: Any  # The encoded bytes.
    rows: int
    row_type: np.dtype[Any] | None = None  # For an .npy file.
    header: bytes = b""  # Written once, at the start of the file.


class Encoding(NamedTuple):
    payload: str
    framing: int | None  # None for .npy rows and for Arrow.
    gzip: bool = False


def _get_row_type(arrays: dict[str, NDArray[Any]]) -> np.dtype[Any]:
    """An .npy file stores one output as an array, and several as a structured array."""
    fields = [(key, array.dtype, array.shape[1:]) for key, array in arrays.items()]
    return np.dtype(fields if len(fields) > 1 else fields[0][1:])


class Encoder:
    def __init__(
        self, encoding: Encoding, output_names: Sequence[str], passthrough_names: Sequence[str]
    ) -> None:
        if passthrough_names and encoding.payload not in ("csv", "json", ARROW_PAYLOAD):
            raise ValueError("--passthrough needs csv, jsonl or parquet output")
        if duplicates := set(output_names) & set(passthrough_names):
            raise ValueError(f"--passthrough {min(duplicates)!r} is also the name of an output")
        prefix = "label/" if encoding.payload == "recordio-protobuf" else ""
        self._keys = [prefix + name for name in output_names]
        self._encoding, self._passthrough_names = encoding, passthrough_names

    def encode_outputs(
        self, outputs: Sequence[NDArray[Any]], passthrough: Any, has_header: bool
    ) -> EncodedRows:
        """`passthrough` is an Arrow table, or None. `has_header` describes the input."""
        payload, framing, is_gzip = self._encoding
        arrays = dict(zip(self._keys, map(to_builtin_dtype, outputs), strict=True))
        row_count = len(outputs[0])
        data: Any
        if payload == ARROW_PAYLOAD:
            from tensmith.batch.tables.writing import serialize_arrow

            header, data = serialize_arrow(self._passthrough_names, passthrough, arrays)
            return EncodedRows(data, row_count, header=header)
        data, ends = encode_rows(arrays, payload, framing)
        if framing is None:
            return EncodedRows(data, row_count, _get_row_type(arrays))
        if passthrough is not None:
            from tensmith.batch.tables.writing import prepend_columns

            data = prepend_columns(passthrough, data, ends, payload)
        header = b""
        if payload == "csv" and (has_header or self._passthrough_names):
            header = self._format_csv_header(arrays)
        if is_gzip:
            data = gzip.compress(data, 6, mtime=0)
            header = header and gzip.compress(header, 6, mtime=0)
        return EncodedRows(data, row_count, header=header)

    def _format_csv_header(self, arrays: dict[str, NDArray[Any]]) -> bytes:
        names = list(self._passthrough_names)
        for key, array in arrays.items():
            width = math.prod(array.shape[1:])
            names += [key] if width == 1 else [f"{key}_{index}" for index in range(width)]
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerow(names)
        return text.getvalue().encode()
