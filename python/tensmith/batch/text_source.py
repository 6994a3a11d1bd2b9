"""Splits CSV, TSV and JSON Lines into batches of rows, from files and pipes alike."""

import codecs
import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tensmith.batch.columns import DECIMAL_MARKS, TableOptions
from tensmith.batch.sources import Batch, ReadBatch
from tensmith.batch.text_batch import TextBatch, TextRows
from tensmith.batch.text_layout import TextLayout, detect_layout
from tensmith.records import streams
from tensmith.records.decoding import Column, make_column, to_native_fields
from tensmith.runtime import libraries

_MAX_BATCH_BYTES = 1 << 22
# Bounds the memory use after an unclosed quote.
_MAX_ROW_BYTES = 1 << 26
_HEAD_LINE_COUNT = 1000
_HEAD_BYTES = 1 << 18


@dataclass
class _PositionalBatch(TextBatch):
    """Rows of numbers, whose lengths may vary. Reading them needs no optional package."""

    layout: TextLayout

    @property
    def has_header(self) -> bool:
        return False

    def decode_columns(self) -> tuple[list[Column], None]:
        features = self.options.features
        if len(ragged := [name for name, f in features.items() if None in f.shape]) > 1:
            raise ValueError(
                f"a row without a header can have one variable-length input, got {ragged}"
            )
        decoded = libraries.load_records().decode_rows(
            list(map(to_native_fields, features, features.values())),
            self.rows.data,
            self.rows.ends,
            self.layout.delimiter,
            DECIMAL_MARKS.index(self.layout.decimal_mark),
            lambda row, cell: f"{self.describe_row(row)}, column {cell + 1}",
        )
        return list(map(make_column, features.values(), decoded)), None


def _decode_head(lines: Sequence[bytes], source_name: str) -> list[str]:
    if lines and (b"\0" in lines[0] or lines[0][:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ValueError(f"{source_name} is UTF-16 or binary; save it as UTF-8 text")
    return [line.decode("utf-8-sig", "replace") for line in lines]


class TextSource:
    def __init__(
        self, stream_options: streams.Options, options: TableOptions, is_json: bool, group_size: int
    ) -> None:
        self._stream_options = stream_options._replace(max_record_bytes=_MAX_ROW_BYTES)
        self._options, self._is_json, self._group_size = options, is_json, group_size

    def _inspect_head(
        self, head: Sequence[str], name: str
    ) -> tuple[TextLayout, Callable[[TextRows], Batch]]:
        options = self._options
        if self._is_json:
            from tensmith.batch.tables.json_lines import JsonBatch, detect_schema

            line_count = int(options.skip_header)
            schema = detect_schema(head[line_count:], options, name)
            layout = TextLayout(line_count, "", None, "point", keeps_blank_lines=False)
            return layout, lambda rows: JsonBatch(options, rows, schema)
        layout = detect_layout(head, options, name)
        if layout.selection is None:
            return layout, lambda rows: _PositionalBatch(options, rows, layout)
        from tensmith.batch.tables.delimited import DelimitedBatch

        return layout, lambda rows: DelimitedBatch(options, rows, layout)

    @contextlib.contextmanager
    def open_input(self, path: str, offset: int) -> Iterator[ReadBatch]:
        name, stream_class = streams.get_display_name(path), libraries.load_records().RowStream
        descriptor = streams.open_descriptor(path)
        stream = streams.adopt_descriptor(
            descriptor, name, self._stream_options, stream_class=stream_class
        )
        head = _decode_head(stream.peek_lines(_HEAD_LINE_COUNT, _HEAD_BYTES), name)
        layout, make_batch = self._inspect_head(head, name)
        row_index = stream.start(
            layout.header_line_count, layout.delimiter, layout.keeps_blank_lines, offset
        )

        def read_batch(row_count: int) -> tuple[Batch, int, int]:
            nonlocal row_index
            *tensors, end, bytes_read = stream.read_rows(
                row_count, _MAX_BATCH_BYTES, self._group_size
            )
            batch = make_batch(TextRows(name, row_index, *(tensor.numpy() for tensor in tensors)))
            row_index += batch.row_count
            return batch, end, bytes_read

        try:
            yield read_batch
        finally:
            stream = None  # Closes the file, even if a traceback keeps this frame.
