"""Groups rows into model calls, such that neither the batch size nor padding changes a result."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.records.decoding import Column, Feature
from tensmith.runtime import libraries
from tensmith.runtime.model import Model
from tensmith.runtime.typed_function import TensorSpec

# A default batch takes tens of milliseconds, or is the largest that fits in cache.
_BATCH_OPERATIONS = 4e9
_BATCH_BYTES = 1 << 20
_MAX_BATCH_SIZE = 1024
_MAX_TABLE_ROWS = 1 << 15
_MAX_TABLE_BYTES = 1 << 22
_MIN_TABLE_READS_PER_SHARD = 8
_LENGTH_HINT = 64
# A row may take another kernel path next to an outlier, which changes its rounding.
_PADDING_TOLERANCE = 1e-4

Array = NDArray[Any]


def _is_batched(specs: Sequence[TensorSpec], inputs: Sequence[TensorSpec]) -> bool:
    """Exporters often give each input's batch dimension a different symbolic name."""
    batch_dimensions = {spec.shape[0] for spec in inputs if spec.shape}
    is_consistent = len(batch_dimensions) == 1 or all(isinstance(x, str) for x in batch_dimensions)
    return is_consistent and all(spec.shape and spec.shape[0] in batch_dimensions for spec in specs)


def _make_fill_values(dtype: np.dtype[Any]) -> Array:
    """Padding that a reduction, a sort or a softmax over the batch axis cannot all ignore."""
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.array([0, 1, limits.max, limits.min, 2], dtype)
    return np.array([0, 1, 6e4, -6e4, np.nan]).astype(dtype)


def _are_close(actual: Array, expected: Array) -> bool:
    if actual.shape != expected.shape or "float" not in expected.dtype.name:
        return np.array_equal(actual, expected)
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    magnitudes = np.where(np.isfinite(expected), np.abs(expected), 0)
    scale = magnitudes.max(tuple(range(1, expected.ndim)), keepdims=True, initial=0)
    return np.allclose(actual, expected, 0, _PADDING_TOLERANCE * scale, equal_nan=True)


class Runner:
    """Thread-safe.

    With a dynamic batch size, rows share a call only if they are known to be independent. A fixed
    batch size takes consecutive groups of `group_size` rows, so `run_rows` must start on a group
    boundary.
    """

    def __init__(self, model: Model, batch_size: int | None, assume_independent: bool) -> None:
        if not model.inputs:
            raise ValueError("the model must have at least 1 input to receive the records, got 0")
        self.model = model
        inputs = model.inputs
        # Without a batch axis on every input and output, each record is a separate call.
        self._batches_outputs = _is_batched([*inputs, *model.outputs], inputs)
        self._batches_inputs = self._batches_outputs or (
            _is_batched(inputs, inputs)
            and isinstance(inputs[0].shape[0], str)
            and any(len(spec.shape) > 1 for spec in inputs)
        )
        batch_dimension = inputs[0].shape[0] if self._batches_outputs else 1
        self._is_dynamic = isinstance(batch_dimension, str)
        self.group_size = batch_dimension if isinstance(batch_dimension, int) else 1
        self.may_mix_rows = batch_dimension != 1 and not (
            model.has_independent_rows or assume_independent
        )
        self._shapes = [self._get_row_shape(spec) for spec in inputs]
        self.features = {}
        for spec, shape in zip(inputs, self._shapes, strict=True):
            step = math.prod(size for size in shape if size >= 0)
            self.features[spec.name] = Feature(spec.dtype, (None, step) if -1 in shape else (step,))

        self._group_operations, self._group_bytes = self._estimate_group_cost()
        # The default depends only on the model, so results are reproducible.
        batch_size = batch_size or self._fit_row_count(_MAX_BATCH_SIZE, _BATCH_BYTES)
        self.batch_size = -(-batch_size // self.group_size) * self.group_size
        is_unconstrained = self._is_dynamic and not self.may_mix_rows
        self._rows_per_call = self.batch_size if is_unconstrained else self.group_size

    def _get_row_shape(self, spec: TensorSpec) -> tuple[int, ...]:
        sizes = spec.shape[1:] if self._batches_inputs else spec.shape
        shape = tuple(size if isinstance(size, int) else -1 for size in sizes)
        if shape.count(-1) > 1:
            raise ValueError(
                f"a record's length cannot determine more than one dynamic dimension of {spec}; "
                "compile the model with --input-shapes"
            )
        return shape

    def _estimate_group_cost(self) -> tuple[float, int]:
        inputs = {}
        for spec, shape in zip(self.model.inputs, self._shapes, strict=True):
            sizes = [_LENGTH_HINT if size < 0 else size for size in shape]
            inputs[spec.name] = np.ones(
                [self.group_size] * self._batches_inputs + sizes, spec.dtype
            )
        byte_count = sum(array.nbytes for array in inputs.values())
        byte_count += sum(
            math.prod(n for n in spec.shape if isinstance(n, int)) * spec.dtype.itemsize
            for spec in self.model.outputs
        )
        operations = _BATCH_OPERATIONS / 32
        # The model may reject synthetic inputs.
        with contextlib.suppress(ValueError, ArithmeticError):
            operations = sum(launch.operations for launch in self.model.profile(inputs))
        return operations or 1, byte_count or 1

    def _fit_row_count(self, max_rows: int, max_bytes: int) -> int:
        """Returns a multiple of `group_size` within both limits and `_BATCH_OPERATIONS`."""
        groups = min(_BATCH_OPERATIONS / self._group_operations, max_bytes / self._group_bytes)
        power_of_two = 1 << max(int(groups).bit_length() - 1, 0)
        return min(power_of_two, max(max_rows // self.group_size, 1)) * self.group_size

    def get_table_batch_size(self, shard_size: int) -> int:
        """A query takes milliseconds to start, so each one parses the rows of several calls."""
        max_rows = min(_MAX_TABLE_ROWS, shard_size // _MIN_TABLE_READS_PER_SHARD)
        call_count = self._fit_row_count(max_rows, _MAX_TABLE_BYTES) // self.batch_size
        return self.batch_size * max(call_count, 1)

    def make_empty_outputs(self) -> list[Array]:
        outputs = []
        for spec in self.model.outputs:
            shape = [size if isinstance(size, int) else 0 for size in spec.shape]
            outputs.append(np.empty([0, *shape[self._batches_outputs :]], spec.dtype))
        return outputs

    def run_rows(self, columns: Sequence[Column]) -> Iterator[list[Array]]:
        """Yields the outputs of consecutive ranges of rows."""
        for inputs in self._split_by_length(columns):
            call_count, remainder = divmod(len(inputs[0]), self._rows_per_call)
            boundary = len(inputs[0]) - remainder
            if call_count > 1:
                yield from self._call_repeatedly([x[:boundary] for x in inputs], call_count)
            elif call_count:
                yield self._call_model([x[:boundary] for x in inputs])
            if remainder:
                call = self._call_model if self._is_dynamic else self._call_padded
                yield call([x[boundary:] for x in inputs])

    def _split_by_length(self, columns: Sequence[Column]) -> Iterator[list[Array]]:
        """Records share a call only if their lengths agree: padding could change the results."""
        row_count = len(columns[0].row_ends)
        boundaries = {0, row_count}
        for column, shape in zip(columns, self._shapes, strict=True):
            if -1 in shape:
                changes = np.flatnonzero(np.diff(column.row_ends, 2, prepend=0)) + 1
                boundaries.update(changes)
                if self.may_mix_rows:  # The next group still starts at a multiple of its size.
                    boundaries.update(np.minimum(changes + -changes % self.group_size, row_count))
        for start, stop in itertools.pairwise(sorted(boundaries)):
            inputs = []
            for column, shape in zip(columns, self._shapes, strict=True):
                first = column.row_ends[start - 1] if start else 0
                values = column.values[first : column.row_ends[stop - 1]]
                inputs.append(values.reshape(stop - start, *shape))
            yield inputs

    def _call_model(self, inputs: list[Array]) -> list[Array]:
        result = self.model(*(inputs if self._batches_inputs else [x[0, ...] for x in inputs]))
        outputs = result if type(result) is tuple else (result,)
        return [y if self._batches_outputs else y[None] for y in outputs]

    def _call_repeatedly(self, inputs: list[Array], call_count: int) -> Iterator[list[Array]]:
        batch_axis = (self._rows_per_call,) * self._batches_inputs
        arguments = [
            (x.dtype.name, batch_axis + x.shape[1:], x.reshape(-1).view(np.uint8)) for x in inputs
        ]
        specs = self.model.outputs
        results = libraries.load_records().call_repeatedly(
            self.model.function, call_count, arguments, len(specs)
        )
        values, shapes = [], []
        for spec, (data, extents) in zip(specs, results, strict=True):
            values.append(data.numpy().view(spec.dtype))
            shapes.append(extents.numpy().reshape(call_count, len(spec.shape)))
        changes = np.flatnonzero(np.diff(np.hstack(shapes), axis=0).any(axis=1)) + 1
        for start, stop in itertools.pairwise([0, *changes, call_count]):
            outputs = []
            for index, shape in enumerate(shapes):
                size = (stop - start) * shape[start].prod()
                y, values[index] = values[index][:size], values[index][size:]
                row_shape = shape[start][int(self._batches_outputs) :]
                outputs.append(y.reshape((stop - start) * self._rows_per_call, *row_shape))
            yield outputs

    def _call_padded(self, inputs: list[Array]) -> list[Array]:
        row_count = len(inputs[0])
        padded = [x[np.minimum(np.arange(self.group_size), row_count - 1)] for x in inputs]
        outputs = [y[:row_count].copy() for y in self._call_model(padded)]
        if not self.may_mix_rows:
            return outputs
        for fill_values in zip(*(_make_fill_values(x.dtype) for x in inputs), strict=True):
            # One input at a time, since the model may reject the fill value of another.
            for index, fill_value in enumerate(fill_values):
                refilled = [x.copy() if i == index else x for i, x in enumerate(padded)]
                refilled[index][row_count:] = fill_value
                try:
                    actual = [y[:row_count] for y in self._call_model(refilled)]
                except (ValueError, ArithmeticError):
                    continue
                if not all(map(_are_close, actual, outputs)):
                    raise ValueError(
                        f"the model mixes the rows of its fixed batch of {self.group_size}, so "
                        f"padding these {row_count} would change their results; provide a multiple "
                        f"of {self.group_size} rows, compile with another batch size in "
                        "--input-shapes, or pass --independent-rows to pad with the last row"
                    )
        return outputs
