"""Iterates over records."""

import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any

from tensmith.records import streams
from tensmith.records.sharding import select_shard
from tensmith.records.streams import MAX_RECORD_BYTES, Path


class _ChunkSource:
    """The state shared by a reader and its generator.

    The generator must not refer to the reader: a cycle would keep an unreferenced pipe open.
    """

    def __init__(self, native_streams: Iterable[Any]) -> None:
        self._pending_streams = iter(native_streams)
        self._stream = next(self._pending_streams, None)
        self._records: list[bytes] = []
        self._close_reason: str | None = None

    def _store_records(self, *records: bytes) -> None:
        self._records = list(records)

    def iterate_chunks(self, selection: slice | None) -> Iterator[list[bytes]]:
        seen = 0
        try:
            while self._close_reason is None and self._stream is not None:
                if not self._stream.lend(self._store_records):
                    self._stream.close()
                    self._stream = next(self._pending_streams, None)
                    continue
                if selection is not None:
                    first = (selection.start - seen) % selection.step
                    seen += len(self._records)
                    self._records = self._records[first :: selection.step]
                yield self._records
            if self._close_reason is not None:
                raise ValueError(self._close_reason)
        finally:
            self.close("")

    def close(self, reason: str) -> None:
        self._close_reason = reason
        self._records.clear()
        if (stream := self._stream) is not None:
            stream.close()


class Reader(itertools.chain[bytes]):
    """An iterator of bytes. It closes when exhausted, unreferenced, or after a `with` block."""

    # As a chain of lists, it runs no Python code for each record.
    _source: _ChunkSource

    @classmethod
    def from_streams(
        cls, native_streams: Iterable[Any], selection: slice | None = None
    ) -> "Reader":
        source = _ChunkSource(native_streams)
        reader = cls.from_iterable(source.iterate_chunks(selection))
        assert isinstance(reader, Reader)
        reader._source = source
        return reader

    def close(self, reason: str = "the reader has been closed") -> None:
        """Subsequent reads raise ValueError(reason). Thread-safe."""
        self._source.close(reason)

    def __enter__(self) -> "Reader":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def read(
    path: Path | Iterable[Path],
    format: str = "tfrecord",
    *,
    dialect: str | None = None,
    compression: str | None = "auto",
    shard: tuple[int, int] = (0, 1),
    timeout: float | None = None,
    skip_corrupt: int = 0,
    max_record_bytes: int = MAX_RECORD_BYTES,
    prefetch: bool = True,
) -> Reader:
    """Reads the records of a file, a named pipe, standard input ("-"), or a sequence of these.

    `format` is "tfrecord", "recordio" or "text". `shard=(i, n)` reads one of n disjoint shards. A
    corrupt record raises ValueError with its byte offset, after the preceding records.
    """
    options = streams.create_options(
        format, dialect, compression, max_record_bytes, skip_corrupt, prefetch, timeout
    )
    paths = [path] if isinstance(path, str | bytes | os.PathLike) else list(path)
    spans, selection = select_shard(paths, options, *shard)
    return Reader.from_streams(
        (streams.open_stream(s.path, options, s.begin, s.end) for s in spans), selection
    )
