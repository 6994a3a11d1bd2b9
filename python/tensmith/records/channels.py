"""The files of SageMaker's pipe mode protocol, shared by the dataset and the feeder."""

import contextlib
import fcntl
import os
import re
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from tensmith._util.files import atomic_write
from tensmith.records.streams import Path

CONFIG_FILE = "inputdataconfig.json"

_MAX_POLL_SECONDS = 0.02
_T = TypeVar("_T")


class PipeModeDatasetException(ValueError):
    """The channel is not configured for pipe mode, or the dataset's parameters are invalid."""


def check_channel_name(channel: str) -> None:
    if not isinstance(channel, str) or not re.fullmatch(r"[A-Za-z0-9._-]{1,64}", channel):
        raise PipeModeDatasetException(
            f"a channel's name is 1 to 64 letters, digits, '.', '-' or '_', not {channel!r}"
        )


def get_pipe_path(pipe_dir: Path, channel: str, epoch: int) -> str:
    return os.path.join(pipe_dir, f"{channel}_{epoch}")


class Deadline:
    def __init__(self, seconds: float | None) -> None:
        self._seconds = seconds
        self._start = time.monotonic()

    def wait_until(self, try_operation: Callable[[], _T | None], failure: str) -> _T:
        """Polls until `try_operation` returns a result, or raises TimeoutError."""
        while (result := try_operation()) is None:
            waited = time.monotonic() - self._start
            if self._seconds is not None and waited > self._seconds:
                raise TimeoutError(f"{failure} within {self._seconds:g} s")
            time.sleep(min(waited / 8, _MAX_POLL_SECONDS))
        return result


@contextlib.contextmanager
def acquire_lock(path: Path, deadline: Deadline) -> Iterator[None]:
    def try_operation() -> bool | None:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        return None

    with open(path, "ab") as lock:
        deadline.wait_until(try_operation, f"another reader did not release {os.fspath(path)}")
        try:
            yield
        finally:
            # Closing is not enough if the process has forked meanwhile.
            fcntl.flock(lock, fcntl.LOCK_UN)


class EpochCounter:
    """The index of a channel's next pipe, persisted in `state_dir`."""

    def __init__(self, state_dir: Path, channel: str) -> None:
        os.makedirs(state_dir, exist_ok=True)
        self.lock_path = os.path.join(state_dir, f".{channel}-pipe_mode-lock")
        self._path = os.path.join(state_dir, f".{channel}-pipe_mode-state")

    def read_epoch(self) -> int:
        try:
            with open(self._path, "rb") as file:
                text = file.read(32).strip()
        except FileNotFoundError:
            return 0
        if not text.isdigit():
            raise PipeModeDatasetException(f"{self._path} contains {text!r}, not an epoch number")
        return int(text)

    def write_epoch(self, epoch: int) -> None:
        with atomic_write(self._path) as file:
            file.write(b"%d" % epoch)
