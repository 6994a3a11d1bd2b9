import gzip
import json
import multiprocessing
import os
import pickle
import pty
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensmith
from numpy.testing import assert_allclose, assert_array_equal
from support.models import parse_model
from support.record_formats import (
    PACKED,
    encode_aialgs,
    encode_example,
    encode_parts,
    encode_stream,
    serve_fifo,
)
from tensmith import records

RNG = np.random.default_rng(0)
WEIGHTS = RNG.standard_normal((8, 5), np.float32)
X = RNG.standard_normal((1000, 8), np.float32)
Y = X.astype(np.float64) @ WEIGHTS
EXAMPLES = [encode_example(x=row.tolist()) for row in X]
COMMAND = [sys.executable, "-m", "tensmith", "batch"]


def assert_close(actual, expected=Y):
    assert np.shape(actual) == expected.shape
    assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def save_model(text, path="model.so", **initializers):
    tensmith.compile(parse_model(text, **initializers)).save(path)


@pytest.fixture(scope="module")
def matmul_model():
    return tensmith.compile(parse_model("(float[n, 8] x) => (y) { y = MatMul(x, w) }", w=WEIGHTS))


@pytest.fixture
def batch(tvmc, matmul_model):
    matmul_model.save("model.so")
    records.write("in.tfrecord", EXAMPLES)

    def run_batch(*args, error=None):
        status, out, err = tvmc("batch", "model.so", *args)
        assert status == (4 if error else 0), err
        assert (error or "Scored") in err
        return out if "-" in args else err

    return run_batch


def list_parts(directory):
    return sorted(Path(directory).glob("part-*"))


def read_examples(paths):
    parsed = map(PACKED["Example"].FromString, records.read(paths))
    return [list(message.features.feature["y"].float_list.value) for message in parsed]


READERS = {
    "out.npy": np.load,
    "out.csv": lambda path: np.loadtxt(path, delimiter=","),
    "out.jsonl.gz": lambda path: [
        json.loads(line)["y"] for line in gzip.decompress(Path(path).read_bytes()).splitlines()
    ],
    "out.tfrecord": read_examples,
    "out.rec": lambda path: [
        PACKED["Record"].FromString(record).label["y"].float32.values
        for record in records.read(path, "recordio")
    ],
    "out": lambda path: read_examples(list_parts(path)),
}


@pytest.mark.parametrize("out", READERS)
def test_output_formats_preserve_order(batch, out):
    before = set(os.listdir())
    batch("in.tfrecord", "-o", out, "--batch-size", 7, "--threads", 3, "--shard-size", 300)
    assert_close(READERS[out](out))
    assert set(os.listdir()) - before == {out}


def test_input_formats(batch):
    sparse = [{"values": row[::-1].tolist(), "keys": range(7, -1, -1), "shape": [8]} for row in X]
    Path("in.rec").write_bytes(
        encode_stream("dmlc", [encode_aialgs(float32=tensor) for tensor in sparse])
    )
    np.savetxt("in.csv.gz", X, delimiter=";", header="a;b", newline="\r\n", footer=" ", comments="")
    records.write("raw.bin", [row.tobytes() for row in X], "recordio")
    records.write("named.tfrecord", [encode_example(pixels=[row.tobytes()]) for row in X])
    os.mkdir("shards")
    for name, chosen in (
        ("b", EXAMPLES[400:]),
        ("a", EXAMPLES[:400]),
        ("a0", []),
        ("_notes", [b"?"]),
    ):
        records.write(f"shards/{name}", chosen)
    with serve_fifo("pipe", encode_stream("tfrecord", EXAMPLES)):
        for args in (
            ["in.rec"],
            ["in.csv.gz", "--skip-header"],
            ["raw.bin", "--format", "recordio", "--payload", "raw"],
            ["named.tfrecord", "--feature", "x=pixels"],
            ["shards"],
            ["pipe"],
        ):
            batch(*args, "-o", "out.npy")
            assert_close(np.load("out.npy"))
            os.remove("out.npy")


def test_standard_streams_and_progress_bar(batch):
    terminal, stderr = pty.openpty()
    result = subprocess.run(
        [*COMMAND, "model.so", "-", "-o", "-"],
        input=Path("in.tfrecord").read_bytes(),
        stdout=subprocess.PIPE,
        stderr=stderr,
        env={**os.environ, "TERM": "xterm"},
    )
    assert_close([json.loads(line)["y"] for line in result.stdout.splitlines()])
    assert b" records, " in os.read(terminal, 1 << 16)
    os.close(terminal)
    os.close(stderr)


@pytest.mark.parametrize("size", [1, 16])
def test_static_batch_with_multiple_outputs(batch, size):
    body = "{ y = MatMul(x, w)  best = ArgMax <axis = 1, keepdims = 0> (y) }"
    save_model(f"(float[{size}, 8] x) => (y, best) {body}", w=WEIGHTS)
    batch("in.tfrecord", "-o", "out.npy")
    assert_close(np.load("out.npy")["y"])
    assert_array_equal(np.load("out.npy")["best"], Y.argmax(1))


def test_variable_length_records_are_not_padded(batch):
    save_model(
        """(int64[n, t] ids, float[n] scale) => (mean, negated) {
            real = Cast <to = 1> (ids)
            plain = ReduceMean <keepdims = 0> (real, last)
            mean = Mul(plain, scale)
            negated = Neg(ids)
        }""",
        last=[1],
    )
    rows = [RNG.integers(-9, 9, size).tolist() for size in (3, 3, 1, 4, 4, 4, 2, 3, 3)]
    records.write("in.tfrecord", [encode_example(ids=row, scale=[2.0]) for row in rows])
    actual = [json.loads(line) for line in batch("in.tfrecord", "-o", "-").splitlines()]
    assert_close([row["mean"] for row in actual], np.array([2 * np.mean(row) for row in rows]))
    assert [row["negated"] for row in actual] == [[-value for value in row] for row in rows]
    batch("in.tfrecord", "-o", "out.npy", error="differ in shape")


@pytest.mark.parametrize("shape", ["n, 8", "8", "n", "2, 4"])
def test_model_without_batch_axis_is_called_per_record(batch, shape):
    save_model(f"(float[{shape}] x) => (y) {{ y = ReduceSum <keepdims = 0> (x) }}")
    batch("in.tfrecord", "-o", "out.npy")
    assert_close(np.load("out.npy"), X.sum(1, np.float64))


def test_empty_input(batch):
    Path("empty").touch()
    for out in ("out.npy", "out.jsonl.gz", "out"):
        batch("empty", "-o", out)
        assert len(READERS[out](out)) == 0
    assert np.load("out.npy").shape == (0, 5)


@pytest.mark.parametrize("out", ["out.npy", "out.jsonl.gz", "out"])
@pytest.mark.parametrize("name", ["a.tfrecord", "a.tfrecord.gz"])
def test_failed_job_resumes_after_input_is_fixed(batch, out, name):
    records.write(name, EXAMPLES[:630])
    Path("b.tfrecord").write_bytes(encode_stream("tfrecord", EXAMPLES[630:640])[:-3])
    args = [name, "b.tfrecord", "-o", out, "--batch-size", 32, "--shard-size", 200]
    batch(*args, error="b.tfrecord, byte ")
    assert not os.path.isfile(out)
    assert not os.path.exists(f"{out}/_SUCCESS")
    records.write("b.tfrecord", EXAMPLES[630:])
    assert "Resuming after 600 records" in batch(*args)
    assert_close(READERS[out](out))


@pytest.mark.parametrize("out", ["out.npy", "out"])
def test_killed_job_resumes(batch, out):
    os.mkfifo("stall")
    records.write("a.tfrecord", EXAMPLES[:990])
    options = ["-o", out, "--batch-size", "10", "--shard-size", "200", "--threads", "1"]
    with subprocess.Popen([*COMMAND, "model.so", "a.tfrecord", "stall", *options]) as job:
        try:
            with open("stall", "wb"):  # The job has read all preceding inputs.
                batch("a.tfrecord", *options, error="another job is writing")
                job.send_signal(signal.SIGKILL)
                job.wait()
        finally:
            job.kill()
    assert not os.path.isfile(out)
    records.write("b.tfrecord", EXAMPLES[990:])
    assert "Resuming after 800 records" in batch("a.tfrecord", "b.tfrecord", *options)
    assert_close(READERS[out](out))


@pytest.mark.parametrize(
    ("args", "state", "digest"),
    [
        ("a.csv b.csv --skip-header -o out.npy", ".out.npy.job", "a4bd74e3815dd397"),
        ("a.rec b.rec -o out", "out/.job", "cbe9444d60b89e4c"),
    ],
)
def test_checkpoint_options_digest_is_stable(batch, args, state, digest):
    np.savetxt("a.csv", X, delimiter=",", header="title")
    records.write("a.rec", records.encode({"values": X}, "recordio-protobuf"), "recordio")
    for name in ("b.csv", "b.rec"):
        Path(name).write_text("title\ncorrupt\n")
    batch(*args.split(), "--shard-size", 400, error="Error: b.")
    assert json.loads(Path(state).read_text())["options"].startswith(digest)


def test_mismatched_job_output_is_preserved_until_restart(batch):
    batch("in.tfrecord", "-o", "out", "--shard-size", 100)
    assert len(list_parts("out")) == 10
    assert "Resuming after 1,000" in batch("in.tfrecord", "-o", "out")
    batch("in.tfrecord", "-o", "out", "--output-format", "csv", error="from other options")
    records.write("in.tfrecord", EXAMPLES[:5])
    batch("in.tfrecord", "-o", "out", error="from other input")
    save_model("(float[n, 8] x) => (y) { y = Neg(x) }")
    batch("in.tfrecord", "-o", "out", error="from another model")
    assert_close(READERS["out"]("out"))
    batch("in.tfrecord", "-o", "out", "--restart")
    assert_close(READERS["out"]("out"), -X[:5])


def test_missing_and_unrelated_parts_are_rejected(batch):
    batch("in.tfrecord", "-o", "out", "--shard-size", 400)
    os.remove("out/part-00001.tfrecord")
    batch("in.tfrecord", "-o", "out", error="committed shard part-00001")
    os.remove("out/.job")
    batch("in.tfrecord", "-o", "out", "--restart", error="no tensmith checkpoint")
    assert len(list_parts("out")) == 2


@pytest.mark.parametrize(
    ("args", "error"),
    [
        ("absent -o out.npy", "absent: No such file"),
        ("in.tfrecord -o out.npz", "cannot infer the format"),
        ("in.tfrecord -o absent/out.npy", "absent/out.npy: No such file"),
        ("in.tfrecord -o in.tfrecord", "must not be or contain the input"),
        ("in.tfrecord -o - --output-format npy", "uncompressed regular file"),
        ("in.tfrecord -o out.npy --feature z=x", "no input 'z'; it has 'x'"),
        (
            "in.tfrecord -o out.npy --feature x=z",
            "byte 0: the record has no feature 'z'; it has 'x'",
        ),
        ("in.tfrecord -o out.npy --format recordio", "is not RecordIO"),
    ],
)
def test_errors_do_not_modify_files(batch, args, error):
    Path("out.npy").write_text("earlier")
    before = sorted(os.listdir())
    batch(*args.split(), error=error)
    assert sorted(os.listdir()) == before
    assert Path("out.npy").read_text() == "earlier"


def test_skip_header_handles_cr_line_endings(batch):
    Path("in.csv").write_bytes(b"a,b,c,d,e,f,g,h\r1,2,3,4,5,6,7,8\r")
    batch("in.csv", "--skip-header", "-o", "out.npy")
    assert_close(np.load("out.npy"), np.arange(1.0, 9)[None] @ WEIGHTS)


def test_multi_part_record_requires_dialect(batch):
    data = X[0].tobytes()
    Path("in.rec").write_bytes(encode_parts([data[:16], data[16:]]))
    args = ["in.rec", "--payload", "raw", "-o", "out.npy"]
    batch(*args, error="--dialect")
    batch(*args, "--dialect", "sagemaker")
    assert_close(np.load("out.npy"), Y[:1])


def test_memory_is_constant_in_stream_length(batch):
    block = encode_stream("tfrecord", EXAMPLES[:100]) * 100
    peaks = []
    for blocks in (20, 200):
        args = ["model.so", "-", "-o", "/dev/null", "--output-format", "tfrecord"]
        with subprocess.Popen([*COMMAND, *args], stdin=subprocess.PIPE) as job:
            for _ in range(blocks):
                job.stdin.write(block)
            status = Path(f"/proc/{job.pid}/status").read_text()
        assert job.returncode == 0
        peaks.append(int(status.split("VmHWM:")[1].split()[0]))
    assert peaks[1] < peaks[0] + 10_000  # In KiB; the longer stream has 120,000 more.


def test_pickled_model_is_independent_of_file(matmul_model, tmp_path):
    matmul_model.save(tmp_path / "model.so")
    model = tensmith.load(tmp_path / "model.so", threads=3)
    os.remove(tmp_path / "model.so")
    copy = pickle.loads(pickle.dumps(model))
    assert (copy.inputs, copy.threads) == (model.inputs, 3)
    assert_close(copy(X))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_close(np.concatenate(pool.map(copy, np.split(X, 4))))


def test_unpickled_models_are_distinct_and_freed(matmul_model):
    other = tensmith.compile(parse_model("(float[n, 8] x) => (y) { y = Neg(x) }"))
    pickles = [(pickle.dumps(matmul_model), Y), (pickle.dumps(other), -X)]
    before = len(os.listdir("/proc/self/fd"))
    for pickled, expected in pickles * 20:
        assert_close(pickle.loads(pickled)(X), expected)
    assert len(os.listdir("/proc/self/fd")) <= before
