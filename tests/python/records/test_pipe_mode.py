import itertools
import json
import os
import pickle
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.record_formats import MAGIC, encode_stream, frame_record, make_adversarial_records
from tensmith import records
from tensmith.records import PipeModeDataset, PipeModeDatasetException

TIMEOUT_SECONDS = 600
LINES = [b"line %d" % number for number in range(200_000)]  # Exceeds the pipe buffer.


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    path = tmp_path_factory.mktemp("lines") / "lines.txt"
    path.write_bytes(encode_stream("text", LINES))
    with records.feeding("train", path) as channel_paths:
        yield PipeModeDataset("train", "TextLine", **channel_paths, timeout=TIMEOUT_SECONDS)


@pytest.fixture
def channel_paths(tmp_path):
    """A channel without a writer; a regular file mocks each epoch's pipe."""
    config = {"train": {"TrainingInputMode": "PIPE"}, "test": {"TrainingInputMode": "File"}}
    (tmp_path / "inputdataconfig.json").write_text(json.dumps(config))
    return {"state_dir": tmp_path / "state", "pipe_dir": tmp_path, "config_dir": tmp_path}


def get_state_path(channel_paths):
    return Path(channel_paths["state_dir"], ".train-pipe_mode-state")


def test_each_iteration_is_full_epoch(lines):
    assert list(lines) == LINES
    assert list(pickle.loads(pickle.dumps(lines))()) == LINES


def test_unfinished_epoch_does_not_block_next(lines):
    unread, peeked = iter(lines), iter(lines)
    assert next(peeked) == LINES[0]
    assert list(lines) == LINES
    for stale in (unread, peeked):
        with pytest.raises(ValueError, match="closed when a later one began"):
            next(stale)


@pytest.mark.parametrize("workers", [0, 2])
def test_pytorch_data_loader(lines, workers):
    data = pytest.importorskip("torch.utils.data")
    loader = data.DataLoader(lines, batch_size=50_000, num_workers=workers)
    for _ in range(2):
        assert list(itertools.chain(*loader)) == LINES


def test_tensorflow_from_generator(lines):
    tf = pytest.importorskip("tensorflow")
    dataset = tf.data.Dataset.from_generator(lines, output_signature=tf.TensorSpec((), tf.string))
    for _ in range(2):
        assert list(dataset.take(300).as_numpy_iterator()) == LINES[:300]


def test_feed_command_wraps_files_as_records(tmp_path):
    objects = [b"first object", frame_record("dmlc", b"looks like a record"), b""]
    for number, content in enumerate(objects):
        (tmp_path / str(number)).write_bytes(content)
    command = [sys.executable, "-m", "tensmith", "feed", "a.b", "0", "1", "2", "--wrap"]
    command += ["--root", "ml", "--epochs", "2"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as feeder:
        try:
            assert b"PipeModeDataset('a.b'" in feeder.stdout.readline()
            paths = [
                tmp_path / "ml" / part for part in ("pipe_state", "input/data", "input/config")
            ]
            for _ in range(2):
                assert (
                    list(PipeModeDataset("a.b", "RecordIO", *paths, timeout=TIMEOUT_SECONDS))
                    == objects
                )
            assert feeder.wait(TIMEOUT_SECONDS) == 0
        finally:
            feeder.kill()


def test_state_file_and_dialect(channel_paths, tmp_path):
    provided = make_adversarial_records("sagemaker", 50)
    (tmp_path / "train_7").write_bytes(encode_stream("sagemaker", provided))
    dataset = PipeModeDataset("train", **channel_paths)
    get_state_path(channel_paths).write_text("7")
    epoch = iter(dataset)
    assert get_state_path(channel_paths).read_text() == "8"
    assert list(epoch) == provided


def test_passthrough_channel_requires_dialect(tmp_path):
    record = b"abcd" + MAGIC + b"e"
    (tmp_path / "in.rec").write_bytes(encode_stream("dmlc", [record]))
    with records.feeding("train", tmp_path / "in.rec") as directories:
        assert list(PipeModeDataset("train", **directories, dialect="dmlc")) == [record]
        with pytest.raises(ValueError, match="pass dialect"):
            list(PipeModeDataset("train", **directories))


def test_processes_read_distinct_epochs(channel_paths, tmp_path):
    for epoch in range(60):
        (tmp_path / f"train_{epoch}").write_text(f"{epoch}\n")
    paths = [str(path) for path in channel_paths.values()]
    script = f"""
import os
from tensmith.records import PipeModeDataset
dataset = PipeModeDataset("train", "TextLine", *{paths}, timeout=None)
children = [os.fork(), os.fork()]
for _ in range(15):
    os.write(1, b"%s " % next(iter(dataset)))
"""
    epochs = subprocess.run([sys.executable, "-c", script], capture_output=True).stdout.split()
    assert sorted(map(int, epochs)) == list(range(60))


def test_timeout_expires_without_consuming_epoch(channel_paths, tmp_path):
    dataset = PipeModeDataset("train", "TextLine", **channel_paths, timeout=0.2)
    start_time = time.monotonic()
    with pytest.raises(TimeoutError, match=r"train_0 did not appear within 0\.2 s"):
        iter(dataset)
    assert time.monotonic() - start_time >= 0.2
    os.mkfifo(tmp_path / "train_0")
    with pytest.raises(TimeoutError, match=r"no data arrived from .*train_0"):
        iter(dataset)
    with open(tmp_path / "train_0", "r+b", buffering=0) as pipe:
        pipe.write(b"only\n")
        epoch = iter(dataset)
        assert next(epoch) == b"only"
        with pytest.raises(TimeoutError, match="byte 5: no data received"):
            next(epoch)


def test_corrupt_record_skipping_and_benchmark_output(channel_paths, tmp_path, capfd):
    valid = frame_record("tfrecord", b"good")
    (tmp_path / "train_0").write_bytes(valid + valid.replace(b"good", b"foul") + valid * 4)
    assert (
        list(PipeModeDataset("train", "TFRecord", *channel_paths.values(), True, 2, 1))
        == [b"good"] * 5
    )
    out, err = capfd.readouterr()
    assert out.count("the latest had 4 bytes") == 2
    assert "5 records, 20 bytes" in out
    assert "byte 20: skipping" in err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"channel": "trian"}, "no channel 'trian'; it has 'train', 'test'"),
        ({"channel": "test"}, "in File mode"),
        ({"channel": "../train"}, "letters, digits"),
        ({"record_format": "CSV"}, "RecordIO, TFRecord, TextLine"),
        ({"max_corrupted_records_to_skip": 1}, "only TFRecord"),
        ({"config_dir": "absent"}, "tensmith feed"),
    ],
)
def test_invalid_parameters_are_rejected(options, message, channel_paths):
    with pytest.raises(PipeModeDatasetException, match=message):
        PipeModeDataset(**{"channel": "train", **channel_paths, **options})


def test_corrupt_state_file_is_rejected(channel_paths):
    dataset = PipeModeDataset("train", **channel_paths)
    get_state_path(channel_paths).write_text("")
    with pytest.raises(PipeModeDatasetException, match="not an epoch number"):
        iter(dataset)
