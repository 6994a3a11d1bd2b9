"""Writes passthrough columns next to a model's outputs, and writes Parquet."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tensmith.batch.columns import ARROW_PAYLOAD
from tensmith.batch.tables import arrays, database

_ROW_GROUP_BYTES = 1 << 24


def format_passthrough(table: Any, payload: str) -> Any:
    """Keeps the columns' types for Parquet, and gives text for CSV and literals for JSON."""
    if not table.num_columns:
        return None
    is_text = all(map(pa.types.is_string, table.schema.types))
    if payload == ARROW_PAYLOAD or (payload == "csv" and is_text):
        return table
    names = [f"c{index}" for index in range(table.num_columns)]
    template = "to_json({})::VARCHAR" if payload == "json" else "{}::VARCHAR"
    expressions = ", ".join(map(template.format, names))
    formatted = database.project_table(table.rename_columns(names), expressions)
    return formatted.rename_columns(table.column_names)


def _concatenate_strings(*parts: Any) -> Any:
    """Joins string arrays and strings, row by row."""
    text = pa.large_string()
    typed = [pa.scalar(x, text) if isinstance(x, str) else x.cast(text) for x in (*parts, "")]
    return pc.binary_join_element_wise(*typed)


def _quote_csv(cells: Any) -> Any:
    needs_quotes = pc.match_substring_regex(cells, '[",\r\n]')
    if not pc.any(needs_quotes).as_py():
        return cells
    quoted = _concatenate_strings('"', pc.replace_substring(cells, '"', '""'), '"')
    return pc.if_else(needs_quotes, quoted, cells.cast(quoted.type))


def prepend_columns(table: Any, data: NDArray[Any], ends: NDArray[Any], payload: str) -> Any:
    """Inserts the result of `format_passthrough` into each line of CSV or JSON."""
    lines = arrays.wrap_strings(data, ends)
    parts = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        cells = column.combine_chunks()
        if payload == "json":
            parts += [f"{json.dumps(name)}:", cells.fill_null("null"), ","]
        else:
            parts += [_quote_csv(cells.fill_null("")), ","]
    if payload == "json":
        parts.insert(0, "{")
        lines = pc.utf8_replace_slice(lines, 0, 1, "")
    return arrays.unwrap_strings(_concatenate_strings(*parts, lines))[0]


def _to_nested_lists(array: NDArray[Any]) -> Any:
    values = pa.array(array.reshape(-1))
    for axis in reversed(range(1, array.ndim)):
        offsets = np.arange(math.prod(array.shape[:axis]) + 1) * array.shape[axis]
        values = pa.ListArray.from_arrays(offsets, values)
    return values


def serialize_arrow(
    passthrough_names: Sequence[str], passthrough: Any, outputs: Mapping[str, NDArray[Any]]
) -> tuple[bytes, bytes]:
    """The schema message and the record batch message of an Arrow IPC stream."""
    empty = pa.nulls(0, pa.string())
    columns = {
        name: empty if passthrough is None else passthrough[name].combine_chunks()
        for name in passthrough_names
    }
    batch = pa.record_batch(columns | {name: _to_nested_lists(y) for name, y in outputs.items()})
    return batch.schema.serialize().to_pybytes(), batch.serialize().to_pybytes()


def read_schema_message(arrow_stream: BinaryIO) -> bytes:
    return bytes(pa.ipc.open_stream(arrow_stream).schema.serialize())


def write_parquet(arrow_stream: BinaryIO, file: BinaryIO) -> None:
    import pyarrow.parquet as pq

    reader = pa.ipc.open_stream(arrow_stream)
    with pq.ParquetWriter(file, reader.schema) as writer:
        batches, byte_count = [], 0
        for batch in reader:
            batches.append(batch)
            byte_count += batch.nbytes
            if byte_count >= _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(batches))
                batches, byte_count = [], 0
        if batches:
            writer.write_table(pa.Table.from_batches(batches))
