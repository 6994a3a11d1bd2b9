"""Converts Arrow arrays to the values of a model's inputs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tensmith.batch.columns import DECIMAL_MARKS, DescribeCell, count_values
from tensmith.records.decoding import Column, Feature, make_column, to_native_fields
from tensmith.runtime import libraries


def wrap_strings(data: NDArray[Any], ends: NDArray[Any]) -> Any:
    offsets = pa.py_buffer(np.concatenate([[0], ends]))
    return pa.Array.from_buffers(pa.large_string(), len(ends), [None, offsets, pa.py_buffer(data)])


def unwrap_strings(strings: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """The inverse of `wrap_strings`. A null becomes an empty string."""
    strings = strings.cast(pa.large_string())
    if strings.null_count:
        strings = strings.fill_null("")
    _, offset_buffer, data = strings.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)[strings.offset :][: len(strings) + 1]
    return np.frombuffer(data, np.uint8)[offsets[0] : offsets[-1]], offsets[1:] - offsets[0]


def parse_text(
    name: str,
    feature: Feature,
    cells: Any,
    column_count: int,
    decimal_mark: str,
    describe: DescribeCell,
) -> Column:
    """`cells` holds strings in row-major order. SQL casts would round 1.5 to an integer."""
    (decoded,) = libraries.load_records().decode_cells(
        to_native_fields(name, feature),
        *unwrap_strings(cells),
        column_count,
        DECIMAL_MARKS.index(decimal_mark),
        describe,
    )
    return make_column(feature, decoded)


def _convert_scalars(
    name: str, dtype: np.dtype[Any], array: Any, decimal_mark: str, describe: Callable[[int], str]
) -> NDArray[Any]:
    if pa.types.is_boolean(array.type):
        array = array.cast(pa.uint8())
    if not pa.types.is_integer(array.type) and not pa.types.is_floating(array.type):
        if not pa.types.is_string(array.type) and not pa.types.is_decimal(array.type):
            raise ValueError(f"{describe(0)}: the column has type {array.type}, not a numeric type")
        feature = Feature(dtype, (1,))
        return parse_text(name, feature, array, 1, decimal_mark, lambda i, _: describe(i)).values
    is_integer = dtype.kind in "biu"
    if is_integer and array.null_count:
        raise ValueError(
            f"{describe(pc.index(array.is_null(), True).as_py())}: the cell is empty, and the "
            f"input {name!r} is not floating-point, so it cannot be NaN"
        )
    values = array.to_numpy(zero_copy_only=False)
    with np.errstate(all="ignore"):
        converted: NDArray[Any] = values.astype(dtype)
    is_invalid = converted != values if is_integer else np.isinf(converted) & np.isfinite(values)
    if is_invalid.any():
        index = int(is_invalid.argmax())
        raise ValueError(
            f"{describe(index)}: the {dtype} input {name!r} cannot hold {values[index]}"
        )
    return converted


def _convert_column(
    name: str, feature: Feature, array: Any, decimal_mark: str, describe: Callable[[int], str]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The values of a column of scalars or nested lists, and the end of each row in them."""
    step = count_values(feature)
    ends = np.arange(1, len(array) + 1)
    is_null = array.is_null().to_numpy(zero_copy_only=False)
    while pa.types.is_list(array.type):
        lengths = pc.list_value_length(array).fill_null(0).to_numpy()
        ends = np.concatenate([[0], lengths.cumsum()])[ends]
        array = array.flatten()
    # A null list is an empty cell for each of its values.
    is_null_list = is_null & (np.diff(ends, prepend=0) == 0)
    if is_null_list.any():
        indices = np.insert(np.arange(len(array)), np.repeat(ends[is_null_list], step), -1)
        array = array.take(pa.array(indices, mask=indices < 0))
        ends = ends + is_null_list.cumsum() * step
    lengths = np.diff(ends, prepend=0)
    is_invalid = lengths % step != 0 if None in feature.shape else lengths != step
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise ValueError(
            f"{describe(row)}: the cell has {lengths[row]} values, but the input {name!r} takes "
            f"{'a multiple of ' * (None in feature.shape)}{step} from it; --feature {name}=A,B,... "
            "lists a column for each value"
        )

    def describe_value(index: int) -> str:
        return describe(min(int(np.searchsorted(ends, index, "right")), len(ends) - 1))

    return _convert_scalars(name, feature.dtype, array, decimal_mark, describe_value), ends


def convert_columns(
    name: str, feature: Feature, arrays: Sequence[Any], decimal_mark: str, describe: DescribeCell
) -> Column:
    """Joins typed columns: one for the entire input, or one for each of its values."""

    def bind_column(index: int) -> Callable[[int], str]:
        return lambda row: describe(row, index)

    part = feature if len(arrays) == 1 else Feature(feature.dtype, (1,))
    converted = [
        _convert_column(name, part, array, decimal_mark, bind_column(index))
        for index, array in enumerate(arrays)
    ]
    values = np.stack([values for values, _ in converted], axis=1).reshape(-1)
    return Column(values, converted[0][1] * len(arrays), np.empty(0, np.int64))
