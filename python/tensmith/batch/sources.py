"""The interface between a job and its input formats, and the source for streams of records."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from tensmith.records import streams
from tensmith.records.decoding import Column, Decoder, Feature

# Bounds a batch whose records contain large unused features.
_MAX_BATCH_BYTES = 1 << 24


class Batch(Protocol):
    """Undecoded rows of one input. It pickles, and a worker decodes it."""

    @property
    def row_count(self) -> int: ...

    @property
    def byte_count(self) -> int: ...

    @property
    def has_header(self) -> bool:
        """Whether CSV output gets a header."""

    def describe_row(self, row_index: int) -> str: ...

    def decode_columns(self) -> tuple[list[Column], Any]:
        """A column for each input, and an Arrow table of the passthrough columns or None."""


# Takes a row count, and returns at most that many rows, the offset to resume from after them, and
# the number of bytes of the file that have been read. Only the last batch may end inside a group.
ReadBatch = Callable[[int], tuple[Batch, int, int]]


class Source(Protocol):
    def open_input(
        self, path: str, offset: int
    ) -> contextlib.AbstractContextManager[ReadBatch]: ...


class RecordBatch(NamedTuple):
    source_name: str
    decoder: Decoder
    data: NDArray[Any]
    ends: NDArray[Any]
    offsets: NDArray[Any]
    has_header: bool = False

    @property
    def row_count(self) -> int:
        return len(self.ends)

    @property
    def byte_count(self) -> int:
        return self.data.size

    def describe_row(self, row_index: int) -> str:
        return f"{self.source_name}, the record at byte {self.offsets[row_index]}"

    def decode_columns(self) -> tuple[list[Column], None]:
        return self.decoder.decode_columns((self.data, self.ends), self.describe_row), None


class RecordSource:
    """`keys` names the record's feature for an input, where the two differ."""

    def __init__(
        self,
        options: streams.Options,
        payload: str,
        features: Mapping[str, Feature],
        keys: Mapping[str, str],
        *,
        skip_header: bool,
        group_size: int,
    ) -> None:
        if payload == "recordio-protobuf" and len(features) == 1:
            keys = {next(iter(features)): "values", **keys}
        features_by_key = {}
        for name, feature in features.items():
            if (key := keys.get(name, name)) in features_by_key:
                raise ValueError(f"--feature maps two inputs to the same feature {key!r}")
            features_by_key[key] = feature
        self._decoder = Decoder(features_by_key, payload)
        self._options, self._skip_header, self._group_size = options, skip_header, group_size

    @contextlib.contextmanager
    def open_input(self, path: str, offset: int) -> Iterator[ReadBatch]:
        with contextlib.closing(streams.open_stream(path, self._options, offset)) as stream:
            if self._skip_header and offset == 0:
                stream.gather(1, _MAX_BATCH_BYTES, 1)

            def read_batch(row_count: int) -> tuple[Batch, int, int]:
                *tensors, end, bytes_read = stream.gather(
                    row_count, _MAX_BATCH_BYTES, self._group_size
                )
                arrays = (tensor.numpy() for tensor in tensors)
                batch = RecordBatch(streams.get_display_name(path), self._decoder, *arrays)
                return batch, end, bytes_read

            yield read_batch
