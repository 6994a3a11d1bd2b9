"""No command overwrites a file that it reads."""

import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import tensmith
from support.models import make_random_inputs
from tensmith import tvmc as tvmc_api


@pytest.fixture(scope="module")
def compiled_model(classifier):
    return tensmith.compile(classifier)


@pytest.fixture
def input_files(directory, classifier, compiled_model):
    model = onnx.load("model.onnx")
    onnx.save(model, "split.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    compiled_model.save("m.so")
    np.savez("in.npz", **make_random_inputs(classifier, batch=2))
    shutil.copy("model.onnx", "out.so.ll")
    Path("records").touch()
    Path("flags.json").write_text("{}")
    Path("target.json").write_text('{"kind": "llvm"}')
    Path("rows.csv").write_text("1,2,3,4,5,6,7,8,9\n")
    os.symlink("in.npz", "symbolic.npz")
    os.link("in.npz", "hard.npz")
    os.symlink("m.so", "library.npz")
    os.symlink("m.so", "library.csv")


def read_files():
    return {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    "line, role",
    [
        ("run m.so -i in.npz -o in.npz", "inputs"),
        ("run m.so -i in -o ./in", "inputs"),
        ("run m.so -i in.npz -o symbolic.npz", "inputs"),
        ("run m.so -i in.npz -o hard", "inputs"),
        ("run m.so -i in --trace in.npz", "inputs"),
        ("run m.so -o library.npz", "model"),
        ("compile split.onnx -o w.bin", "external data"),
        ("compile model.onnx --dump-offloads model.onnx", "model"),
        ("compile out.so.ll -o out.so --dump-code ll", "model"),
        ("compile model.onnx --tuning-records records -o records", "tuning records"),
        ("compile model.onnx --config flags.json -o flags.json", "config"),
        ("compile model.onnx --target target.json -o target.json", "target"),
        ("tune split.onnx -o w.bin", "external data"),
        ("tune model.onnx -i in.npz -o in.npz", "inputs"),
        ("batch m.so rows.csv -o library.csv", "model"),
    ],
)
def test_output_path_equal_to_input_is_rejected(tvmc, input_files, line, role):
    before = read_files()
    status, _, stderr = tvmc(*line.split())
    assert (status, f"would replace the {role} " in stderr) == (4, True)
    assert read_files() == before


def test_python_api_rejects_overwriting_inputs(input_files):
    before = read_files()
    model = tvmc_api.load("split.onnx")
    with pytest.raises(ValueError, match="would replace the external data"):
        tvmc_api.compile(model, package_path="w.bin")
    with pytest.raises(ValueError, match="would replace the model"):
        model.save("split.onnx")
    assert read_files() == before
