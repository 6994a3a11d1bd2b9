"""Opens native streams."""

import os
import stat
from typing import Any, NamedTuple

from tensmith.records import formats
from tensmith.runtime import libraries

Path = str | os.PathLike[str]

STANDARD_STREAM = "-"
MAX_RECORD_BYTES = 1 << 30
NO_END = 2**63 - 1


class Options(NamedTuple):
    format: int
    compression: int
    max_record_bytes: int
    skip_corrupt: int
    prefetch: bool
    timeout: float | None


def create_options(
    format: str,
    dialect: str | None = None,
    compression: str | None = "auto",
    max_record_bytes: int = MAX_RECORD_BYTES,
    skip_corrupt: int = 0,
    prefetch: bool = True,
    timeout: float | None = None,
) -> Options:
    framing = formats.get_framing(format, dialect)
    if skip_corrupt and format.lower() != "tfrecord":
        raise ValueError(
            f"only TFRecord has checksums, so skip_corrupt must be 0 for the format {format!r}"
        )
    if timeout is not None and not timeout > 0:
        raise ValueError(f"the timeout must be a positive number of seconds, not {timeout}")
    return Options(
        framing,
        formats.get_choice_index(compression or "none", formats.COMPRESSIONS, "compression"),
        formats.check_integer(max_record_bytes, 0, "max_record_bytes"),
        formats.check_integer(skip_corrupt, 0, "the number of corrupt records to skip"),
        bool(prefetch),
        None if timeout is None else float(timeout),
    )


def get_display_name(path: Path) -> str:
    return "standard input" if path == STANDARD_STREAM else os.fsdecode(path)


def get_file_size(path: Path) -> int | None:
    """Returns None for a non-regular file. Raises OSError for a missing file or a directory."""
    if path == STANDARD_STREAM:
        return None
    status = os.stat(os.fspath(path))
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(f"{get_display_name(path)} is a directory; pass the files in it")
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def open_descriptor(path: Path) -> int:
    """Does not wait for a named pipe's writer."""
    return os.dup(0) if path == STANDARD_STREAM else os.open(path, os.O_RDONLY | os.O_NONBLOCK)


def adopt_descriptor(
    descriptor: int,
    name: str,
    options: Options,
    begin: int = 0,
    end: int = NO_END,
    stream_class: Any = None,
) -> Any:
    """Takes `descriptor`, and streams the records that start in [begin, end).

    `begin` must be a record boundary.
    """
    try:
        settings = {**options._asdict(), "begin": begin, "end": end}
        return (stream_class or libraries.load_records().Stream)(descriptor, name, settings)
    finally:
        os.close(descriptor)


def open_stream(path: Path, options: Options, begin: int = 0, end: int = NO_END) -> Any:
    return adopt_descriptor(open_descriptor(path), get_display_name(path), options, begin, end)
