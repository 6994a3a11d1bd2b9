"""Pipelines reading, scoring and writing, in order, with a bounded number of batches in flight."""

import collections
import hashlib
import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from tensmith.batch.encoder import EncodedRows
from tensmith.batch.outputs import Checkpoint, Output
from tensmith.batch.sources import Batch, Source
from tensmith.batch.workers import Workers
from tensmith.records import streams

BATCHES_PER_SHARD = 1024
_MAX_TASK_BYTES = 1 << 23
_TASKS_PER_WORKER = 3


class _ReadPosition(NamedTuple):
    """The read position after a batch."""

    input: int
    offset: int
    ends_shard: bool
    bytes_read: int


def _compute_digest(value: Any) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


def _get_file_identity(path: str) -> object:
    if streams.get_file_size(path) is None:
        return secrets.token_hex(8)  # A pipe's contents are not reproducible.
    status = os.stat(path)
    return os.path.realpath(path), status.st_size, status.st_mtime_ns


class Job:
    """`model` (a digest) and `settings` identify everything else that affects the results."""

    def __init__(
        self,
        inputs: Sequence[str],
        source: Source,
        *,
        model: str,
        settings: object,
        batch_size: int,
        shard_size: int,
        group_size: int,
    ) -> None:
        self._inputs, self._source, self._group_size = inputs, source, group_size
        self._batch_size, self._shard_size = batch_size, shard_size
        self._initial_checkpoint = Checkpoint(model, _compute_digest(settings))
        self._sizes = [streams.get_file_size(path) for path in inputs]
        self.total_bytes = None if None in self._sizes else sum(filter(None, self._sizes))
        # A checkpoint depends only on the preceding inputs, so later ones may be fixed or added.
        self._digests = [""]
        for path in inputs:
            self._digests.append(_compute_digest((self._digests[-1], _get_file_identity(path))))

    def _get_input_digest(self, input: int, offset: int) -> str | None:
        started_count = input + (offset > 0)
        return self._digests[started_count] if started_count < len(self._digests) else None

    def get_start_checkpoint(self, output: Output, name: str, restart: bool) -> Checkpoint:
        if restart or not (saved := output.read_checkpoint()).shards:
            return self._initial_checkpoint
        for matches, difference in (
            (saved.model == self._initial_checkpoint.model, "another model"),
            (saved.options == self._initial_checkpoint.options, "other options"),
            (saved.inputs == self._get_input_digest(saved.input, saved.offset), "other input"),
        ):
            if not matches:
                raise FileExistsError(
                    f"there are results for {name} from {difference}; --restart discards them"
                )
        return saved

    def score_inputs(
        self,
        start: Checkpoint,
        workers: Workers,
        output: Output,
        empty_result: EncodedRows,
        report_progress: Callable[[int, int], None],
    ) -> int:
        """Returns the result count. `report_progress` receives the rows and bytes done so far."""
        output.resume_from(start)
        rows, shards = start.rows, start.shards

        def make_checkpoint(input: int, offset: int) -> Checkpoint:
            input_digest = self._get_input_digest(input, offset) or ""
            return start._replace(
                inputs=input_digest, input=input, offset=offset, shards=shards, rows=rows
            )

        for position, results in _score_in_order(self._read_batches(start), workers):
            for encoded in results:
                if encoded.rows:
                    output.write_rows(encoded)
                    rows += encoded.rows
                else:
                    empty_result = encoded
            if position.ends_shard:
                shards += 1
                output.commit_shard(make_checkpoint(position.input, position.offset))
            report_progress(rows, position.bytes_read)
        output.finish_job(make_checkpoint(len(self._inputs), 0), empty_result)
        return rows

    def _read_batches(self, start: Checkpoint) -> Iterator[tuple[_ReadPosition, Batch]]:
        remaining = self._shard_size
        bytes_before = sum(filter(None, self._sizes[: start.input]))
        for index in range(start.input, len(self._inputs)):
            offset = start.offset if index == start.input else 0
            with self._source.open_input(self._inputs[index], offset) as read_batch:
                while True:
                    # A shard ends on a group boundary, so the shard size does not affect results.
                    row_count = min(self._batch_size, remaining + -remaining % self._group_size)
                    batch, offset, bytes_read = read_batch(row_count)
                    remaining -= batch.row_count
                    if batch.row_count or batch.has_header:
                        total_read = bytes_before + bytes_read
                        yield _ReadPosition(index, offset, remaining <= 0, total_read), batch
                    if not batch.row_count:
                        break
                    if remaining <= 0:
                        remaining = self._shard_size
            bytes_before += bytes_read


def _group_into_tasks(
    batches: Iterable[tuple[_ReadPosition, Batch]], max_batch_count: int
) -> Iterator[list[tuple[_ReadPosition, Batch]]]:
    task: list[tuple[_ReadPosition, Batch]] = []
    for item in batches:
        task.append(item)
        if len(task) == max_batch_count or sum(b.byte_count for _, b in task) >= _MAX_TASK_BYTES:
            yield task
            task = []
    if task:
        yield task


def _score_in_order(
    batches: Iterable[tuple[_ReadPosition, Batch]], workers: Workers
) -> Iterator[tuple[_ReadPosition, list[EncodedRows]]]:
    in_flight: collections.deque[tuple[Sequence[_ReadPosition], Future[list[list[EncodedRows]]]]]
    in_flight = collections.deque()

    def pop_finished(max_in_flight: int) -> Iterator[tuple[_ReadPosition, list[EncodedRows]]]:
        while in_flight and (len(in_flight) > max_in_flight or in_flight[0][1].done()):
            positions, future = in_flight.popleft()
            yield from zip(positions, future.result(), strict=True)

    tasks = _group_into_tasks(batches, workers.batches_per_task)
    while True:
        try:
            task = next(tasks, None)
        except (ValueError, OSError):
            yield from pop_finished(0)  # Commits the shards before the corrupt record.
            raise
        if task is None:
            break
        positions, contents = zip(*task, strict=True)
        in_flight.append((positions, workers.submit(contents)))
        yield from pop_finished(_TASKS_PER_WORKER * workers.get_worker_count())
    yield from pop_finished(0)
