"""Parses batches of CSV and TSV rows by column name."""

import csv
import os
from dataclasses import dataclass
from typing import Any

import duckdb
import pyarrow as pa

from tensmith.batch.columns import Selection
from tensmith.batch.tables import arrays, database
from tensmith.batch.tables.writing import format_passthrough
from tensmith.batch.text_batch import TextBatch
from tensmith.batch.text_layout import TextLayout
from tensmith.records.decoding import Column, split_bytes

_MIN_BUFFER_BYTES = 1 << 16


@dataclass
class DelimitedBatch(TextBatch):
    layout: TextLayout

    @property
    def _selection(self) -> Selection:
        assert self.layout.selection is not None
        return self.layout.selection

    def decode_columns(self) -> tuple[list[Column], Any]:
        try:
            table = self._read_cells()
        except duckdb.Error as error:
            raise self._locate_error(database.summarize_error(error)) from None
        if len(table) != self.row_count:
            raise self._locate_error(
                f"the rows are ambiguous: parsed {len(table)}, expected {self.row_count}; "
                "check their quotes"
            )
        columns = []
        for index, (name, feature) in enumerate(self.options.features.items()):
            indices = self._selection.inputs[name]
            cells = table.column(index).combine_chunks().flatten()
            describe = self._selection.describe_cells(self.describe_row, indices)
            mark = self.layout.decimal_mark
            columns.append(arrays.parse_text(name, feature, cells, len(indices), mark, describe))
        copied = pa.table(table.columns[len(columns) :], list(self._selection.passthrough))
        return columns, format_passthrough(copied, self.options.output_payload)

    def _read_cells(self) -> Any:
        selection = self._selection
        expressions = [
            f"[{', '.join(f'c{index}' for index in indices)}]"
            for indices in selection.inputs.values()
        ]
        expressions += [f"coalesce(c{index}, '')" for index in selection.passthrough.values()]
        columns = ", ".join(f"c{index}: 'VARCHAR'" for index in range(len(selection.column_names)))
        buffer_bytes = self.byte_count + _MIN_BUFFER_BYTES
        with open(os.memfd_create("rows"), "wb") as file:
            file.write(self.rows.data.data)
            file.flush()
            query = f"""
                SELECT {", ".join(expressions)} FROM read_csv(
                    '/proc/self/fd/{file.fileno()}', columns = {{{columns}}}, auto_detect = false,
                    header = false, delim = '{self.layout.delimiter}', quote = '"', escape = '"',
                    new_line = '\\n', compression = 'none', strict_mode = true, parallel = false,
                    buffer_size = {buffer_bytes}, max_line_size = {buffer_bytes})"""
            return database.get_thread_connection().sql(query).to_arrow_table()

    def _locate_error(self, fallback: str) -> ValueError:
        """Locates the error, since DuckDB's message counts from the start of the batch."""
        names, delimiter = self._selection.column_names, self.layout.delimiter
        for index, row in enumerate(split_bytes(self.rows.data, self.rows.ends)):
            location, text = self.describe_row(index), row.decode(errors="surrogateescape")
            try:
                cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True)) or [""]
            except csv.Error:
                continue
            counts = f"the row has {len(cells)} cells, but the header has {len(names)}"
            if len(cells) < len(names):
                return ValueError(f"{location}, column {names[len(cells)]!r}: {counts}")
            if any(cells[len(names) :]):
                return ValueError(f"{location}, after column {names[-1]!r}: {counts}")
            for column in self._selection.used_indices:
                if cells[column].encode(errors="ignore").decode() != cells[column]:
                    return ValueError(
                        f"{location}, column {names[column]!r}: the cell is not UTF-8; save the "
                        "file as UTF-8"
                    )
        return ValueError(f"{self.describe_row(0)}, or a later one in its batch: {fallback}")
