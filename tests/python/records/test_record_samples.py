"""Files that other projects wrote, in the directory that TENSMITH_RECORD_SAMPLES names."""

import hashlib
import os
import re
from pathlib import Path

import numpy as np
import pytest
from support.record_formats import PACKED, serve_fifo
from tensmith import records
from tensmith.records import Feature

SAMPLES = Path(os.environ.get("TENSMITH_RECORD_SAMPLES", "/nonexistent"))
pytestmark = pytest.mark.skipif(not SAMPLES.is_dir(), reason="needs TENSMITH_RECORD_SAMPLES")


def list_samples():
    """Returns (name, records, payload bytes, digest) from the table in the directory's README."""
    text = (SAMPLES / "README.md").read_text() if SAMPLES.is_dir() else ""
    return re.findall(r"^\| (\S+) \|.*\| (\d+) \| (\d+) \| ([0-9a-f]{16}) \|$", text, re.MULTILINE)


def test_readme_lists_every_sample():
    assert {name for name, *_ in list_samples()} == set(os.listdir(SAMPLES)) - {"README.md"}


@pytest.mark.parametrize(("name", "count", "size", "digest"), list_samples())
def test_count_and_digest_from_file_and_pipe(name, count, size, digest, tmp_path):
    format = "recordio" if name.endswith(".rec") else "tfrecord"
    with serve_fifo(tmp_path / "pipe", (SAMPLES / name).read_bytes(), sizes=(1, 3, 7, 61)) as pipe:
        for path in (SAMPLES / name, pipe):
            actual = list(records.read(path, format))
            joined = b"".join(actual)
            assert (len(actual), len(joined)) == (int(count), int(size))
            assert hashlib.sha256(joined).hexdigest()[:16] == digest


@pytest.mark.parametrize("name", ["100.tfrecords", "sample.rec"])
def test_rewriting_reproduces_bytes(name, tmp_path):
    format = "recordio" if name.endswith(".rec") else "tfrecord"
    records.write(tmp_path / "copy", records.read(SAMPLES / name, format), format)
    assert (tmp_path / "copy").read_bytes() == (SAMPLES / name).read_bytes()


def test_decoding_matches_protobuf():
    actual = list(records.read(SAMPLES / "sequence_example.tfrecord"))
    messages = [PACKED["SequenceExample"].FromString(record) for record in actual]
    steps = [m.feature_lists.feature_list["x_float_seq"].feature for m in messages]
    expected = np.zeros((4, max(map(len, steps)), len(steps[0][0].float_list.value)), np.float32)
    for padded, row in zip(expected, steps, strict=True):
        padded[: len(row)] = [step.float_list.value for step in row]
    features = {
        "x_int": Feature("int64", [10]),
        "x_byte": Feature(bytes),
        "x_float_seq": Feature("float32", [None, expected.shape[-1]]),
    }
    batch = records.decode(actual, features)
    assert batch["x_int"][0].tolist() == list(range(0, 100, 10))
    assert list(batch["x_byte"]) == [
        m.context.feature["x_byte"].bytes_list.value[0] for m in messages
    ]
    np.testing.assert_array_equal(batch["x_float_seq"], expected)
