"""`tensmith inspect`, --json, and terminal output."""

import contextlib
import gzip
import json
import os
import pty
import random
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import tensmith
from support.commands import TVMC
from support.models import Graph, make_random_inputs
from support.reference import assert_close, create_float64_reference
from tensmith.tools import inspection

from support import emulation


def run_as_json(tvmc, *args, status=0):
    result = tvmc(*args, "--json")
    assert result.status == status, result.stderr
    return json.loads(result.stdout, parse_constant=pytest.fail)


def test_inspect_matches_loaded_model(tvmc):
    tvmc("compile", "model.onnx", "--module-name", "tiny")
    model = tensmith.load("module.tar")
    model.save("bare.so")
    Path("small.tgz").write_bytes(gzip.compress(Path("module.tar").read_bytes()))
    report = run_as_json(tvmc, "inspect", "module.tar")
    assert (
        report
        == run_as_json(tvmc, "inspect", "bare.so")
        == run_as_json(tvmc, "inspect", "small.tgz")
    )
    assert (report["name"], report["target"]) == ("tiny", model.target)
    for key in ("inputs", "outputs"):
        specs = [
            (value_info["name"], value_info["dtype"], tuple(value_info["shape"]))
            for value_info in report[key]
        ]
        assert specs == list(getattr(model, key))
    assert 8 * 5 * 4 <= report["weight_bytes"] < report["library_bytes"]
    assert report["library_bytes"] == os.path.getsize("bare.so")
    launches = model.profile({"x": np.ones((1, 8), "f"), "bias": np.ones((1, 1), "f")})
    assert [variant["launches"] for variant in report["variants"]] == [len(launches)]
    assert "Inputs   x: float32[batch, 8]\n         bias:" in tvmc("inspect", "bare.so").stdout


@pytest.mark.parametrize("linker", [[], ["--cross-compiler", emulation.CROSS_COMPILER]])
def test_inspect_reads_cross_compiled_model(tvmc, emulator, linker):
    assert tvmc("compile", "model.onnx", "--target", emulation.TARGET, *linker).status == 0
    report = run_as_json(tvmc, "inspect", "module.tar")
    assert (report["architecture"], report["variants"][0]["cpu_features"]) == ("aarch64", ["neon"])
    assert report["outputs"][0] == {"name": "scores", "dtype": "float32", "shape": ["batch", 5]}


def test_inspect_does_not_execute_library(tvmc):
    Path("mark.c").write_text("""#include <stdio.h>
        __attribute__((constructor)) static void mark(void) { fclose(fopen("ran", "w")); }""")
    flags = ["--cross-compiler", "cc", "--cross-compiler-options", "-fPIC mark.c"]
    tvmc("compile", "model.onnx", "-o", "m.so", *flags)
    os.remove("ran")
    assert (tvmc("inspect", "m.so").status, os.path.exists("ran")) == (0, False)
    assert (tvmc("run", "m.so").status, os.path.exists("ran")) == (0, True)


def test_inspect_escapes_control_characters(tvmc):
    tvmc("compile", "model.onnx", "--module-name", "né\x1b[2J\n")
    assert "Name     né\\x1b[2J\\n\n" in tvmc("inspect", "module.tar").stdout


@pytest.mark.parametrize("command", ["inspect", "run", "package"])
def test_commands_reject_non_model_files(tvmc, command):
    tensmith.compile("model.onnx").save("m.so")
    Path("cut.so").write_bytes(Path("m.so").read_bytes()[:5000])
    Path("empty.so").touch()
    with tarfile.open("tvm.tar", "w") as tar:
        for name in ("mod.so", "mod.json", "mod.params"):
            tar.add("m.so", name)
    other = tensmith.ffi.config.get_lib_dir() / "libtensmith_ffi.so"
    for path in ("model.onnx", "cut.so", "empty.so", "tvm.tar", other, "absent.so"):
        status, _, stderr = tvmc(command, path)
        assert (status, str(path) in stderr) == (4, True)
    assert "tvmc compile" in tvmc(command, "tvm.tar").stderr


def test_inspect_handles_corrupt_library(directory):
    tensmith.compile("model.onnx").save("m.so")
    original, rng, rejection_count = np.fromfile("m.so", np.uint8), random.Random(0), 0
    for _ in range(1500):
        corrupted = original.copy()
        # The ELF tables are at the start and the end of the file.
        for _ in range(8):
            corrupted[rng.randrange(-9000, 4000)] = rng.choice([0, 255, rng.randrange(256)])
        try:
            inspection.describe_library(corrupted, "m.so")
        except OSError:
            rejection_count += 1
    assert 0 < rejection_count < 1500


def test_compile_and_run_as_json(tvmc, classifier):
    report = run_as_json(
        tvmc, "compile", "model.onnx", "--print-pass-times", "--print-ir-after=import"
    )
    assert (report["output"], report["ir"][0]["when"]) == ("module.tar", "after import")
    assert report["passes"][0]["name"] == "import"

    inputs = make_random_inputs(classifier, batch=2)
    np.savez("in.npz", **inputs)
    flags = ["-i", "in.npz", "--print-time", "--repeat=3", "--print-top=2", "--profile"]
    report = run_as_json(tvmc, "run", "module.tar", *flags)
    scores = create_float64_reference(classifier)(inputs)[0][0]
    assert report["top"]["indices"] == np.argsort(-scores)[:2].tolist()
    assert_close(np.array(report["top"]["values"]), np.sort(scores)[:-3:-1])
    assert 0 < report["time_ms"]["min"] <= report["time_ms"]["median"] <= report["time_ms"]["max"]
    assert report["profile"]["kernels"]


def test_json_encodes_non_finite_values_as_null(tvmc):
    g = Graph()
    tensmith.compile(g.model(g.Log(g.input([1])))).save("m.so")
    report = run_as_json(tvmc, "run", "m.so", "--fill-mode=zeros", "--print-top=1")
    assert report == {"top": {"indices": [0], "values": [None]}}


def test_check_and_verify_as_json(tvmc):
    report = run_as_json(tvmc, "check", "model.onnx")
    assert report["unsupported"] == []
    assert {"bytes": 40, "times": ["batch"]} in report["memory"]["outputs"]
    report = run_as_json(tvmc, "verify", "model.onnx")
    assert (report["agrees"], report["outputs"][0]["output"]) == (True, "scores")

    g = Graph()
    onnx.save(g.model(g.Imagined(g.input([3]))), "odd.onnx")
    assert (
        run_as_json(tvmc, "check", "odd.onnx", status=3)["unsupported"][0]["operator"] == "Imagined"
    )


def test_progress_is_shown_only_on_terminal(directory):
    os.rename("model.onnx", "[bold]model.onnx")
    command = [*TVMC, "compile", "[bold]model.onnx"]
    screen, terminal = pty.openpty()
    with subprocess.Popen(command, stderr=terminal, env={**os.environ, "TERM": "xterm"}) as process:
        os.close(terminal)
        displayed = b""
        with contextlib.suppress(OSError):
            while chunk := os.read(screen, 4096):
                displayed += chunk
    os.close(screen)
    assert (process.returncode, b"Compiling [bold]model.onnx" in displayed) == (0, True)
    piped = subprocess.run(command, capture_output=True)
    assert (piped.returncode, piped.stdout, piped.stderr) == (0, b"", b"")


def test_broken_pipe_exits_silently(directory):
    tensmith.compile("model.onnx").save("m.so")
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([*TVMC, "inspect", "m.so"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")
