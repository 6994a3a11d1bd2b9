"""Emulates SageMaker's pipe mode, for running a training script locally."""

import contextlib
import itertools
import json
import os
import shutil
import stat
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO

from tensmith._util.files import atomic_write
from tensmith.records import channels, formats
from tensmith.records.pipe_mode import read_config
from tensmith.records.streams import Path
from tensmith.runtime import libraries

_DIRECTORIES = {"state_dir": "pipe_state", "pipe_dir": "input/data", "config_dir": "input/config"}
_BLOCK_BYTES = 1 << 18


def register_channel(root: Path, channel: str, files: Sequence[str], wrap: bool) -> dict[str, str]:
    """Adds the channel to the config file, and returns `PipeModeDataset`'s three directories."""
    channels.check_channel_name(channel)
    for path in files:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise ValueError(f"{path} is not a regular file, so it cannot be reread in each epoch")
        open(path, "rb").close()  # A reader would mistake a later failure for the epoch's end.
    directories = {
        name: os.path.abspath(os.path.join(root, part)) for name, part in _DIRECTORIES.items()
    }
    for directory in directories.values():
        os.makedirs(directory, exist_ok=True)
    path = os.path.join(directories["config_dir"], channels.CONFIG_FILE)
    with channels.acquire_lock(
        os.path.join(directories["state_dir"], ".config-lock"), channels.Deadline(60)
    ):
        config = read_config(path) if os.path.exists(path) else {}
        config[channel] = {
            "TrainingInputMode": "Pipe",
            "RecordWrapperType": "RecordIO" if wrap else "None",
            "S3DistributionType": "FullyReplicated",
        }
        with atomic_write(path) as file:
            file.write(json.dumps(config, indent=2).encode())
    return directories


def feed_channel(
    directories: dict[str, str], channel: str, files: Sequence[str], wrap: bool, epochs: int | None
) -> None:
    """Writes `files` to each epoch's pipe, starting at the channel's epoch counter."""
    first = channels.EpochCounter(directories["state_dir"], channel).read_epoch()
    for epoch in itertools.islice(itertools.count(first), epochs):
        path = channels.get_pipe_path(directories["pipe_dir"], channel, epoch)
        if not os.path.exists(path) or not stat.S_ISFIFO(os.stat(path).st_mode):
            os.mkfifo(path)
        try:
            # A reader may close an epoch early.
            with contextlib.suppress(BrokenPipeError), open(path, "wb") as pipe:
                for name in files:
                    _send_file(name, wrap, pipe)
        finally:
            os.remove(path)


def _send_file(name: str, wrap: bool, pipe: BinaryIO) -> None:
    with open(name, "rb") as file:
        if wrap:
            framing = formats.get_framing("recordio", "sagemaker")
            pipe.write(libraries.load_records().frame(framing, file.read()).numpy())
        else:
            shutil.copyfileobj(file, pipe, _BLOCK_BYTES)


@contextlib.contextmanager
def feeding(
    channel: str, files: Path | Iterable[Path], *, wrap: bool = False, root: Path | None = None
) -> Iterator[dict[str, str]]:
    """Feeds a channel during the block, and yields `PipeModeDataset`'s three directories by name.

    `wrap` makes each file one RecordIO record. `root` replaces /opt/ml, and defaults to a temporary
    directory.
    """
    file_list = [files] if isinstance(files, str | os.PathLike) else files
    paths = [os.path.abspath(path) for path in file_list]
    with tempfile.TemporaryDirectory(prefix="tensmith-") as temporary:
        directories = register_channel(temporary if root is None else root, channel, paths, wrap)
        # With a thread here, a forked DataLoader worker could inherit the pipe's writing end, and
        # the epoch would never finish.
        command = [sys.executable, "-c", f"import {__name__} as feeder; feeder._serve_parent()"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as process:
            try:
                assert process.stdin is not None
                process.stdin.write(
                    json.dumps([directories, channel, paths, wrap]).encode() + b"\n"
                )
                process.stdin.flush()
                yield directories
            finally:
                process.terminate()


def _serve_parent() -> None:
    def stop_with_parent() -> None:
        os.read(0, 1)
        os._exit(0)

    directories, channel, files, wrap = json.loads(sys.stdin.readline())
    threading.Thread(target=stop_with_parent, daemon=True).start()
    feed_channel(directories, channel, files, wrap, epochs=None)
