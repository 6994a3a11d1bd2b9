import gzip
import itertools
import os
import random
import signal
import subprocess
import sys
import threading
import time
import zlib

import pytest
from support.record_formats import (
    FORMATS,
    MAGIC,
    encode_part,
    encode_parts,
    encode_stream,
    encode_tf_header,
    frame_record,
    make_adversarial_records,
    serve_fifo,
)
from tensmith import records

each_format = pytest.mark.parametrize("kind", FORMATS)
each_binary_format = pytest.mark.parametrize("kind", ["tfrecord", "dmlc", "sagemaker"])


def compress_multi_member(data):
    return gzip.compress(data[:77]) + gzip.compress(b"") + gzip.compress(data[77:])


COMPRESSORS = {
    "plain": bytes,
    "gzip": compress_multi_member,
    **{f"zlib{level}": lambda data, n=level: zlib.compress(data, n) for level in (1, 3, 6, 9)},
}


@pytest.fixture
def saved(tmp_path):
    numbers = itertools.count()

    def save_bytes(data):
        path = tmp_path / f"file{next(numbers)}"
        path.write_bytes(data)
        return path

    return save_bytes


def read_until_error(reader):
    actual = []
    with pytest.raises(ValueError) as raised:
        for record in reader:
            actual.append(record)
    return actual, str(raised.value)


@each_format
@pytest.mark.parametrize("compressor", COMPRESSORS)
def test_read_from_file_and_pipe(kind, compressor, saved, tmp_path):
    expected = make_adversarial_records(kind, 200)
    data = COMPRESSORS[compressor](encode_stream(kind, expected))
    assert list(records.read(saved(data), **FORMATS[kind])) == expected
    with serve_fifo(tmp_path / "pipe", data) as pipe:
        assert list(records.read(pipe, **FORMATS[kind])) == expected


@each_format
@pytest.mark.parametrize("name", ["plain", "out.gz", "out.zlib"])
@pytest.mark.parametrize("prefetch", [False, True])
def test_long_streams_and_records_round_trip(kind, name, prefetch, tmp_path):
    expected = make_adversarial_records(kind, 300) * 40
    for index, size in ((5000, 700_000), (9000, 262_144 - 16), (11999, 300_001)):
        expected[index] = (expected[7] + expected[8] + b"x") * (size // 50)
    records.write(tmp_path / name, expected, **FORMATS[kind])
    assert list(records.read(tmp_path / name, **FORMATS[kind], prefetch=prefetch)) == expected


@pytest.mark.parametrize("kind", ["tfrecord", "dmlc", "text"])
def test_writer_output_is_byte_exact(kind, tmp_path):
    provided = make_adversarial_records(kind, 100) + [
        b"ab" * (size // 2) for size in (2014, 2016, 4040, 9001)
    ]
    for name, inflate in (("a", bytes), ("a.gz", gzip.decompress), ("a.zz", zlib.decompress)):
        records.write(tmp_path / name, map(bytearray, provided), **FORMATS[kind])
        assert inflate((tmp_path / name).read_bytes()) == encode_stream(kind, provided)


def test_dialects_join_parts_differently(saved):
    path = saved(bytes.fromhex("0a23d7ce 04000020 61626364 0a23d7ce 01000060 65000000"))
    with pytest.raises(ValueError, match=r"byte 0: .* pass dialect"):
        list(records.read(path, "recordio"))
    assert list(records.read(path, "recordio", dialect="dmlc")) == [b"abcd" + MAGIC + b"e"]
    assert list(records.read(path, "recordio", dialect="sagemaker")) == [b"abcde"]
    records.write(path, [MAGIC * 2], "recordio", dialect="sagemaker")
    assert path.read_bytes() == encode_part(0, MAGIC * 2)


@pytest.mark.parametrize("pieces", [[b"abc", b"defg"], [b"abcd", b"efgh" + MAGIC, b""]])
def test_non_dmlc_parts_are_joined_without_dialect(pieces, saved):
    path = saved(encode_parts(pieces) + encode_parts([b"AAAA", b"BBBB", b"CCCC"]))
    actual, message = read_until_error(records.read(path, "recordio"))
    assert actual == [b"".join(pieces)]
    assert "dialect" in message


def test_default_dialect_output_is_readable_by_both(tmp_path):
    expected, path = make_adversarial_records("dmlc", 100), tmp_path / "out.rec"
    records.write(path, expected, "recordio")
    for dialect in (None, "dmlc", "sagemaker"):
        assert list(records.read(path, "recordio", dialect=dialect)) == expected
    shards = [records.read(path, "recordio", shard=(index, 7)) for index in range(7)]
    assert list(itertools.chain(*shards)) == expected


@pytest.mark.parametrize(
    ("data", "lines"),
    [
        (b"", []),
        (b"\n", [b""]),
        (b"a\r\n\nb", [b"a\r", b"", b"b"]),
        (b"x^2\n", [b"x^2"]),
        (b"80,1\n", [b"80,1"]),
    ],
)
def test_text_lines(data, lines, saved):
    assert list(records.read(saved(data), "text")) == lines


@pytest.mark.parametrize("length", [0x8B1F, 0x9C78])
def test_length_matching_compression_magic(length, saved):
    assert list(records.read(saved(frame_record("tfrecord", bytes(length))))) == [bytes(length)]


@each_binary_format
def test_truncation_error_reports_offset(kind, saved):
    provided = [b"abc", MAGIC + b"12345" + bytes(3) + MAGIC + b"xy", b"", b"last"]
    starts = list(itertools.accumulate((len(frame_record(kind, r)) for r in provided), initial=0))
    data = encode_stream(kind, provided)
    for size in range(len(data) + 1):
        complete_count = sum(start <= size for start in starts) - 1
        reader = records.read(saved(data[:size]), **FORMATS[kind])
        if size in starts:
            assert list(reader) == provided[:complete_count]
        else:
            actual, message = read_until_error(reader)
            assert actual == provided[:complete_count]
            assert f"byte {starts[complete_count]}: the stream is truncated" in message


@each_format
@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_truncated_compressed_data_is_rejected(kind, compress, saved):
    provided = [b"abc", b"defg"]
    data = compress(encode_stream(kind, provided))
    name = "gzip" if compress is gzip.compress else "zlib"
    for size in range(len(data)):
        reader = records.read(saved(data[:size]), **FORMATS[kind], compression=name)
        actual, message = read_until_error(reader)
        assert actual == provided[: len(actual)]
        assert f"truncated at byte {size} of the file" in message


def test_every_flipped_tfrecord_byte_is_detected(saved):
    valid, invalid = frame_record("tfrecord", b"good"), frame_record("tfrecord", b"payload")
    for index in range(len(invalid)):
        corrupted = invalid[:index] + bytes([invalid[index] ^ 4]) + invalid[index + 1 :]
        actual, message = read_until_error(records.read(saved(valid + corrupted + valid)))
        assert actual == [b"good"]
        assert f"byte {len(valid)}: " in message
        assert "checksum" in message


def test_corruption_is_reported_after_preceding_records(tmp_path):
    data = frame_record("tfrecord", bytes(84)) * 20_000 + b"not a record"
    with serve_fifo(tmp_path / "pipe", data, sizes=(50_021,)) as pipe:
        actual, message = read_until_error(records.read(pipe))
    assert len(actual) == 20_000
    assert "byte 2000000: " in message


def test_gzip_checksum_mismatch_and_trailing_bytes(saved):
    data = gzip.compress(b"line\n")
    for corrupted in (data[:-5] + b"?" + data[-4:], data + b"rubbish"):
        assert "gzip data is corrupt" in read_until_error(records.read(saved(corrupted), "text"))[1]


@pytest.mark.parametrize("flags", [[2], [3], [4], [1, 0], [1, 1], [1, 7]])
def test_parts_out_of_order(flags, saved):
    data = encode_part(0, b"good") + b"".join(encode_part(flag, b"abcd") for flag in flags)
    actual, message = read_until_error(records.read(saved(data), "recordio"))
    assert actual == [b"good"]
    assert f"byte 12: a part with flag {flags[-1]}" in message


@pytest.mark.parametrize("length", [2**30 + 1, 2**40, 2**64 - 1])
def test_oversized_length_is_rejected_immediately(length, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(tmp_path / "pipe", "r+b", buffering=0) as still_open:
        still_open.write(encode_tf_header(length))
        _, message = read_until_error(records.read(tmp_path / "pipe", timeout=60))
    assert f"byte 0: a record of {length} bytes" in message


def test_declared_length_is_not_preallocated(saved):
    script = f"""
import resource
from tensmith import records
list(records.read({str(saved(b""))!r}))
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + 2**26,) * 2)
list(records.read({str(saved(encode_tf_header(2**30) + b"short"))!r}))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "byte 0: the stream is truncated 17 bytes into" in result.stderr


@each_format
def test_max_record_bytes(kind, saved):
    path = saved(encode_stream(kind, [b"x" * 29, b"x" * 30]))
    actual, message = read_until_error(records.read(path, **FORMATS[kind], max_record_bytes=29))
    assert actual == [b"x" * 29]
    assert "max_record_bytes=29" in message


def test_skipping_is_bounded(saved, capfd):
    valid, invalid = (
        frame_record("tfrecord", b"good"),
        frame_record("tfrecord", b"fine").replace(b"fine", b"foul"),
    )
    assert list(records.read(saved(invalid * 2 + valid + invalid * 2), skip_corrupt=2)) == [b"good"]
    assert capfd.readouterr().err.count("skipping a record") == 4
    for data, cause in (
        (invalid * 3, "3 consecutive records"),
        (valid[:-2], "truncated"),
        (b"?" * 20, "length"),
    ):
        assert cause in read_until_error(records.read(saved(valid + data), skip_corrupt=2))[1]


@each_format
@pytest.mark.parametrize("compressor", ["plain", "gzip"])
def test_shards_contain_each_record_once(kind, compressor, saved):
    groups = [make_adversarial_records(kind, count, seed=count) for count in (150, 1, 40)] + [[]]
    paths = [saved(COMPRESSORS[compressor](encode_stream(kind, group))) for group in groups]
    expected = list(itertools.chain(*groups))
    for count in (1, 2, 3, 7, 400):
        shards = [
            list(records.read(paths, **FORMATS[kind], shard=(i, count))) for i in range(count)
        ]
        actual = list(itertools.chain(*shards))
        assert actual == expected if compressor == "plain" else sorted(actual) == sorted(expected)
        if count == 7:
            assert max(map(len, shards)) < 2 * len(expected) / count


@each_binary_format
def test_corruption_is_reported_by_some_shard(kind, saved):
    provided = make_adversarial_records(kind, 12)
    starts = itertools.accumulate((len(frame_record(kind, r)) for r in provided[:-1]), initial=0)
    data = encode_stream(kind, provided)
    for corrupted in [
        data[:-1],
        *(data[:indices] + b"????" + data[indices + 4 :] for indices in starts),
    ]:
        path = saved(corrupted)
        with pytest.raises(ValueError, match=r"byte \d+"):
            for index in range(12):
                list(records.read(path, **FORMATS[kind], shard=(index, 12)))


@each_format
def test_random_corruption_does_not_crash(kind, saved):
    rng = random.Random(1)
    data = encode_stream(kind, make_adversarial_records(kind, 20))
    for _ in range(150):
        corrupted = bytearray(rng.choice([data, gzip.compress(data)]))
        for _ in range(3):
            corrupted[rng.randrange(len(corrupted))] = rng.randrange(256)
        try:
            assert sum(map(len, records.read(saved(corrupted), **FORMATS[kind]))) < 2 * len(data)
        except ValueError as error:
            assert ", byte " in str(error)


def test_standard_input_and_output():
    script = "from tensmith import records; records.write('-', records.read('-', 'text'))"
    result = subprocess.run([sys.executable, "-c", script], input=b"a\nb", capture_output=True)
    assert result.stdout == encode_stream("tfrecord", [b"a", b"b"])


def test_flushed_record_is_readable_immediately(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = records.read(pipe, "text", timeout=60)
    with records.Writer(pipe, "text", compression="gzip") as writer:
        writer.write(b"early")
        writer.flush()
        assert next(reader) == b"early"
    assert list(reader) == []


def test_idle_pipe_supports_timeout_interrupt_and_close(tmp_path, request):
    # A shell starts its background jobs with SIGINT ignored.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))
    os.mkfifo(pipe := tmp_path / "pipe")
    start_time = time.monotonic()
    with pytest.raises(TimeoutError, match=r"no data received within the timeout of 0\.1 s"):
        next(records.read(pipe, timeout=0.1))
    assert time.monotonic() - start_time >= 0.1

    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
        next(records.read(pipe, timeout=600))

    reader = records.read(pipe, timeout=600)
    threading.Timer(0.05, reader.close).start()
    assert "closed" in read_until_error(reader)[1]


def test_readers_do_not_leak_descriptors_or_threads(saved):
    def count_descriptors_and_threads():
        return len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))

    path = saved(b"line\n" * 500_000)
    list(records.read(path, "text"))
    before = count_descriptors_and_threads()
    with records.read(path, "text") as closed:
        assert len(list(itertools.islice(closed, 100_000))) == 100_000
    assert len(list(itertools.islice(records.read(path, "text"), 100_000))) == 100_000
    assert count_descriptors_and_threads() <= before
    assert read_until_error(closed) == ([], "the reader has been closed")


def test_forked_child_raises_without_affecting_parent(saved):
    script = f"""
import itertools, os
from tensmith import records
reader = records.read({str(saved(b"line" + bytes([10]) * 2_000_000))!r}, "text")
list(itertools.islice(reader, 500_000))
if os.fork():
    os.wait()
print(len(list(reader)))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "before this process was forked" in result.stderr
    assert result.stdout == "1500000\n"


def test_failed_write_preserves_existing_file(saved, tmp_path):
    path = saved(b"earlier\n")
    with pytest.raises(ValueError, match="newline"):
        records.write(path, [b"fine"] * 100_000 + [b"two\nlines"], "text")
    with pytest.raises(TypeError):
        records.write(path, [b"fine", "not bytes"], "text")
    with pytest.raises(FileNotFoundError, match="absent"):
        records.write(path, (r for name in ["absent"] for r in records.read(tmp_path / name)))
    assert path.read_bytes() == b"earlier\n"
    assert os.listdir(tmp_path) == [path.name]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"format": "parquet"}, ValueError, "tfrecord, recordio, text"),
        ({"compression": "xz"}, ValueError, "gzip"),
        ({"shard": (2, 2)}, ValueError, "below"),
        ({"shard": (0, 0)}, ValueError, "number of shards"),
        ({"timeout": 0}, ValueError, "timeout"),
        ({"format": "text", "skip_corrupt": 1}, ValueError, "only TFRecord"),
        ({"max_record_bytes": 1.5}, TypeError, "max_record_bytes"),
        ({"path": "absent"}, FileNotFoundError, "absent"),
        ({"path": "/"}, IsADirectoryError, "directory"),
    ],
)
def test_invalid_options_are_rejected(options, error, message, saved):
    with pytest.raises(error, match=message):
        records.read(**{"path": saved(b""), **options})
