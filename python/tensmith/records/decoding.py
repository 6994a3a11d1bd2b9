"""Turns records into batches of tensors."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensmith.records import formats
from tensmith.runtime import libraries

_MAX_VALUE_COUNT = 1 << 56


class Feature(NamedTuple):
    """The decoding of one feature of each record.

    `dtype` is a NumPy dtype, or `bytes`. `shape` may start with None, and rows are then padded to
    the longest. `default` replaces a missing feature, and is also the padding value.
    """

    dtype: Any = "float32"
    shape: Sequence[int | None] = ()
    default: Any = None
    sparse: bool = False


class Sparse(NamedTuple):
    """Compressed rows, as `scipy.sparse.csr_array` takes them. Positions are flat and row-major."""

    values: NDArray[Any]
    positions: NDArray[np.int64]
    row_starts: NDArray[np.int64]


class Column(NamedTuple):
    """A feature's values, concatenated over rows."""

    values: NDArray[Any]
    row_ends: NDArray[np.int64]
    positions: NDArray[np.int64]


def _get_element_type(dtype: Any) -> str:
    name = "bytes" if dtype is bytes or dtype == "bytes" else np.dtype(dtype).name
    if name not in formats.ELEMENTS:
        raise TypeError(f"cannot decode into {name}; the types are {', '.join(formats.ELEMENTS)}")
    return name


def _check_feature(key: str, feature: Feature) -> Feature:
    if not isinstance(key, str) or not isinstance(feature, Feature):
        raise TypeError(f"features must map each key to a Feature, not {key!r} to {feature!r}")
    shape = tuple(feature.shape) if isinstance(feature.shape, Iterable) else (feature.shape,)
    shape = tuple(
        None if size is None and axis == 0 else formats.check_integer(size, 1, f"a size of {key!r}")
        for axis, size in enumerate(shape)
    )
    if math.prod(filter(None, shape)) > _MAX_VALUE_COUNT:
        raise ValueError(f"the shape of {key!r}, {shape}, is too large")
    dtype = np.dtype(object if _get_element_type(feature.dtype) == "bytes" else feature.dtype)
    return feature._replace(dtype=dtype.newbyteorder("="), shape=shape)


def _encode_default(key: str, feature: Feature) -> bytes | None:
    if feature.default is None:
        return None
    if feature.dtype == object:
        if not isinstance(feature.default, bytes):
            raise TypeError(f"the default of {key!r} must be bytes, not {feature.default!r}")
        return feature.default
    if feature.sparse:
        return b""
    default = np.asarray(feature.default, feature.dtype)
    return np.broadcast_to(default, tuple(filter(None, feature.shape))).tobytes()


def to_native_fields(key: str, feature: Feature) -> tuple[Any, ...]:
    element_type = _get_element_type("bytes" if feature.dtype == object else feature.dtype)
    return (
        key,
        formats.ELEMENTS.index(element_type),
        math.prod(filter(None, feature.shape)),
        None in feature.shape,
        bool(feature.sparse),
        _encode_default(key, feature),
    )


class Decoder:
    """Validated features, in the native library's representation."""

    def __init__(self, features: Mapping[str, Feature], payload: str) -> None:
        if not isinstance(features, Mapping) or not features:
            raise TypeError(f"features must map one key or more to a Feature, not {features!r}")
        self.features = {key: _check_feature(key, feature) for key, feature in features.items()}
        self._payload = formats.get_choice_index(payload, formats.READABLE_PAYLOADS, "payload")
        ragged = [key for key, feature in self.features.items() if None in feature.shape]
        if payload.lower() in ("raw", "csv") and len(ragged) > 1:
            raise ValueError(
                f"a {payload} record can have one variable-length feature, got {ragged}"
            )
        self._fields = [to_native_fields(key, f) for key, f in self.features.items()]

    def decode_columns(
        self, records: Iterable[Any], describe_record: Callable[[int], str]
    ) -> list[Column]:
        """`describe_record` formats the location of an invalid record from its index."""
        decoded = libraries.load_records().decode(
            self._payload, self._fields, describe_record, *records
        )
        return list(map(make_column, self.features.values(), decoded))

    def decode_batch(self, records: Iterable[bytes], first: int = 0) -> dict[str, Any]:
        columns = self.decode_columns(records, lambda index: f"record {first + index}")
        pairs = zip(self.features.items(), columns, strict=True)
        return {key: _reshape_column(feature, column) for (key, feature), column in pairs}


def make_column(feature: Feature, tensors: Iterable[Any]) -> Column:
    """`tensors` are the native library's buffers for one feature."""
    data, row_ends, positions, string_ends = (tensor.numpy() for tensor in tensors)
    if feature.dtype == object:
        return Column(np.array(split_bytes(data, string_ends), object), row_ends, positions)
    return Column(data.view(feature.dtype), row_ends, positions)


def split_bytes(data: NDArray[np.uint8], ends: NDArray[np.int64]) -> list[bytes]:
    joined = data.tobytes()
    return [joined[start:end] for start, end in itertools.pairwise([0, *ends.tolist()])]


def _reshape_column(feature: Feature, column: Column) -> Any:
    rows = len(column.row_ends)
    if feature.sparse:
        return Sparse(column.values, column.positions, np.concatenate([[0], column.row_ends]))
    step = tuple(filter(None, feature.shape))
    if None not in feature.shape:
        return column.values.reshape(rows, *step)
    lengths = np.diff(column.row_ends, prepend=0) // math.prod(step)
    longest = int(lengths.max(initial=0))
    if (lengths == longest).all():
        return column.values.reshape(rows, longest, *step)
    padded = np.empty((rows, longest, *step), feature.dtype)
    zero = b"" if feature.dtype == object else 0
    padded[...] = np.asarray(zero if feature.default is None else feature.default, feature.dtype)
    padded[np.arange(longest) < lengths[:, None]] = column.values.reshape(-1, *step)
    return padded


def decode(
    records: Iterable[bytes], features: Mapping[str, Feature], payload: str = "example"
) -> dict[str, Any]:
    """An array for each feature, with a row for each record.

    `payload` is "example", "recordio-protobuf", "raw" or "csv".
    """
    return Decoder(features, payload).decode_batch(records)


def batches(
    records: Iterable[bytes],
    features: Mapping[str, Feature],
    batch_size: int,
    payload: str = "example",
) -> Iterator[dict[str, Any]]:
    """Decodes `batch_size` records at a time; the last batch may be smaller."""
    decoder = Decoder(features, payload)
    size = formats.check_integer(batch_size, 1, "the batch size")
    remaining = iter(records)
    groups = iter(lambda: list(itertools.islice(remaining, size)), [])
    return map(decoder.decode_batch, groups, itertools.count(0, size))
