"""usage: seeds.py DIRECTORY. Writes the seed corpus of each fuzzer into a subdirectory."""

import gzip
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import tensmith
from onnx.backend.test.case.node import collect_testcases
from tensmith import records

ROOT = Path(__file__).resolve().parents[2]
MAX_MODEL_BYTES = 4096


def generate_models():
    for case in collect_testcases(None):
        # Shape-determining inputs must be constants for the importer to accept them.
        graph = case.model.graph
        for value_info, value in list(zip(graph.input, case.data_sets[0][0], strict=False))[1:]:
            if isinstance(value, np.ndarray) and value.size <= 16 and value.dtype.kind in "if":
                graph.initializer.append(onnx.numpy_helper.from_array(value, value_info.name))
        if case.model.ByteSize() <= MAX_MODEL_BYTES:
            yield case.model.SerializeToString()


def generate_libraries(directory):
    tensmith.compile(ROOT / "apps/demo/digits.onnx").save(directory / "model.so")
    yield (directory / "model.so").read_bytes()


def generate_streams(directory):
    for number, record_format in enumerate(["tfrecord", "recordio", "recordio", "text"]):
        payloads = [b"\x0a\x23\xd7\xce"[record_format == "text" :] * size for size in (0, 3, 40)]
        dialect = {"dialect": "sagemaker" if number == 2 else "dmlc"}
        records.write(directory / "stream", payloads, record_format, **dialect)
        data = (directory / "stream").read_bytes()
        yield from (bytes([number + 4 * flag]) + data for flag in (0, 1))
        yield bytes([number]) + gzip.compress(data)
        yield bytes([32]) + data
    yield from (bytes([n]) + b'h\r\n1;"2,5";[3]\r;;\n1,2.5,"\n"\n,\n' for n in range(16, 28))
    row = {"values": np.ones((1, 3), np.float32), "label": np.ones((1, 1), np.int64)}
    for number, payload in enumerate(["example", "recordio-protobuf", "raw", "csv"]):
        yield from (
            bytes([8 + number + 4 * flag]) + next(iter(records.encode(row, payload)))
            for flag in (0, 1)
        )


TEXTS = [
    "llvm -mcpu=haswell -mattr=+avx2,-fma -num-cores 4",
    "cudnn, cublas, cuda -arch=sm_80,sm_90, llvm -mtriple='aarch64-linux-gnu'",
    '{"kind": "llvm", "mattr": ["+avx2"], "host": {"kind": "llvm"}}',
    "data:[1,3,224,224] mask:[1,-1]",
    "axes:[0,2] ratio:0.5",
]

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    root = Path(sys.argv[1])
    root.mkdir(parents=True, exist_ok=True)
    seeds = {
        "onnx": generate_models(),
        "library": generate_libraries(root),
        "records": generate_streams(root),
    }
    for name, inputs in (seeds | {"texts": map(str.encode, TEXTS)}).items():
        (root / name).mkdir(exist_ok=True)
        for number, data in enumerate(inputs):
            (root / name / f"seed{number}").write_bytes(data)
