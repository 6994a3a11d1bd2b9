"""The unmodified commands of TVM's tvmc tutorial, on a ResNet-50."""

import json
import os
import shlex
import sys
import tarfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import suite
from support.commands import run_command
from support.reference import assert_close

pytestmark = pytest.mark.models


def run_tvmc(line):
    return run_command(sys.executable, "-m", "tensmith.driver.tvmc", *shlex.split(line))


@pytest.fixture
def expected(directory, monkeypatch):
    """The tutorial's model has a dynamic batch, and calls its input "data"."""
    model = onnx.load(suite.get_onnx_file("resnet50", batch=suite.DYNAMIC_BATCH))
    model.graph.input[0].name = "data"
    for node in model.graph.node:
        node.input[:] = ["data" if name == "image" else name for name in node.input]
    onnx.save(model, "resnet50-v2-7.onnx")
    image = suite.create_example_inputs("resnet50")["image"]
    np.savez("imagenet_cat", data=image)
    # Shortens the search without a change to its command.
    Path("default.json").write_text(json.dumps({"trials": 3}))
    monkeypatch.setenv("TVM_CONFIGS_JSON_DIR", str(directory))
    return onnxruntime.InferenceSession("resnet50-v2-7.onnx").run(None, {"data": image})[0]


def test_compile_run_tune_and_recompile(expected):
    def assert_predicted():
        assert_close(np.load("predictions.npz")["output_0"], expected)
        os.remove("predictions.npz")

    run = "run --inputs imagenet_cat.npz --output predictions.npz"
    assert not run_tvmc(
        'compile --target "llvm" --input-shapes "data:[1,3,224,224]"'
        " --output resnet50-v2-7-tvm.tar resnet50-v2-7.onnx"
    )
    with tarfile.open("resnet50-v2-7-tvm.tar") as tar:
        assert {"mod.so", "mod.json"} <= set(tar.getnames())
    assert not run_tvmc(f"{run} resnet50-v2-7-tvm.tar")
    assert_predicted()

    records = "resnet50-v2-7-autotuner_records.json"
    run_tvmc(f'tune --target "llvm" --output {records} resnet50-v2-7.onnx')
    assert [json.loads(line) for line in Path(records).read_text().splitlines()]
    assert not run_tvmc(
        f'compile --target "llvm" --tuning-records {records}'
        " --output resnet50-v2-7-tvm_autotuned.tar resnet50-v2-7.onnx"
    )
    report = run_tvmc(f"{run} --print-time --repeat 100 resnet50-v2-7-tvm_autotuned.tar")
    assert report.startswith("Execution time summary:")
    assert_predicted()
