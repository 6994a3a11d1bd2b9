"""The Python API of tvmc."""

import gc
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
import tensmith
from support.models import make_random_inputs
from support.reference import assert_close, create_float64_reference
from tensmith import TensmithWarning
from tensmith.driver import tvmc

pytestmark = pytest.mark.usefixtures("directory")


def assert_runs(package, classifier):
    inputs = make_random_inputs(classifier, batch=3)
    result = tvmc.run(package, device="cpu", inputs=inputs)
    for i, expected in enumerate(create_float64_reference(classifier)(inputs)):
        assert_close(result.get_output(f"output_{i}"), expected)
    return result


def test_load_compile_run(classifier):
    package = tvmc.compile(tvmc.load("model.onnx"), target="llvm")
    gc.collect()
    result = assert_runs(package, classifier)
    assert (list(result.outputs), result.times) == (["output_0", "output_1"], None)
    result.save("results")
    assert np.array_equal(np.load("results.npz")["output_1"], result.outputs["output_1"])

    path = package.package_path
    del package
    assert not os.path.exists(path)


def test_package_is_reloaded_and_benchmarked(classifier):
    model = tvmc.load(Path("model.onnx"), "onnx", shape_dict={"x": (3, 8)})
    tvmc.compile(model, {"kind": "llvm", "mcpu": "native"}, package_path=Path("kept.tar"))
    package = tvmc.TVMCPackage(package_path="kept.tar")
    assert_runs(package, classifier)
    result = tvmc.run(package, "cpu", benchmark=True, fill_mode="ones")
    assert len(result.times.results) == 10
    assert 0 < result.times.min <= result.times.mean <= result.times.max < 1
    assert str(result).startswith("Execution time summary:\n mean (ms)")


def test_summary(capsys):
    tvmc.load("model.onnx", shape_dict={"x": [3, 8]}).summary()
    assert "float32[3, 8]" in capsys.readouterr().out


def test_saved_model_contains_weights_and_shapes(classifier):
    os.mkdir("original")
    copy = onnx.ModelProto.FromString(classifier.SerializeToString())
    onnx.save(copy, "original/m.onnx", save_as_external_data=True, location="w", size_threshold=0)
    tvmc.load("original/m.onnx", shape_dict={"x": [3, 8]}).save("saved.tar")
    os.rename("original", "gone")
    package = tvmc.compile(tvmc.TVMCModel(model_path="saved.tar"))
    assert_runs(package, classifier)
    assert tensmith.load(package.package_path).inputs[0].shape == (3, 8)


def test_keywords_behave_like_flags():
    model = tvmc.load("model.onnx")
    keywords = {"dump_code": ["relay"], "mod_name": "tiny", "desired_layout": "NHWC"}
    keywords["additional_target_options"] = {"llvm": {"mcpu": "native"}}
    with pytest.warns(TensmithWarning, match="--desired-layout has no effect"):
        tvmc.compile(model, "llvm", package_path="m.so", mixed_precision=False, **keywords)
    assert (tensmith.load("m.so").name, os.path.exists("m.so.relay")) == ("tiny", True)


@pytest.mark.parametrize(
    "call, error, cause",
    [
        (lambda m: tvmc.load("absent.onnx"), FileNotFoundError, "absent"),
        (lambda m: tvmc.load("model.onnx", "keras"), NotImplementedError, "ONNX"),
        (lambda m: tvmc.TVMCModel("model.onnx"), ValueError, "TVMCModel.save"),
        (lambda m: tvmc.TVMCPackage("absent.tar"), FileNotFoundError, "absent"),
        (lambda m: tvmc.compile(m, opt_level=9), ValueError, "opt-level"),
        (lambda m: tvmc.compile(m, colour="red"), ValueError, "colour"),
        (lambda m: tvmc.compile(m, runtime="crt"), NotImplementedError, "mod.so"),
        (lambda m: tvmc.run(tvmc.compile(m), "metal"), NotImplementedError, "cpu"),
        (lambda m: tvmc.run(tvmc.compile(m), inputs={"y": 1}), ValueError, "'x', 'bias'"),
        (lambda m: tvmc.run(tvmc.compile(m), hostname="h"), NotImplementedError, "copy"),
    ],
)
def test_errors_raise_exceptions(call, error, cause):
    with pytest.raises(error, match=cause):
        call(tvmc.load("model.onnx"))
