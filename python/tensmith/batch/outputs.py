"""Writes results atomically, with checkpoints from which a killed job resumes."""

import contextlib
import fcntl
import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from tensmith._util.files import atomic_write
from tensmith.batch.encoder import EncodedRows

STATE_VERSION = 1
DONE_FILE = "_SUCCESS"
_PART = re.compile(r"part-\d{5,}\.[a-z.]+")


class Checkpoint(NamedTuple):
    """The committed progress of a job."""

    model: str = ""  # These three are digests. The last covers the inputs read so far.
    options: str = ""
    inputs: str = ""
    input: int = 0
    offset: int = 0
    shards: int = 0
    rows: int = 0
    size: int = 0  # In bytes, for single-file output.


def _format_npy_header(row_type: np.dtype[Any], rows: int) -> bytes:
    """The header's length is independent of `rows`, so it can be rewritten in place."""
    description = ascii(np.lib.format.dtype_to_descr(row_type.base))
    shape = f"({rows:20}, {', '.join(map(str, row_type.shape))})"
    text = f"{{'descr': {description}, 'fortran_order': False, 'shape': {shape}}}"
    padded = text.ljust(len(text) + -(len(text) + 11) % 64) + "\n"
    return np.lib.format.magic(1, 0) + len(padded).to_bytes(2, "little") + padded.encode()


def is_stream(path: str) -> bool:
    is_special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return path == "-" or is_special


class Output:
    """A non-seekable output: standard output, a pipe or a device."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._header: bytes | None = None  # None until the file has one, even an empty one.

    def read_checkpoint(self) -> Checkpoint:
        return Checkpoint()

    def resume_from(self, checkpoint: Checkpoint) -> None:
        """Discards whatever was written after the checkpoint."""

    def write_rows(self, encoded: EncodedRows) -> None:
        if self._header is None:
            self._header = encoded.header
            self._file.write(encoded.header)
        elif self._header and encoded.header and encoded.header != self._header:
            raise ValueError(
                "the batches' results differ in column count or dtype, which a table cannot "
                "store; use --output-format jsonl"
            )
        self._file.write(encoded.data)
        self._file.flush()

    def commit_shard(self, checkpoint: Checkpoint) -> None:
        """Commits the current shard."""

    def finish_job(self, checkpoint: Checkpoint, empty_result: EncodedRows) -> None:
        """Commits the last shard. `empty_result` is the encoding of zero rows."""
        if self._header is None:
            self.write_rows(empty_result)


class _ResumableOutput(Output):
    """Writes results to a hidden partial file, and the latest checkpoint to a state file."""

    def __init__(
        self, partial: str, state: str, suffix: str, exit_stack: contextlib.ExitStack
    ) -> None:
        self._partial_path, self._state_path = partial, state
        self._is_parquet = suffix == ".parquet"
        self._rows = 0
        self._row_type: np.dtype[Any] | None = None
        self._open_partial_file()
        exit_stack.callback(self._close_partial_file)

    def _open_partial_file(self) -> None:
        descriptor = os.open(self._partial_path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        self._file = open(descriptor, "r+b")  # noqa: SIM115
        self._header = None

    def _close_partial_file(self) -> None:
        with contextlib.suppress(OSError):  # Buffered data is after the checkpoint.
            self._file.close()

    def read_checkpoint(self) -> Checkpoint:
        try:
            with open(self._state_path, "rb") as file:
                state = json.load(file)
            if state["version"] == STATE_VERSION:
                return Checkpoint(**{name: state[name] for name in Checkpoint._fields})
        except FileNotFoundError:
            return Checkpoint()
        except (ValueError, TypeError, KeyError):
            pass
        raise ValueError(
            f"the checkpoint {self._state_path} is corrupt or from a newer tensmith; use --restart"
        )

    def write_rows(self, encoded: EncodedRows) -> None:
        if encoded.row_type is not None:
            if self._row_type is None:
                self._row_type = encoded.row_type
            if encoded.row_type != self._row_type:
                raise ValueError(
                    f"the results differ in shape ({self._row_type} and {encoded.row_type}), which "
                    "npy cannot store; use --output-format jsonl"
                )
            if self._file.tell() == 0:
                self._file.write(_format_npy_header(self._row_type, 0))
        super().write_rows(encoded)
        self._rows += encoded.rows

    def _sync_partial_file(self) -> None:
        self._file.flush()
        if self._row_type is not None:
            os.pwrite(self._file.fileno(), _format_npy_header(self._row_type, self._rows), 0)
        os.fsync(self._file.fileno())

    def _publish_partial_file(self, path: str) -> None:
        """Renames or converts the partial file to `path`."""
        self._sync_partial_file()
        if not self._is_parquet:
            os.replace(self._partial_path, path)
            return
        from tensmith.batch.tables.writing import write_parquet

        self._file.seek(0)
        with atomic_write(path) as file:
            write_parquet(self._file, file)
        os.remove(self._partial_path)

    def _save_checkpoint(self, checkpoint: Checkpoint) -> None:
        with atomic_write(self._state_path) as file:
            file.write(json.dumps({"version": STATE_VERSION, **checkpoint._asdict()}).encode())


class _FileOutput(_ResumableOutput):
    def __init__(self, path: str, suffix: str, exit_stack: contextlib.ExitStack) -> None:
        self._path, self._is_npy = os.path.realpath(path), suffix == ".npy"
        directory, name = os.path.split(self._path)
        hidden = os.path.join(directory, f".{name}")
        try:
            super().__init__(f"{hidden}.partial", f"{hidden}.job", suffix, exit_stack)
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None
        _lock_output(self._file.fileno(), path)
        exit_stack.callback(self._remove_unless_resumable)
        if os.path.exists(self._path):
            os.chmod(self._partial_path, os.stat(self._path).st_mode | 0o600)

    def _remove_unless_resumable(self) -> None:
        if not os.path.exists(self._state_path):
            Path(self._partial_path).unlink(missing_ok=True)

    def read_checkpoint(self) -> Checkpoint:
        checkpoint = super().read_checkpoint()
        has_data = os.fstat(self._file.fileno()).st_size >= checkpoint.size
        return checkpoint if has_data else Checkpoint()

    def resume_from(self, checkpoint: Checkpoint) -> None:
        if not checkpoint.shards:
            Path(self._state_path).unlink(missing_ok=True)
        self._file.truncate(checkpoint.size)
        self._rows = checkpoint.rows
        self._header = b"" if checkpoint.size else None
        self._file.seek(0)
        if checkpoint.size and self._is_parquet:
            from tensmith.batch.tables.writing import read_schema_message

            self._header = read_schema_message(self._file)
        if checkpoint.size and self._is_npy:
            np.lib.format.read_magic(self._file)
            shape, _, dtype = np.lib.format.read_array_header_1_0(self._file)
            self._row_type = np.dtype((dtype, shape[1:]))
        self._file.seek(checkpoint.size)

    def commit_shard(self, checkpoint: Checkpoint) -> None:
        self._sync_partial_file()
        self._save_checkpoint(checkpoint._replace(size=self._file.tell()))

    def finish_job(self, checkpoint: Checkpoint, empty_result: EncodedRows) -> None:
        super().finish_job(checkpoint, empty_result)
        self._publish_partial_file(self._path)
        Path(self._state_path).unlink(missing_ok=True)


class _DirectoryOutput(_ResumableOutput):
    def __init__(self, path: str, suffix: str, exit_stack: contextlib.ExitStack) -> None:
        self._path, self._suffix = path, suffix
        os.makedirs(path, exist_ok=True)
        descriptor = os.open(path, os.O_RDONLY)
        exit_stack.callback(os.close, descriptor)
        _lock_output(descriptor, path)
        state, partial = os.path.join(path, ".job"), os.path.join(path, ".partial")
        if self._list_parts() and not os.path.exists(state):
            raise FileExistsError(f"{path} contains part files but no tensmith checkpoint (.job)")
        exit_stack.callback(Path(partial).unlink, missing_ok=True)
        super().__init__(partial, state, suffix, exit_stack)

    def _list_parts(self) -> list[str]:
        return list(filter(_PART.fullmatch, os.listdir(self._path)))

    def _get_part_name(self, index: int) -> str:
        return f"part-{index:05}{self._suffix}"

    def resume_from(self, checkpoint: Checkpoint) -> None:
        existing = set(self._list_parts())
        committed = {self._get_part_name(index) for index in range(checkpoint.shards)}
        if missing := committed - existing:
            raise FileNotFoundError(
                f"the committed shard {min(missing)} is missing from {self._path}; use --restart"
            )
        Path(self._path, DONE_FILE).unlink(missing_ok=True)
        self._save_checkpoint(checkpoint)
        for name in existing - committed:
            os.remove(os.path.join(self._path, name))
        self._file.truncate(0)
        self._shards = checkpoint.shards

    def commit_shard(self, checkpoint: Checkpoint) -> None:
        if self._rows:
            self._publish_partial_file(os.path.join(self._path, self._get_part_name(self._shards)))
            self._file.close()
            self._open_partial_file()
            self._rows = 0
            self._shards += 1
        self._save_checkpoint(checkpoint._replace(shards=self._shards))

    def finish_job(self, checkpoint: Checkpoint, empty_result: EncodedRows) -> None:
        self.commit_shard(checkpoint)
        with atomic_write(os.path.join(self._path, DONE_FILE)):
            pass


def _lock_output(descriptor: int, path: str) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise BlockingIOError(f"another job is writing {path}") from None


@contextlib.contextmanager
def open_output(path: str, is_directory: bool, suffix: str) -> Iterator[Output]:
    """`suffix` is that of the results' format."""
    with contextlib.ExitStack() as exit_stack:
        if path == "-":
            yield Output(sys.stdout.buffer)
        elif is_stream(path):
            yield Output(exit_stack.enter_context(open(path, "wb")))
        elif is_directory:
            yield _DirectoryOutput(path, suffix, exit_stack)
        else:
            yield _FileOutput(path, suffix, exit_stack)
