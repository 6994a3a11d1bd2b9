"""JSON parsing with diagnostics, and atomic file writes."""

import contextlib
import json
import os
import secrets
from collections.abc import Iterator
from typing import Any, BinaryIO

_MAX_JSON_BYTES = 16 << 20


def read_json(path: str | os.PathLike[str]) -> Any:
    with open(path, "rb") as file:
        content = file.read(_MAX_JSON_BYTES + 1)
    if len(content) > _MAX_JSON_BYTES:
        raise ValueError(f"{os.fspath(path)} is over {_MAX_JSON_BYTES >> 20} MiB of JSON")
    return parse_json(content, os.fspath(path))


def parse_json(content: str | bytes, source_name: str) -> Any:
    try:
        return json.loads(content, object_pairs_hook=_merge_unique_keys)
    except json.JSONDecodeError as error:
        excerpt = error.doc[error.pos : error.pos + 20].partition("\n")[0]
        raise ValueError(
            f"cannot read {source_name} as JSON: line {error.lineno}, column {error.colno} has "
            f"{repr(excerpt) if excerpt else 'nothing'} ({error.msg})"
        ) from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"cannot read {source_name} as JSON: {error}") from None


def _merge_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    merged = dict(pairs)
    for key, value in pairs:
        if merged[key] is not value and merged[key] != value:
            raise ValueError(f"the key {key!r} has two values")
    return merged


def check_not_overwritten(
    output_path: str | os.PathLike[str], input_path: str | os.PathLike[str], input_role: str
) -> None:
    """Raises ValueError if both are one regular file, under any names or links."""
    paths = os.fspath(output_path), os.fspath(input_path)
    if all(map(os.path.isfile, paths)) and os.path.samefile(*paths):
        raise ValueError(f"the output {paths[0]} would replace the {input_role} {paths[1]}")


@contextlib.contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yields a temporary file, which replaces `path` if the block ends without an exception."""
    destination = os.path.realpath(path)
    if os.path.exists(destination) and not os.path.isfile(destination):
        # A device or a pipe cannot be replaced, and a directory raises the correct error here.
        with open(path, "wb") as stream:
            yield stream
        return
    temporary = os.path.join(os.path.dirname(destination), f".tensmith-{secrets.token_hex(8)}")
    try:
        with open(temporary, "xb") as file:
            if os.path.exists(destination):
                os.chmod(temporary, os.stat(destination).st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, destination)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            os.remove(temporary)
