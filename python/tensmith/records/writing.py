"""Writes records."""

import contextlib
import os
import sys
import zlib
from collections.abc import Iterable
from typing import Any, BinaryIO

from tensmith._util.files import atomic_write
from tensmith.records import formats
from tensmith.records.streams import STANDARD_STREAM, Path
from tensmith.runtime import libraries

Record = bytes | bytearray | memoryview

_BLOCK_BYTES = 1 << 18
_SUFFIXES = {".gz": "gzip", ".zlib": "zlib", ".zz": "zlib"}
_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "zlib": zlib.MAX_WBITS}


def create_compressor(path: Path, compression: str | None = "auto") -> Any:
    """Returns a zlib compressor, or None. "auto" selects by the suffix of `path`."""
    name = formats.COMPRESSIONS[
        formats.get_choice_index(compression or "none", formats.COMPRESSIONS, "compression")
    ]
    if name == "auto":
        name = _SUFFIXES.get(os.path.splitext(os.fsdecode(path))[1].lower(), "none")
    return None if name == "none" else zlib.compressobj(wbits=_WINDOW_BITS[name])


class Writer:
    """Writes records to a file, a named pipe or standard output ("-").

    A file is created or replaced atomically, on `close` or when a `with` block ends without an
    exception.
    """

    def __init__(
        self,
        path: Path,
        format: str = "tfrecord",
        *,
        dialect: str | None = None,
        compression: str | None = "auto",
    ) -> None:
        self._framing = formats.get_framing(format, dialect)
        self._compressor = create_compressor(path, compression)
        self._pending: list[bytes] = []
        self._free_bytes = _BLOCK_BYTES
        self._exit_stack = contextlib.ExitStack()
        self._file: BinaryIO | None = (
            sys.stdout.buffer
            if path == STANDARD_STREAM
            else self._exit_stack.enter_context(atomic_write(path))
        )

    def write(self, record: Record) -> None:
        if type(record) is not bytes:
            record = bytes(memoryview(record))
        self._pending.append(record)
        self._free_bytes -= len(record) + 16
        if self._free_bytes < 0:
            self._write_pending(None)

    def flush(self) -> None:
        """Writes the buffered records, so that the reader of a pipe receives them."""
        self._write_pending(zlib.Z_SYNC_FLUSH)

    def close(self) -> None:
        if self._file is not None:
            self._write_pending(zlib.Z_FINISH)
            self._close_file(None)

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        # The block's exception is not forwarded, since it would be reported as an I/O error.
        self.close() if error is None else self._close_file(ValueError("abandoned"))

    def _write_pending(self, flush: int | None) -> None:
        pending, self._pending = self._pending, []
        if self._file is None:
            raise ValueError("the writer has been closed")
        self._free_bytes = _BLOCK_BYTES
        try:
            data = libraries.load_records().frame(self._framing, *pending).numpy()
            if self._compressor is not None:
                data = self._compressor.compress(data)
                data += b"" if flush is None else self._compressor.flush(flush)
            self._file.write(data)
            if flush is not None:
                self._file.flush()
        except BaseException as error:
            # Records have been lost, so the file must never appear as if it were complete.
            self._close_file(error)
            raise

    def _close_file(self, error: BaseException | None) -> None:
        self._file = None
        self._free_bytes = -1
        self._exit_stack.__exit__(None if error is None else type(error), error, None)


def write(
    path: Path,
    records: Iterable[Record],
    format: str = "tfrecord",
    *,
    dialect: str | None = None,
    compression: str | None = "auto",
) -> None:
    """Writes all the records, as a `Writer` does."""
    with Writer(path, format, dialect=dialect, compression=compression) as writer:
        for record in records:
            writer.write(record)
