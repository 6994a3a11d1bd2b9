"""The flags, exit codes and reports of `tvmc compile` and `tvmc run`."""

import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import tensmith
from support.models import Graph, make_random_inputs, parse_model
from support.reference import assert_close, create_float64_reference

SILENT_SUCCESS = (0, "", "")


def run_in_subprocess(*args):
    return subprocess.run([sys.executable, "-m", "tensmith", *args], capture_output=True, text=True)


@pytest.fixture
def expected_outputs(tvmc, classifier):
    """The classifier's outputs for inputs.npz. It is compiled as module.tar."""
    assert tvmc("compile", "model.onnx") == SILENT_SUCCESS
    inputs = make_random_inputs(classifier, batch=3)
    np.savez("inputs.npz", **inputs)
    return create_float64_reference(classifier)(inputs)


def assert_saved(path, expected_outputs):
    with np.load(path) as saved:
        assert list(saved) == [f"output_{i}" for i in range(len(expected_outputs))]
        for actual, expected in zip(saved.values(), expected_outputs, strict=True):
            assert_close(actual, expected)


def test_version_prints_only_version_number(tvmc):
    assert tvmc("--version") == (0, f"{tensmith.version.full_version}\n", "")


def test_help_and_missing_command(tvmc):
    for command in ([], ["compile"], ["run"]):
        status, stdout, stderr = tvmc(*command, "--help")
        assert (status, stdout[:6], stderr) == (0, "usage:", "")
    result = run_in_subprocess()
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("usage: python -m tensmith")


@pytest.mark.parametrize(
    "line",
    [
        "frobnicate",
        "compile",
        "compile model.onnx --no-such-flag",
        "compile model.onnx -O 4",
        "compile model.onnx --threads 0",
        "compile model.onnx --model-format caffe",
        "compile model.onnx --input-shapes x",
        "compile model.onnx --input-shapes x:[1,8]junk",
        "compile model.onnx --input-shapes x:[1,eight]",
        "compile model.onnx --input-shapes=",
        "compile model.onnx --input-values k:three",
        "run module.tar --fill-mode twos",
        "run module.tar --repeat 0",
        "run module.tar --print-top -1",
    ],
)
def test_syntax_error_exits_with_2(tvmc, line):
    status, stdout, stderr = tvmc(*line.split())
    assert (status, stdout) == (2, "")
    assert "error:" in stderr


@pytest.mark.parametrize(
    "line, replacement",
    [
        ("compile model.h5", "ONNX"),
        ("compile model.onnx --model-format tflite", "ONNX"),
        ("compile model.onnx -f mlf", "so"),
        ("compile model.onnx --target native --target-llvm-mcpu haswell", "llvm"),
        ("compile model.onnx --input-shapes y:[1,8]", '"x", "bias"'),
        ("run module.tar --device vulkan", "cpu"),
        ("run module.tar -i absent.npz", "absent.npz"),
        ("run module.tar -i model.onnx", "numpy.savez"),
    ],
)
def test_unsupported_request_exits_with_4_and_suggests_alternative(
    tvmc, expected_outputs, line, replacement
):
    status, stdout, stderr = tvmc(*line.split())
    assert (status, stdout) == (4, "")
    assert re.fullmatch(f"Error: .*{replacement}.*\n", stderr)


@pytest.mark.parametrize("args", [["-vv", "compile"], ["-v", "compile", "--verbose"]])
def test_verbose_flags_accumulate_and_log_to_stdout(directory, args):
    result = run_in_subprocess(*args, "model.onnx")
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("Wrote module.tar")


def test_compile_then_run(tvmc, expected_outputs):
    with tarfile.open("module.tar", "r:") as tar:
        assert {"mod.so", "mod.json"} <= set(tar.getnames())
    assert tvmc("run", "--inputs=inputs.npz", "module.tar", "--output", "out") == SILENT_SUCCESS
    assert_saved("out.npz", expected_outputs)


@pytest.mark.parametrize("level", range(4))
def test_all_optimization_levels_match_reference(tvmc, expected_outputs, level):
    flags = ["-O", level, "-f", "so", "--model-format", "onnx", "--threads", 1]
    assert tvmc("compile", *flags, "model.onnx", "-o", "m.so") == SILENT_SUCCESS
    assert tvmc("run", "m.so", "-i", "inputs.npz", "-o", "o.npz", "--device=cpu") == SILENT_SUCCESS
    assert_saved("o.npz", expected_outputs)
    is_fused = len(tensmith.load("m.so").profile(dict(np.load("inputs.npz")))) == 2
    assert is_fused == (level > 0)


def test_module_name_is_escaped(tvmc):
    name = 'a "b" %s */ né'
    assert tvmc("compile", "model.onnx", "--module-name", name) == SILENT_SUCCESS
    assert tensmith.load("module.tar").name == name


def test_target_flags_override_target(tvmc):
    flags = ["--target-llvm-mtriple=x86_64-linux-gnu", "--target-llvm-mcpu", "znver2"]
    flags += ["--target-llvm-mattr=-fma"]
    assert tvmc("compile", "model.onnx", "--target", "llvm -mcpu=z80", *flags) == SILENT_SUCCESS
    with tarfile.open("module.tar") as tar:
        assert (
            b"x86_64-unknown-linux-gnu -mcpu=znver2 -mattr=-fma"
            in tar.extractfile("mod.json").read()
        )


def test_input_shapes_accept_any_name(tvmc):
    g = Graph()
    shapes = {"input:0": ["a", "b"], "scope/x-1.y": ["c"], "two words": ["d"], "scalar": []}
    onnx.save(g.model(*(g.Neg(g.input(s, name=name)) for name, s in shapes.items())), "model.onnx")
    text = "input:0:[2, -1] scope/x-1.y: [5] two words:[0] scalar:[]"
    assert tvmc("compile", "model.onnx", "--input-shapes", text) == SILENT_SUCCESS
    assert [spec.shape for spec in tensmith.load("module.tar").inputs] == [
        (2, "b"),
        (5,),
        ("d",),
        (),
    ]


def test_input_values_become_constants(tvmc):
    text = """(float[2, 3] x, int64[1] axes, float scale) => (z) {
        y = ReduceSum(x, axes)
        z = Mul(y, scale)
    }"""
    onnx.save(parse_model(text), "model.onnx")
    assert tvmc("compile", "model.onnx", "--input-values", "axes:[1] scale:0.5") == SILENT_SUCCESS
    assert tensmith.load("module.tar")(np.ones((2, 3), np.float32)).tolist() == [[1.5], [1.5]]


def test_dump_code(tvmc):
    status, stdout, stderr = tvmc(
        "compile", "model.onnx", "-o", "m", "--dump-code", "relay,tir,ll,asm,c"
    )
    assert (status, stdout) == (0, "")
    assert re.fullmatch("Warning: there is no c code.*\n", stderr)
    marks = {"relay": "contraction(", "tir": "parallel ", "ll": "define ", "asm": ".text"}
    assert sorted(os.listdir()) == sorted(["m", "model.onnx", *(f"m.{name}" for name in marks)])
    for name, mark in marks.items():
        assert mark in Path(f"m.{name}").read_text()


def test_print_pass_times(tvmc):
    header, *passes, total = tvmc("compile", "model.onnx", "--print-pass-times").stdout.splitlines()
    names, times = zip(*map(str.split, passes), strict=True)
    assert header.split() == ["Pass", "Time", "(ms)"]
    assert {"import", "fuse_kernels", "write_library"} <= set(names)
    assert float(total.removeprefix("Total")) == pytest.approx(sum(map(float, times)), abs=1)


def test_print_ir_before_and_after_pass(tvmc):
    onnx.save(parse_model("(float[3] x) => (z) { y = Neg(x) z = Neg(y) }"), "model.onnx")
    flags = ["--print-ir-before", "simplify_graph"]
    flags += ["--print-ir-after", "simplify_graph,FoldScaleAxis"]
    status, stdout, stderr = tvmc("compile", "model.onnx", *flags)
    before, after = stdout.split("# after simplify_graph\n")
    assert (status, before.count("neg("), after.count("neg(")) == (0, 2, 0)
    assert re.fullmatch("Warning: no pass FoldScaleAxis ran.*simplify.*\n", stderr)


def test_fill_modes(tvmc):
    g = Graph()
    dtypes = ["float32", "uint8", "int8", "int64", "uint32"]
    onnx.save(g.model(*(g.input([500], dtype) for dtype in dtypes)), "model.onnx")
    tvmc("compile", "model.onnx")

    def run_with_fill(*flags):
        assert tvmc("run", "module.tar", "-o", "out.npz", *flags) == SILENT_SUCCESS
        return list(np.load("out.npz").values())

    assert np.all(np.array(run_with_fill("--fill-mode", "zeros")) == 0)
    assert np.all(np.array(run_with_fill("--fill-mode", "ones")) == 1)
    real, unsigned, signed, *widened = run_with_fill()
    assert -1 <= real.min() < -0.5 < 0.5 < real.max() <= 1
    for small in (unsigned, signed):
        assert 0 <= small.min() < 64 < small.max() <= 127
    assert not np.any(widened)


def test_filled_inputs_infer_sizes_from_provided_inputs(tvmc, expected_outputs):
    np.savez("some.npz", bias=np.zeros((7, 1), np.float32))
    result = tvmc("run", "module.tar", "-i", "some.npz", "-o", "out", "--fill-mode", "ones")
    assert result == (0, "", "Warning: generating the input(s) 'x', which some.npz lacks\n")
    assert np.load("out.npz")["output_0"].shape == (7, 5)
    assert re.fullmatch("Warning: using 1 for .* batch.*\n", tvmc("run", "module.tar").stderr)


def test_mismatched_input_dtype_is_cast_with_warning(tvmc, expected_outputs):
    x, bias = np.load("inputs.npz").values()
    np.savez_compressed("other.npz", x=np.asfortranarray(x, np.float64), bias=bias.astype(">f4"))
    result = tvmc("run", "module.tar", "-i", "other.npz", "-o", "out")
    assert result == (0, "", "Warning: casting input 'x' from float64 to float32\n")
    assert_saved("out.npz", expected_outputs)


def test_print_time(tvmc, expected_outputs):
    flags = ["--print-time", "--repeat", 4, "--number", 2, "--end-to-end"]
    title, header, line = tvmc("run", "module.tar", "-i", "inputs.npz", *flags).stdout.splitlines()
    assert title == "Execution time summary:"
    assert header == " mean (ms)   median (ms)    max (ms)     min (ms)     std (ms)  "
    mean, median, max_value, min_value, _ = values = [float(cell) for cell in line.split()]
    assert line == " ".join(f"{value:^12.4f}" for value in values)
    assert 0 < min_value <= min(mean, median) <= max(mean, median) <= max_value


@pytest.mark.parametrize("count", [3, 9])
def test_print_top(tvmc, expected_outputs, count):
    stdout = tvmc("run", "module.tar", "-i", "inputs.npz", "--print-top", count).stdout
    indices, values = np.array(re.sub(r"[][]", " ", stdout).split(), float).reshape(2, -1)
    best = np.argsort(-expected_outputs[0][0])[:count]
    assert stdout.startswith("[[")
    assert indices.tolist() == best.tolist()
    assert_close(values, expected_outputs[0][0][best])


def test_profile_prints_first_sorted_by_duration(tvmc, expected_outputs):
    flags = ["--print-top", 1, "--print-time", "--profile", "--threads", 3]
    stdout = tvmc("run", "module.tar", "-i", "inputs.npz", *flags).stdout
    table, rest = stdout.split("\n\n")
    header, *kernels, summed, total = (re.split(r"\s{2,}", row) for row in table.splitlines())
    assert header[:6] == ["Name", "Duration (us)", "Percent", "Device", "Count", "Argument Shapes"]
    durations = [float(row[1]) for row in kernels]
    assert len(durations) == 2
    assert durations == sorted(durations, reverse=True)
    assert (summed[0], summed[2], total[0]) == ("Sum", "100.00", "Total")
    assert float(summed[1]) == pytest.approx(sum(durations), abs=0.02)
    assert re.fullmatch(r"(?s)Configuration\n.*threads: 3\nExecution time summary:.*\[\[.*", rest)
