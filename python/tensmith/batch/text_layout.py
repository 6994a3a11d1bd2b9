"""Detects the header, the delimiter and the decimal mark of a text table from its first lines.

A generic sniffer skips rows that do not match its guess. Here a line is a header only if it names
the model's inputs, and only lines above a header are skipped.
"""

import contextlib
import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tensmith.batch.columns import (
    Selection,
    TableOptions,
    check_selection,
    count_values,
    select_columns,
)

# Next to a semicolon or a tab, a comma is a decimal mark.
_DELIMITERS = ";\t,|"
_MAX_TITLE_LINES = 100
_NUMBER = re.compile(r"[-+]?([\d.,]*\d[\d.,]*(e[-+]?\d+)?|inf|infinity|nan)|true|false", re.I)
# Lines with a number whose mark, unlike that of 1,234, cannot be a thousands separator.
_DECIMAL_PATTERNS = {
    name: re.compile(
        rf"^(?![-+]?[1-9]\d{{0,2}}[.,]\d{{3}}$)[-+]?\d*[{mark}]\d+(e[-+]?\d+)?$", re.I | re.M
    )
    for name, mark in (("point", "."), ("comma", ","))
}


class TextLayout(NamedTuple):
    header_line_count: int
    delimiter: str
    selection: Selection | None  # None if the inputs take the columns by position.
    decimal_mark: str
    keeps_blank_lines: bool  # In a table of one column, a blank line is an empty cell.


class _Header(NamedTuple):
    line_count: int  # Including the lines above it.
    delimiter: str
    selection: Selection


def _parse_rows(lines: Sequence[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yields the last line number and the cells of each row that is not empty."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    with contextlib.suppress(csv.Error):  # The wrong delimiter may make a cell too long.
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells


def _count_numbers(cells: Sequence[str]) -> int:
    return len(list(filter(_NUMBER.fullmatch, cells)))


def _find_delimiter(lines: Sequence[str]) -> str:
    text = "\n".join(line.strip(" \r\n") for line in lines if line.strip())
    return next((delimiter for delimiter in _DELIMITERS + " " if delimiter in text), ",")


def _find_header(lines: Sequence[str], options: TableOptions, source: str) -> _Header | None:
    """The first row above the data with the most matching names, if there is any such row."""
    may_be_numeric = options.skip_header or options.column_lists or options.passthrough
    min_data_width = min(sum(map(count_values, options.features.values())), 2)
    if not options.column_lists and not options.passthrough:
        lines = [line.removeprefix("# ") for line in lines]  # As numpy.savetxt writes a header.
    headers = []
    for delimiter in _DELIMITERS + " ":
        for line_count, cells in _parse_rows(lines[:_MAX_TITLE_LINES], delimiter):
            is_data = min_data_width <= _count_numbers(cells) == len(list(filter(None, cells)))
            if not is_data or (may_be_numeric and line_count == 1):
                # Words of a title may repeat, or equal an input's name.
                if delimiter == " " and line_count > 1:
                    break
                selection = select_columns(cells, options, source)
                headers.append(_Header(line_count, delimiter, selection))
            if is_data:
                break
    return min(
        headers,
        key=lambda header: (
            len(header.selection.missing_names),
            header.delimiter == " " and _find_delimiter(lines[header.line_count :]) != " ",
            header.line_count,
            header.delimiter != _find_delimiter(lines[header.line_count - 1 : header.line_count]),
        ),
        default=None,
    )


def _assign_by_position(header: _Header, options: TableOptions, source: str) -> Selection:
    """Applies --skip-header, unless the header names an input at another position."""
    selection = header.selection
    indices = sorted(set(range(len(selection.column_names))) - set(selection.passthrough.values()))
    fixed_count = sum(count_values(f) for f in options.features.values() if None not in f.shape)
    inputs, start = {}, 0
    for name, feature in options.features.items():
        count = (
            max(len(indices) - fixed_count, 0) if None in feature.shape else count_values(feature)
        )
        inputs[name] = indices[start : start + count]
        start += count
        if not set(selection.inputs[name]) <= set(inputs[name]):
            raise ValueError(
                f"{source}: the header has {name!r} in column {selection.inputs[name][0] + 1}, but "
                "--skip-header would read it from another; map the columns with --feature "
                "INPUT=COLUMN,..."
            )
    if options.passthrough and start != len(indices):
        raise ValueError(
            f"{source} has {len(indices)} columns besides --passthrough, but the model's inputs "
            f"take {start}; map the columns with --feature INPUT=COLUMN,..."
        )
    missing_names = [name for name in options.passthrough if name not in selection.passthrough]
    return selection._replace(inputs=inputs, missing_names=missing_names)


def _choose_header(lines: Sequence[str], options: TableOptions, source: str) -> _Header | None:
    """None if the inputs take the columns by position."""
    first_row = next(_parse_rows(lines, _find_delimiter(lines)), None)
    if first_row is None:
        return None
    header = _find_header(lines, options, source)
    needs_names = options.column_lists or options.passthrough
    if header is None or not header.selection.used_indices:
        if not needs_names and (options.skip_header or _count_numbers(first_row[1])):
            return None
        header = header or _Header(0, ",", select_columns(first_row[1], options, source))
    if options.skip_header and not options.column_lists:
        selection = header.selection
        names_every_value = not selection.missing_names and all(
            feature.shape == (len(selection.inputs[name]),)
            for name, feature in options.features.items()
        )
        order = list(itertools.chain(*selection.inputs.values()))
        is_in_order = order == list(range(len(selection.column_names)))
        if not names_every_value or (is_in_order and header.line_count == 1):
            header = header._replace(selection=_assign_by_position(header, options, source))
            if not options.passthrough:
                return None
    hint = "" if needs_names else ", or take them by position with --skip-header"
    check_selection(header.selection, options, source, hint)
    return header


def _find_decimal_mark(cells: Iterable[str], delimiter: str) -> str:
    text = "\n".join(cells)
    marks = (name for name, pattern in _DECIMAL_PATTERNS.items() if pattern.search(text))
    return next(marks, "unknown" if delimiter == ";" else "point")


def _detect_positional_layout(
    lines: Sequence[str], options: TableOptions, source: str
) -> TextLayout:
    features = options.features.values()
    is_ragged = any(None in feature.shape for feature in features)
    value_count = sum(map(count_values, features))
    line_count = int(options.skip_header)
    header, data = lines[:line_count], lines[line_count:]
    delimiter = _find_delimiter(data)
    # Below "a;b", the row "30,5" is one cell.
    if "".join(header).count(_find_delimiter(lines)) + 1 == value_count:
        delimiter = _find_delimiter(lines)
    rows = [row for _, row in _parse_rows(data, delimiter)]
    # Below "id,a,b", the last cell of "7,30," is not padding.
    for _, names in _parse_rows(header, delimiter):
        if rows and not is_ragged and any(names[value_count:]) and len(names) == len(rows[0]):
            raise ValueError(
                f"{source} has {len(names)} columns, but the model's inputs take {value_count}; "
                "map the columns with --feature INPUT=COLUMN,..."
            )
    mark = options.decimal_mark or _find_decimal_mark(itertools.chain(*rows), delimiter)
    return TextLayout(line_count, delimiter, None, mark, is_ragged or value_count == 1)


def detect_layout(lines: Sequence[str], options: TableOptions, source: str) -> TextLayout:
    header = _choose_header(lines, options, source)
    if header is None:
        return _detect_positional_layout(lines, options, source)
    line_count, delimiter, selection = header
    indices = list(itertools.chain(*selection.inputs.values()))
    names = list(selection.column_names)
    for _, row in _parse_rows(lines[: line_count - 1][-1:], delimiter):
        if len(row) == len(names) and _count_numbers([row[i] for i in indices]) == len(indices):
            raise ValueError(
                f"{source}: line {line_count - 1} contains data, but the header is in line "
                f"{line_count}; move the header above the data"
            )
    rows = [row for _, row in _parse_rows(lines[line_count:], delimiter)]
    while rows and len(names) > len(rows[0]) and not names[-1]:  # A trailing delimiter.
        names.pop()
    cells = (row[index] for row in rows for index in indices if index < len(row))
    mark = options.decimal_mark or _find_decimal_mark(cells, delimiter)
    selection = selection._replace(column_names=names)
    return TextLayout(line_count, delimiter, selection, mark, len(names) == 1)
