"""`tensmith package`."""

import importlib.util
import re
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import tensmith
from support.commands import run_command
from support.models import Graph, make_random_inputs
from support.reference import assert_close, assert_outputs, create_float64_reference

from support import emulation


def package_and_import(tvmc, source, name):
    tensmith.compile(source).save(f"{name}.tar")
    status, wheel, stderr = tvmc("package", f"{name}.tar")
    assert (status, stderr) == (0, "")
    zipfile.ZipFile(wheel.strip()).extractall("site")
    spec = importlib.util.spec_from_file_location(name, f"site/{name}/__init__.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_wheel_installs_and_runs_without_tensmith(tvmc, classifier):
    tvmc("compile", "model.onnx", "-o", "m.so", "--module-name", "3 classes")
    flags = ["--name", "My-Classifier", "--version", "2.1.0rc1", "-o", "dist"]
    wheel = tvmc("package", "m.so", *flags).stdout.strip()
    assert re.fullmatch(r"dist/my_classifier-2\.1\.0rc1-py3-none-manylinux_2_17_\w+\.whl", wheel)
    # Unpacking checks the hashes.
    run_command(sys.executable, "-m", "wheel", "unpack", wheel)
    run_command(
        sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "-t", "at", wheel
    )

    inputs = make_random_inputs(classifier, batch=3)
    np.savez("at/in.npz", **inputs)
    script = """if True:
        import sys, numpy
        sys.modules["tensmith"] = None
        import my_classifier
        numpy.save("out", my_classifier.load(threads=2)(**numpy.load("in.npz"))[0])
    """
    run_command(sys.executable, "-c", script, cwd="at")
    assert_close(np.load("at/out.npy"), create_float64_reference(classifier)(inputs)[0])


def test_packaged_model_matches_model_api(tvmc, classifier):
    package = package_and_import(tvmc, classifier, "classifier")
    model, reference_model = package.load(), tensmith.load(package.LIBRARY)
    assert (model.inputs, model.outputs) == (reference_model.inputs, reference_model.outputs)

    def check_batch(batch):
        inputs = make_random_inputs(classifier, batch=batch)
        assert_outputs(model, inputs, create_float64_reference(classifier)(inputs))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(check_batch, [1, 2, 50, 3, 9]))
    x, bias = make_random_inputs(classifier, batch=4).values()
    scores, _ = package.load()(np.asfortranarray(x).astype(">f4"), bias=bias.tolist())
    assert np.array_equal(scores, reference_model(x, bias)[0])
    assert model(x[:0], bias[:0])[0].shape == (0, 5)

    for arguments, error, cause in [
        ((x,), TypeError, "bias"),
        ((x, bias, bias), TypeError, "once"),
        ((x.astype(np.float64), bias), TypeError, "float32, not float64"),
        ((x[0], bias), ValueError, "'batch', 8"),
        ((x[:, :7], bias), ValueError, r"\[4, 7\]"),
        ((x, bias[:2]), ValueError, "batch"),
    ]:
        with pytest.raises(error, match=cause):
            model(*arguments)


def test_scalars_and_low_precision_dtypes(tvmc):
    g = Graph()
    source = g.model(g.Neg(g.input([], ml_dtypes.bfloat16)))
    expected = package_and_import(tvmc, source, "negate").load()(1.5)
    assert (expected.dtype, expected.shape, float(expected)) == (ml_dtypes.bfloat16, (), -1.5)
    with open("site/negate-0.1.0.dist-info/METADATA") as metadata:
        assert "Requires-Dist: ml_dtypes\n" in metadata


def test_platform_tag_matches_library(tvmc, emulator):
    tvmc("compile", "model.onnx", "--target", emulation.TARGET)
    assert tvmc("package", "module.tar").stdout.endswith("manylinux_2_17_aarch64.whl\n")
    linker = ["--cross-compiler", emulation.CROSS_COMPILER]
    tvmc("compile", "model.onnx", "--target", emulation.TARGET, "-o", "m.so", *linker)
    needed = re.findall(r"GLIBC_2\.(\d+)", run_command("readelf", "--version-info", "m.so"))
    assert f"manylinux_2_{max(map(int, needed))}_aarch64" in tvmc("package", "m.so").stdout


@pytest.mark.parametrize(
    "flag", ["--name=", "--name=3d", "--name=../up", "--name=class", "--name=json", "--version=one"]
)
def test_invalid_name_or_version_is_rejected(tvmc, directory, flag):
    tvmc("compile", "model.onnx")
    assert tvmc("package", "module.tar", flag).status == 4
    assert list(directory.glob("*.whl")) == []
