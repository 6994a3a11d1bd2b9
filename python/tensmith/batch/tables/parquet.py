"""Reads Parquet files in batches. The offset of a checkpoint counts rows."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from tensmith.batch.columns import Selection, TableOptions, check_selection, select_columns
from tensmith.batch.sources import Batch, ReadBatch
from tensmith.batch.tables import arrays, database
from tensmith.batch.tables.writing import format_passthrough
from tensmith.records import streams
from tensmith.records.decoding import Column


@dataclass
class _ParquetBatch:
    options: TableOptions
    selection: Selection
    source_name: str
    first_row_index: int
    table: Any  # The columns of `selection.used_indices`.
    has_header = True

    @property
    def row_count(self) -> int:
        return len(self.table)

    @property
    def byte_count(self) -> int:
        return int(self.table.nbytes)

    def describe_row(self, row_index: int) -> str:
        return f"{self.source_name}, row {self.first_row_index + row_index + 1}"

    def decode_columns(self) -> tuple[list[Column], Any]:
        pairs = zip(self.selection.used_indices, self.table.columns, strict=True)
        by_index = {index: column.combine_chunks() for index, column in pairs}
        columns, mark = [], self.options.decimal_mark or "point"
        for name, feature in self.options.features.items():
            indices = self.selection.inputs[name]
            describe = self.selection.describe_cells(self.describe_row, indices)
            parts = [by_index[index] for index in indices]
            columns.append(arrays.convert_columns(name, feature, parts, mark, describe))
        copied = pa.table({name: by_index[i] for name, i in self.selection.passthrough.items()})
        return columns, format_passthrough(copied, self.options.output_payload)


@contextlib.contextmanager
def _report_errors(path: str) -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        raise ValueError(
            f"cannot read {path} as Parquet: {database.summarize_error(error)}"
        ) from None


class ParquetSource:
    def __init__(self, options: TableOptions, batch_size: int) -> None:
        self._options, self._batch_size = options, batch_size

    @contextlib.contextmanager
    def open_input(self, path: str, offset: int) -> Iterator[ReadBatch]:
        name, size = streams.get_display_name(path), streams.get_file_size(path)
        if size is None:
            raise ValueError(f"{name} is not a regular file, but Parquet input must be seekable")
        with open(path, "rb") as file, database.open_connection() as connection:
            # DuckDB would rename columns whose names differ only in case.
            with _report_errors(name):
                metadata = pq.read_metadata(file)
                column_names = metadata.schema.to_arrow_schema().names
            selection = select_columns(column_names, self._options, name)
            check_selection(selection, self._options, name, "")
            expressions = ", ".join(f"#{index + 1} AS c{index}" for index in selection.used_indices)
            query = f"SELECT {expressions} FROM read_parquet('/proc/self/fd/{file.fileno()}')"
            with _report_errors(name):
                reader = connection.sql(f"{query} OFFSET {offset:d}").to_arrow_reader(
                    self._batch_size
                )
            pending = reader.schema.empty_table()

            def read_batch(row_count: int) -> tuple[Batch, int, int]:
                nonlocal offset, pending
                with _report_errors(name):
                    while len(pending) < row_count and (more := next(reader, None)) is not None:
                        pending = pa.concat_tables([pending, pa.Table.from_batches([more])])
                table, pending = pending.slice(0, row_count), pending.slice(row_count)
                batch = _ParquetBatch(self._options, selection, name, offset, table)
                offset += batch.row_count
                return batch, offset, size * offset // max(metadata.num_rows, 1)

            with reader:
                yield read_batch
