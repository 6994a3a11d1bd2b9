"""Partitions the records of files among independent readers."""

from collections.abc import Sequence
from typing import NamedTuple

from tensmith.records import formats
from tensmith.records.streams import NO_END, Options, Path, get_display_name, get_file_size
from tensmith.runtime import libraries


class Span(NamedTuple):
    path: Path
    begin: int = 0
    end: int = NO_END


def select_shard(
    paths: Sequence[Path], options: Options, index: int, count: int
) -> tuple[list[Span], slice | None]:
    """Returns the byte ranges to read, and the slice of their records to keep, if any."""
    count = formats.check_integer(count, 1, "the number of shards")
    if formats.check_integer(index, 0, "the shard's index") >= count:
        raise ValueError(f"the shard's index must be below the shard count {count}, not {index}")
    sizes = [get_file_size(path) for path in paths]
    if count == 1 or None in sizes or any(_is_compressed(path, options) for path in paths):
        if len(paths) >= count:
            return [Span(path) for path in paths[index::count]], None
        return [Span(path) for path in paths], slice(index, None, count)

    total = sum(filter(None, sizes))
    low, high = total * index // count, total * (index + 1) // count
    has_magic = options.format == formats.get_framing("recordio", "dmlc")
    spans = []
    for path, size in zip(paths, sizes, strict=True):
        if size and low < min(high, size) and high > 0:
            # Searching for the magic number skips corrupt data, so the previous shard must read it.
            end = _find_record_start(path, options, high) if has_magic and high < size else high
            spans.append(Span(path, _find_record_start(path, options, max(low, 0)), end))
        low, high = low - (size or 0), high - (size or 0)
    return spans, None


def _is_compressed(path: Path, options: Options) -> bool:
    compression = formats.COMPRESSIONS[options.compression]
    if compression != "auto":
        return compression != "none"
    with open(path, "rb") as file:
        detect = libraries.load_records().is_compressed
        return bool(detect(file.fileno(), get_display_name(path), options.format))


def _find_record_start(path: Path, options: Options, target: int) -> int:
    with open(path, "rb") as file:
        find = libraries.load_records().record_start
        return int(find(file.fileno(), get_display_name(path), options.format, target))
