"""Times reading TFRecords from a file and a pipe, against TensorFlow and the tfrecord package."""

import collections
import fcntl
import os
import stat
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial

RECORD_COUNTS = {100: 2_000_000, 100_000: 5_000}
ReadFunction = Callable[[str], int]


def count_items(items: Iterable[object]) -> int:
    count = 0
    for _ in items:
        count += 1
    return count


def create_raw_reader() -> ReadFunction:
    def read(path: str) -> int:
        buffer = bytearray(1 << 18)
        with open(path, "rb", buffering=0) as file:
            if stat.S_ISFIFO(os.fstat(file.fileno()).st_mode):
                fcntl.fcntl(file, fcntl.F_SETPIPE_SZ, 1 << 20)  # As tensmith does.
            collections.deque(iter(partial(file.readinto, buffer), 0), maxlen=0)
        return -1

    return read


def create_tensmith_reader() -> ReadFunction:
    from tensmith import records

    return lambda path: count_items(records.read(path))


def create_tensorflow_reader() -> ReadFunction:
    import tensorflow as tf

    def read(path: str) -> int:
        # One record at a time, it is hundreds of times slower.
        size = 4096 if os.path.basename(path) == "100" else 16
        dataset = tf.data.TFRecordDataset(path, buffer_size=1 << 18).batch(size).prefetch(2)
        return sum(len(batch) for batch in dataset)

    return read


def create_tfrecord_reader() -> ReadFunction:
    from tfrecord.reader import tfrecord_iterator

    return lambda path: count_items(tfrecord_iterator(path))


READERS = {
    "Raw read": create_raw_reader,
    "tensmith": create_tensmith_reader,
    "tf.data, batched": create_tensorflow_reader,
    "tfrecord (no checksums)": create_tfrecord_reader,
}
PEERS = list(READERS)[2:]


def run_reader_process(name: str) -> None:
    """For each path on stdin, prints the record count and the elapsed seconds, or the error."""
    read = READERS[name]()
    for line in sys.stdin:
        start = time.perf_counter()
        try:
            print(read(line.strip()), time.perf_counter() - start, flush=True)
        except Exception as error:
            print(f"error: {type(error).__name__}", flush=True)


def measure_reader(
    reader: subprocess.Popen[str], path: str, pipe: str | None, count: int
) -> float | str:
    writer = pipe and subprocess.Popen(["sh", "-c", 'exec cat "$0" >"$1"', path, pipe])
    try:
        print(pipe or path, file=reader.stdin, flush=True)
        response = reader.stdout.readline().strip()
    except BrokenPipeError:
        response = ""
    if writer:
        writer.kill()
        writer.wait()
    if not response or response.startswith("error"):
        return response or "not installed"
    actual, seconds = response.split()
    return (
        float(seconds) if int(actual) in (count, -1) else f"error: read {actual} of {count} records"
    )


def main() -> None:
    from result_tables import Table, create_parser, publish_tables
    from tensmith import records

    parser = create_parser("records", __doc__)
    parser.add_argument(
        "--peers", default=sys.executable, help="a Python with tensorflow and tfrecord"
    )
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    readers = {
        name: subprocess.Popen(
            [arguments.peers if name in PEERS else sys.executable, __file__, "--serve", name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        for name in READERS
    }
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        os.mkfifo(fifo := os.path.join(directory, "pipe"))
        for size, count in RECORD_COUNTS.items():
            records.write(path := os.path.join(directory, str(size)), [os.urandom(size)] * count)
            os.sync()
            for pipe in (None, fifo):
                times = collections.defaultdict(list)
                for _ in range(arguments.rounds):
                    for name, reader in readers.items():
                        if not any(isinstance(result, str) for result in times[name]):
                            times[name].append(measure_reader(reader, path, pipe, count))
                rates = [
                    count / statistics.median(results)
                    if isinstance(results[-1], float)
                    else results[-1]
                    for results in times.values()
                ]
                rows.append([f"{size:,} bytes, {'pipe' if pipe else 'file'}", *rates])
    for reader in readers.values():
        reader.communicate()
    columns = {"Records": ""} | dict.fromkeys(READERS, ",.0f")
    publish_tables({"throughput": Table("Records per second", columns, rows)}, arguments)


if __name__ == "__main__":
    run_reader_process(sys.argv[2]) if sys.argv[1:2] == ["--serve"] else main()
