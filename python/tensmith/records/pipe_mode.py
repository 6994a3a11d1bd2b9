"""Reads a SageMaker channel in pipe mode."""

import contextlib
import json
import os
import select
import sys
import time
import weakref
from collections.abc import Iterator
from typing import Any

from tensmith.records import channels, formats, streams
from tensmith.records.channels import PipeModeDatasetException
from tensmith.records.reading import Reader
from tensmith.records.streams import MAX_RECORD_BYTES, Path

__all__ = ["PipeModeDataset", "PipeModeDatasetException"]

_FORMATS = {"RecordIO": "recordio", "TFRecord": "tfrecord", "TextLine": "text"}

# The latest reader of each channel in this process, by the path of its first pipe.
_readers: weakref.WeakValueDictionary[str, Reader] = weakref.WeakValueDictionary()


class PipeModeDataset:
    """An iterable of bytes. Each iteration reads the channel's next epoch.

    The parameters before `*` are those of SageMaker's class of this name. `timeout` is the seconds
    to wait for an epoch's pipe, and then for each read.
    """

    def __init__(
        self,
        channel: str,
        record_format: str = "RecordIO",
        state_dir: Path = "/opt/ml/pipe_state",
        pipe_dir: Path = "/opt/ml/input/data",
        config_dir: Path = "/opt/ml/input/config",
        benchmark: bool = False,
        benchmark_records_interval: int = 0,
        max_corrupted_records_to_skip: int = 0,
        *,
        timeout: float | None = 120,
        dialect: str | None = None,
        compression: str | None = None,
        max_record_bytes: int = MAX_RECORD_BYTES,
    ) -> None:
        channels.check_channel_name(channel)
        if record_format not in _FORMATS:
            raise PipeModeDatasetException(
                f"record_format must be one of {', '.join(_FORMATS)}; not {record_format!r}"
            )
        try:
            self._options = streams.create_options(
                _FORMATS[record_format],
                dialect,
                compression,
                max_record_bytes,
                max_corrupted_records_to_skip,
                timeout=timeout,
            )
        except ValueError as error:
            raise PipeModeDatasetException(str(error)) from None
        settings = _read_channel_settings(os.path.join(config_dir, channels.CONFIG_FILE), channel)
        # The service frames records in its own dialect, unless the channel passes files through.
        if dialect is None and str(settings.get("RecordWrapperType", "")).lower() != "none":
            framing = formats.get_framing(_FORMATS[record_format], "sagemaker")
            self._options = self._options._replace(format=framing)
        self.channel = channel
        self.record_format = record_format
        self._pipe_dir = os.path.abspath(pipe_dir)
        self._epochs = channels.EpochCounter(os.path.abspath(state_dir), channel)
        self._benchmark = benchmark
        self._interval = formats.check_integer(
            benchmark_records_interval, 0, "benchmark_records_interval"
        )

    def __iter__(self) -> Iterator[bytes]:
        torch_data = sys.modules.get("torch.utils.data")
        worker = torch_data.get_worker_info() if torch_data else None
        if worker is not None and worker.id > 0:
            return iter(())  # A pipe has one reader; each other worker would consume an epoch.
        reader = self._open_epoch()
        return self._time_records(reader) if self._benchmark or self._interval else reader

    # `tf.data.Dataset.from_generator` requires a callable.
    __call__ = __iter__

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # DataLoader checks `isinstance(dataset, IterableDataset)`, which reads this property.
        # Deriving from that class would require importing PyTorch.
        if hasattr(torch_data := sys.modules.get("torch.utils.data"), "IterableDataset"):
            torch_data.IterableDataset.register(type(self))  # type: ignore[union-attr]
        return type(self)

    def _open_epoch(self) -> Reader:
        # The next pipe appears only once the last has been closed.
        key = channels.get_pipe_path(self._pipe_dir, self.channel, 0)
        if (previous := _readers.get(key)) is not None:
            previous.close(f"this epoch of {self.channel!r} was closed when a later one began")

        deadline = channels.Deadline(self._options.timeout)
        with channels.acquire_lock(self._epochs.lock_path, deadline):
            epoch = self._epochs.read_epoch()
            path = channels.get_pipe_path(self._pipe_dir, self.channel, epoch)
            descriptor = deadline.wait_until(lambda: _try_open_pipe(path), f"{path} did not appear")
            try:
                # Closing the pipe before its writer opens it would block the writer forever.
                deadline.wait_until(
                    lambda: _is_readable(descriptor) or None, f"no data arrived from {path}"
                )
                self._epochs.write_epoch(epoch + 1)
            except BaseException:
                os.close(descriptor)
                raise
        reader = _readers[key] = Reader.from_streams(
            [streams.adopt_descriptor(descriptor, path, self._options)]
        )
        return reader

    def _time_records(self, reader: Reader) -> Iterator[bytes]:
        count = size = 0
        seconds = 0.0
        try:
            start = time.perf_counter()
            for count, record in enumerate(reader, 1):
                latest = time.perf_counter() - start
                seconds += latest
                size += len(record)
                if self._interval and count % self._interval == 0:
                    timing = f"{len(record)} bytes in {latest * 1e6:.1f} us"
                    print(f"{self.channel}: {count} records; the latest had {timing}")
                yield record
                start = time.perf_counter()
        finally:
            if self._benchmark:
                rate = f"{size / (seconds or 1) / 1e9:.3f} GB/s"
                print(f"{self.channel}: {count} records, {size} bytes in {seconds:.6f} s: {rate}")


def _try_open_pipe(path: str) -> int | None:
    with contextlib.suppress(FileNotFoundError):
        return streams.open_descriptor(path)
    return None


def _is_readable(descriptor: int) -> bool:
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(20))


def read_config(path: str) -> dict[str, Any]:
    with open(path, "rb") as file:
        try:
            config = json.load(file)
        except ValueError as error:
            raise PipeModeDatasetException(f"{path} is not JSON: {error}") from None
    if not isinstance(config, dict) or not all(isinstance(c, dict) for c in config.values()):
        raise PipeModeDatasetException(f"{path} must map each channel's name to its settings")
    return config


def _read_channel_settings(path: str, channel: str) -> dict[str, Any]:
    try:
        config = read_config(path)
    except FileNotFoundError:
        raise PipeModeDatasetException(
            f"there is no {path}; outside SageMaker, `tensmith feed` provides a channel"
        ) from None
    if channel not in config:
        names = ", ".join(map(repr, config)) or "none"
        raise PipeModeDatasetException(f"{path} has no channel {channel!r}; it has {names}")
    mode = config[channel].get("TrainingInputMode")
    if str(mode).lower() != "pipe":
        raise PipeModeDatasetException(f"channel {channel!r} is in {mode} mode, not in Pipe mode")
    return dict(config[channel])
