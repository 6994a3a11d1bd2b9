"""Parses batches of JSON Lines rows by key."""

import contextlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tensmith.batch.columns import (
    ARROW_PAYLOAD,
    Selection,
    TableOptions,
    check_selection,
    normalize_name,
    select_columns,
    split_names,
)
from tensmith.batch.tables import arrays, database
from tensmith.batch.text_batch import TextBatch
from tensmith.records.decoding import Column, split_bytes


class JsonSchema(NamedTuple):
    selection: Selection
    # The Parquet type of each passthrough column that is not text.
    passthrough_types: dict[str, Any]


def _infer_type(values: Sequence[Any]) -> Any:
    types = {type(value) for value in values if value is not None}
    if types == {int} and all(abs(value or 0) < 2**63 for value in values):
        return pa.int64()
    if float in types and types <= {int, float}:
        return pa.float64()
    return pa.bool_() if types == {bool} else None


def detect_schema(head: Sequence[str], options: TableOptions, source: str) -> JsonSchema:
    """Requires each key in some row of `head`, so that a misspelled key is not read as NaN."""
    rows = []
    for line in head:
        # `decode_columns` locates a malformed row.
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(row := json.loads(line), dict):
                rows.append(row)
    requested = {*options.features, *options.passthrough}
    requested.update(*map(split_names, options.column_lists.values()))
    # Keys may differ in case between rows; the requested form is canonical.
    keys = dict.fromkeys(key for row in rows for key in row)
    by_name = {normalize_name(key): key for key in sorted(keys, key=requested.__contains__)}
    names = [key for key in keys if key in requested or by_name[normalize_name(key)] == key]
    selection = select_columns(names, options, source)
    if rows:
        check_selection(selection, options, source, "")
    elif any(map(str.strip, head)):
        raise ValueError(f"{source} is not JSON Lines: each line must contain one JSON object")
    types = {
        name: _infer_type([row.get(names[index]) for row in rows])
        for name, index in selection.passthrough.items()
    }
    return JsonSchema(selection, {name: t for name, t in types.items() if t is not None})


@dataclass
class JsonBatch(TextBatch):
    schema: JsonSchema

    def decode_columns(self) -> tuple[list[Column], Any]:
        selection, payload = self.schema.selection, self.options.output_payload
        if selection.missing_names:
            check_selection(selection, self.options, self.rows.source_name, "")
        keys, texts, *literals = self._read_members()
        value_indices = self._index_values(keys)
        slots = {index: slot for slot, index in enumerate(selection.used_indices)}

        def take_cells(values: Any, column_indices: Sequence[int]) -> Any:
            indices = value_indices[:, [slots[index] for index in column_indices]].reshape(-1)
            return values.flatten().take(pa.array(indices, mask=indices < 0))

        columns, mark = [], self.options.decimal_mark or "point"
        for name, feature in self.options.features.items():
            indices = selection.inputs[name]
            describe = selection.describe_cells(self.describe_row, indices)
            cells = take_cells(texts, indices)
            columns.append(arrays.parse_text(name, feature, cells, len(indices), mark, describe))
        copied = {}
        for name, index in selection.passthrough.items():
            if payload == "json":
                copied[name] = take_cells(literals[0], [index])
            elif payload == ARROW_PAYLOAD and name in self.schema.passthrough_types:
                copied[name] = self._cast_literals(name, take_cells(literals[0], [index]))
            else:
                copied[name] = take_cells(texts, [index])
        return columns, pa.table(copied) if copied else None

    def _read_members(self) -> list[Any]:
        """Returns per-row lists of keys, of values as text and, for passthrough, as JSON."""
        lines = arrays.wrap_strings(self.rows.data, self.rows.ends)
        try:
            lines.validate(full=True)
        except pa.ArrowInvalid:
            rows = split_bytes(self.rows.data, self.rows.ends)
            index = [row.decode(errors="ignore").encode() == row for row in rows].index(False)
            raise ValueError(f"{self.describe_row(index)}: the line is not UTF-8") from None
        expressions = "if(starts_with(ltrim(line, ' \t'), '{'), try(json_keys(line)), NULL)"
        expressions += ", try(json_extract_string(line, '$.*'))"
        if self.options.passthrough:
            expressions += ", try(json_extract(line, '$.*')::VARCHAR[])"
        table = database.project_table(pa.table({"line": lines}), expressions)
        members = [column.combine_chunks() for column in table.columns]
        if members[0].null_count:
            index = pc.index(members[0].is_null(), True).as_py()
            raise ValueError(f"{self.describe_row(index)}: the line is not one valid JSON object")
        return members

    def _index_values(self, keys: Any) -> NDArray[Any]:
        """For each row and used column, the index among all the batch's values, or -1."""
        selection = self.schema.selection
        used_indices = selection.used_indices
        slots = {selection.column_names[index]: slot for slot, index in enumerate(used_indices)}
        normalized_slots = {normalize_name(name): slot for name, slot in slots.items()}
        encoded = keys.flatten().dictionary_encode()
        slot_by_key = [
            slots.get(key, normalized_slots.get(normalize_name(key), -1))
            for key in encoded.dictionary.to_pylist()
        ]
        value_slots = np.array(slot_by_key, np.int64)[encoded.indices.to_numpy()]
        used_values = np.flatnonzero(value_slots >= 0)
        row_indices = pc.list_parent_indices(keys).to_numpy()[used_values]
        cells = row_indices * len(slots) + value_slots[used_values]
        value_indices = np.full(self.row_count * len(slots), -1)
        value_indices[cells] = used_values
        if (is_duplicate := value_indices[cells] != used_values).any():
            describe = selection.describe_cells(self.describe_row, used_indices)
            location = describe(*divmod(int(cells[is_duplicate.argmax()]), len(slots)))
            raise ValueError(f"{location}: the object has this key twice")
        return value_indices.reshape(self.row_count, len(slots))

    def _cast_literals(self, name: str, literals: Any) -> Any:
        dtype = self.schema.passthrough_types[name]
        try:
            return pc.if_else(pc.equal(literals, "null"), None, literals).cast(dtype)
        except pa.ArrowInvalid as error:
            raise ValueError(
                f"{self.describe_row(0)}, or a later one in its batch, column {name!r}: the first "
                f"rows have type {dtype}, and a Parquet column has one type; use --output-format "
                f"jsonl ({error})"
            ) from None
