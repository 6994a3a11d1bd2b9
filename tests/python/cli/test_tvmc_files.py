"""Config files and .npz input files."""

import io
import json
import os
import random
import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import tensmith
from support.models import Graph

SILENT_SUCCESS = (0, "", "")
SETTINGS = {
    "targets": [{"kind": "llvm", "mtriple": "aarch64-linux-gnu", "mcpu": "cortex-a55"}],
    "module-name": "né",
    "output": "configured.so",
    "opt-level": "2",
    "input_shapes": {"x": [4, 8]},
    "print-pass-times": False,
    "trials": "2",
    "_comment": "For the board",
}


def inspect_model(tvmc, path="module.tar"):
    return json.loads(tvmc("inspect", "--json", path).stdout)


def write_config(path, settings):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(settings))


@pytest.mark.parametrize(
    "encoding, args",
    [
        ("utf-8", "--config mine.json compile model.onnx"),
        ("utf-8-sig", "-v --conf=mine compile model.onnx"),
        ("utf-16", "compile model.onnx --config mine"),
    ],
)
def test_config_sets_defaults(tvmc, encoding, args):
    text = json.dumps(SETTINGS, indent="\t", ensure_ascii=False)
    Path("mine.json").write_text(text, encoding, newline="\r\n")
    assert tvmc(*args.split())[::2] == (0, "")
    model = inspect_model(tvmc, "configured.so")
    assert (model["name"], model["inputs"][0]["shape"]) == ("né", [4, 8])
    assert model["target"].endswith("aarch64-unknown-linux-gnu -mcpu=cortex-a55")


def test_flags_override_config(tvmc):
    write_config("mine.json", {**SETTINGS, "runtime": "crt"})
    flags = ["-o", "m.so", "--target-llvm-mcpu=neoverse-n2", "--runtime=cpp"]
    assert tvmc("--config", "mine", "compile", "model.onnx", *flags).status == 0
    assert inspect_model(tvmc, "m.so")["target"].endswith("-mcpu=neoverse-n2")
    assert not os.path.exists("configured.so")


def test_config_applies_to_tune_but_not_run(tvmc):
    write_config("mine.json", {"tasks": "list", "dump-code": "asm", "print-time": True})
    assert "Tasks" in tvmc("--config", "mine", "tune", "model.onnx", "-o", "r.json").stdout
    tensmith.compile("model.onnx", shapes={"x": [1, 8]}).save("m.so")
    assert tvmc("--config", "mine", "run", "m.so") == SILENT_SUCCESS


def test_config_search_path(tvmc, monkeypatch):
    def compile_and_inspect(*flags):
        assert tvmc(*flags, "compile", "model.onnx") == SILENT_SUCCESS
        return inspect_model(tvmc)

    assert compile_and_inspect("--config", "aarch64")["architecture"] == "aarch64"
    assert (
        compile_and_inspect("--config", "default")["target"]
        == tensmith.compile("model.onnx", "llvm").target
    )
    write_config("default.json", {"module-name": "stray"})
    assert compile_and_inspect()["name"] == "default"
    write_config("shelf/boards/pi.json", {"module-name": "pi"})
    write_config("shelf/host/default.json", {"module-name": "usual"})
    monkeypatch.setenv("TVM_CONFIGS_JSON_DIR", "shelf")
    assert compile_and_inspect("--config", "pi")["name"] == "pi"
    status, _, stderr = tvmc("compile", "model.onnx")
    assert (status, inspect_model(tvmc)["name"]) == (0, "usual")
    assert re.fullmatch("Warning: using default flags from shelf/host/default.json.*\n", stderr)
    assert re.search("no config aarch64.json.*pi", tvmc("--config=aarch64", "compile", "m").stderr)


def test_config_keys_behave_like_flags(tvmc):
    objects = {"executor": {"kind": "aot", "link-params": 1}, "pass-config": {"a.b": "1", "c": 2}}
    write_config(
        "mine.json", {**objects, "dump-code": ["relay", "tir"], "print-pass-times": "true"}
    )
    status, stdout, stderr = tvmc("--config", "mine", "compile", "model.onnx")
    assert (status, stdout.split()[0]) == (0, "Pass")
    flags = re.findall("Warning: (.*) has no effect", stderr)
    assert flags == ["--pass-config", "--executor", "--executor-aot-link-params"]
    assert all(os.path.exists(f"module.tar.{name}") for name in ("relay", "tir"))


@pytest.mark.parametrize(
    "text, cause",
    [
        ("", "mine.json as JSON"),
        ('{\n"opt-level": 2,\n}', "mine.json.*line [23]"),
        ("// Mine\n{}", "line 1, column 1 has '// Mine'"),
        ("[]", "one JSON object"),
        pytest.param("[" * 100_000, "mine.json as JSON", id="deep"),
        ('{"opt-level": 1, "opt-level": 2}', "two values"),
        ('{"opt-levle": 2}', "mine.json.*'opt-levle'"),
        ('{"opt-level": 7}', "mine.json.*--opt-level"),
        ('{"help": true}', "'help'"),
        ('{"print-pass-times": "often"}', "true or false"),
        ('{"targets": [{"mcpu": "skylake"}]}', '"kind"'),
        ('{"executor": {}}', '"kind"'),
        ('{"runtime": {"kind": "crt"}}', r"mod\.so"),
        ('{"executor": {"kind": "aot", "unpacked-api": 1}}', r"mod\.so"),
        ('{"pass-config": {"tir.add_lower_pass": "1,f"}}', "pass API"),
    ],
)
def test_invalid_config_exits_with_4(tvmc, text, cause):
    Path("mine.json").write_text(text)
    status, stdout, stderr = tvmc("--config", "mine", "compile", "model.onnx")
    assert (status, stdout) == (4, "")
    assert re.fullmatch(f"Error: .*{cause}.*\n", stderr)


def save_identity_model(dtype):
    g = Graph()
    tensmith.compile(g.model(g.input(["n"], dtype, name="x"))).save("same.so")


def run_identity_model(tvmc, path):
    status, _, stderr = tvmc("run", "same.so", "-i", path, "-o", "out")
    assert status == 0, stderr
    return np.load("out.npz")["output_0"].tolist(), stderr


def test_run_accepts_numpy_file_formats(tvmc):
    save_identity_model("float32")
    x = np.float32([1, 2.5])
    np.savez("plain", x=x)
    np.savez_compressed("small.npz", x=x.astype(">f4"))
    np.save("bare.npy", x)
    for path in ("plain.npz", "plain", "small.npz", "bare.npy"):
        assert run_identity_model(tvmc, path) == ([1, 2.5], "")
    command = [
        sys.executable,
        "-m",
        "tensmith",
        "run",
        "same.so",
        "-i",
        "/dev/stdin",
        "-o",
        "piped",
    ]
    subprocess.run(command, input=Path("plain.npz").read_bytes(), check=True)
    assert np.load("piped.npz")["output_0"].tolist() == [1, 2.5]


def test_bfloat16_input_round_trips(tvmc):
    save_identity_model(ml_dtypes.bfloat16)
    np.savez("in.npz", x=np.array([1.5, -3], ml_dtypes.bfloat16))
    assert run_identity_model(tvmc, "in.npz") == ([1.5, -3], "")


@pytest.mark.parametrize(
    "x, dtype",
    [
        ([1, 2], "int32"),
        ([1.0, -2.0], "int8"),
        ([0, 1], "bool"),
        ([True, False], "float32"),
        ([2**24, -7], "float32"),
        ([0.1, 1e-60, np.nan, -np.inf], "float32"),
        (np.float32([0.1, 65504]), "float16"),
        (np.float32([0.1, 3]), ml_dtypes.bfloat16),
        (np.zeros(0), "int32"),
    ],
)
def test_lossless_or_rounding_cast_is_accepted(tvmc, x, dtype):
    save_identity_model(dtype)
    np.savez("in.npz", x=x)
    values, stderr = run_identity_model(tvmc, "in.npz")
    np.testing.assert_array_equal(values, np.asarray(x).astype(dtype).tolist())
    assert re.fullmatch("Warning: casting input 'x' .*\n", stderr)


@pytest.mark.parametrize(
    "x, dtype, example",
    [
        ([1, 2**40], "int32", "1099511627776 to 0"),
        ([0.5], "int32", "0.5 to 0"),
        ([np.nan], "int64", "nan to"),
        ([-1], "uint64", "-1 to"),
        ([2], "bool", "2 to True"),
        ([2**24 + 1], "float32", "16777217 to"),
        ([2**53 + 1], "float64", "9007199254740993 to"),
        ([1, 1e300], "float32", "to inf"),
        ([1e-60], "float32", "1e-60 to 0"),
        (np.float32([7e4]), "float16", "to inf"),
        (np.float32([0.3]), ml_dtypes.float8_e4m3fn, "to 0.3125"),
        (np.int8([9]), ml_dtypes.int4, "9 to"),
    ],
)
def test_lossy_cast_is_rejected(tvmc, x, dtype, example):
    save_identity_model(dtype)
    np.savez("in.npz", x=x)
    status, _, stderr = tvmc("run", "same.so", "-i", "in.npz", "-o", "out")
    assert (status, os.path.exists("out.npz")) == (4, False)
    assert re.fullmatch(f"Error: cannot cast input 'x' in in.npz .*{example}.*\n", stderr)


@pytest.mark.parametrize("line", ["run m.so", "run m.so --profile"])
def test_missing_input_is_rejected(tvmc, line):
    tensmith.compile("model.onnx").save("m.so")
    np.savez("in.npz", x=np.ones((2, 8), np.float32))
    status, _, stderr = tvmc(*line.split(), "-i", "in.npz")
    assert status == 4
    assert re.fullmatch(r"Error: in.npz lacks the input\(s\) 'bias'.*--fill-mode.*\n", stderr)


@pytest.mark.parametrize(
    "save, cause",
    [
        (lambda f: np.savez(f, np.ones((1, 8))), "'arr_0'.*'x', 'bias'"),
        (lambda f: np.savez(f, x={"x": 1}), "Object arrays.*numpy.savez"),
        (lambda f: np.savez(f, x=["1.5"]), "not a real dtype"),
        (
            lambda f: np.savez(f, x=np.ones((1, 9), np.float32), bias=[[1]]),
            r"\[batch, 8\].*\[1, 9\]",
        ),
        (
            lambda f: np.save(f, np.ones((1, 8))),
            "one unnamed array, but the model has 2 inputs.*'x', 'bias'",
        ),
        (lambda f: np.savetxt(f, np.ones((1, 8))), "numpy.savez"),
        (lambda f: None, "numpy.savez"),
    ],
)
def test_invalid_input_file_error_states_cause(tvmc, save, cause):
    tensmith.compile("model.onnx").save("m.so")
    with open("in.npz", "wb") as file:
        save(file)
    status, _, stderr = tvmc("run", "m.so", "-i", "in.npz")
    assert status == 4
    assert re.search(f"Error: .*{cause}", stderr)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_corrupt_archive_is_rejected_or_read_exactly(tvmc, save):
    save_identity_model("float32")
    original, rng = io.BytesIO(), random.Random(0)
    save(original, x=np.float32([1, 2]))
    for _ in range(40):
        corrupted = bytearray(original.getvalue())
        corrupted[rng.randrange(len(corrupted))] ^= 1 << rng.randrange(8)
        Path("in.npz").write_bytes(corrupted)
        status, _, stderr = tvmc("run", "same.so", "-i", "in.npz", "-o", "out")
        if status == 0:
            assert (stderr, np.load("out.npz")["output_0"].tolist()) == ("", [1, 2])
            os.remove("out.npz")
        else:
            assert (status, os.path.exists("out.npz")) == (4, False)
            assert re.search("(?m)^Error: .*in.npz", stderr)
