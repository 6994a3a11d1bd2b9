"""Matches a table's columns to a model's inputs by name."""

import collections
import math
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from tensmith.records.decoding import Feature

# In the order of the native DecimalMark.
DECIMAL_MARKS = ("point", "comma", "unknown")
_MAX_LISTED_NAMES = 20
# Parquet output is staged as an Arrow IPC stream, so that a job can resume.
ARROW_PAYLOAD = "arrow"

# The prefix of an error message, for a row index and an index among the input's columns.
DescribeCell = Callable[[int, int], str]


class TableOptions(NamedTuple):
    features: Mapping[str, Feature]  # By input name.
    column_lists: Mapping[str, Sequence[str]]  # The values of --feature, by input name.
    passthrough: Sequence[str]
    output_payload: str
    decimal_mark: str | None
    skip_header: bool


class Selection(NamedTuple):
    """The column indices of each input and of each passthrough column that a table has."""

    column_names: Sequence[str]
    inputs: dict[str, list[int]]
    passthrough: dict[str, int]
    missing_names: list[str]

    @property
    def used_indices(self) -> list[int]:
        indices = {index for item in self.inputs.values() for index in item}
        return sorted(indices | set(self.passthrough.values()))

    def describe_cells(
        self, describe_row: Callable[[int], str], column_indices: Sequence[int]
    ) -> DescribeCell:
        names = [self.column_names[index] for index in column_indices]
        return lambda row, column: f"{describe_row(row)}, column {names[column]!r}"


def normalize_name(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def count_values(feature: Feature) -> int:
    """Returns the value count of one row. A ragged feature accepts any multiple of it."""
    return math.prod(filter(None, feature.shape))


def split_names(lists: Iterable[str]) -> list[str]:
    return [name.strip() for text in lists for name in text.split(",")]


def select_columns(column_names: Sequence[str], options: TableOptions, source: str) -> Selection:
    indices_by_name = collections.defaultdict(list)
    for index, name in enumerate(column_names):
        indices_by_name[normalize_name(name)].append(index)
    missing_names = []

    def has_column(name: str) -> bool:
        return normalize_name(name) in indices_by_name

    def find_indices(name: str, is_explicit: bool) -> list[int]:
        indices = indices_by_name.get(normalize_name(name), [])
        exact = [index for index in indices if column_names[index].strip() == name]
        is_claimed = [column_names[index].strip() in options.features for index in indices]
        if exact and (is_explicit or all(is_claimed)):
            indices = exact
        if len(indices) > 1:
            raise ValueError(
                f"{source}: the columns {indices[0] + 1} and {indices[1] + 1} both match {name!r}; "
                "rename one"
            )
        if not indices:
            missing_names.append(name)
        return indices

    inputs = {}
    for name, feature in options.features.items():
        names = [name]
        if name in options.column_lists:
            names = []
            for text in options.column_lists[name]:
                names += [text] if has_column(text) else split_names([text])
        elif not has_column(name) and has_column(f"{name}_0") and None not in feature.shape:
            # The columns of CSV output are named like this.
            names = [f"{name}_{index}" for index in range(count_values(feature))]
            if has_column(extra_name := f"{name}_{len(names)}"):
                raise ValueError(
                    f"{source} has a column {extra_name!r}, but the input {name!r} takes only "
                    f"{len(names)} values; list its columns with --feature {name}=A,B,..."
                )
        is_explicit = name in options.column_lists
        inputs[name] = [index for item in names for index in find_indices(item, is_explicit)]
    passthrough = {name: i for name in options.passthrough for i in find_indices(name, True)}
    return Selection(column_names, inputs, passthrough, missing_names)


def check_selection(selection: Selection, options: TableOptions, source: str, hint: str) -> None:
    """`hint` is appended to the error message for a missing column."""
    if selection.missing_names:
        names = [repr(name[:40]) for name in selection.column_names[: _MAX_LISTED_NAMES + 1]]
        names[_MAX_LISTED_NAMES:] = ["..."] * (len(names) > _MAX_LISTED_NAMES)
        raise ValueError(
            f"{source} has no column {selection.missing_names[0]!r}; it has "
            f"{', '.join(names) or 'none'}. Map columns to an input with --feature "
            f"INPUT=COLUMN,...{hint}"
        )
    for name, feature in options.features.items():
        column_count, value_count = len(selection.inputs[name]), count_values(feature)
        is_multiple = None in feature.shape and column_count % value_count == 0
        if column_count not in (1, value_count) and not is_multiple:
            raise ValueError(
                f"the input {name!r} takes {'a multiple of ' * (None in feature.shape)}"
                f"{value_count} values, but --feature lists {column_count} columns"
            )
