"""The base class of the batches of CSV, TSV and JSON Lines rows."""

import abc
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from tensmith.batch.columns import TableOptions
from tensmith.records.decoding import Column


@dataclass
class TextRows:
    source_name: str
    first_row_index: int
    data: NDArray[Any]  # Each row ends in LF.
    ends: NDArray[Any]
    line_numbers: NDArray[Any]


@dataclass
class TextBatch(abc.ABC):
    options: TableOptions
    rows: TextRows

    @property
    def row_count(self) -> int:
        return len(self.rows.ends)

    @property
    def byte_count(self) -> int:
        return self.rows.data.size

    @property
    def has_header(self) -> bool:
        return not self.options.skip_header

    def describe_row(self, row_index: int) -> str:
        rows = self.rows
        row_number = rows.first_row_index + row_index + 1
        return f"{rows.source_name}, row {row_number} (line {rows.line_numbers[row_index]})"

    @abc.abstractmethod
    def decode_columns(self) -> tuple[list[Column], Any]: ...
