"""TVM's flags: ignored flags, rejected flags and flag prefixes."""

import importlib.util
import re
import shlex
from pathlib import Path

import pytest
import tensmith


@pytest.fixture(scope="module")
def baseline_library(classifier, tmp_path_factory):
    path = tmp_path_factory.mktemp("plain") / "plain.so"
    tensmith.compile(classifier, "llvm -mcpu=generic").save(path)
    return path.read_bytes()


# The model path comes last, where TVM's list-valued flags would consume it.
@pytest.mark.parametrize(
    "flags, named",
    [
        ("--disabled-pass AlterOpLayout,FoldScaleAxis", ["--disabled-pass"]),
        (
            "--pass-config tir.disable_vectorize=1 --pass-config=tir.usmp.enable=1",
            ["--pass-config"],
        ),
        ("--desired-layout NHWC", ["--desired-layout"]),
        ("--desired-layout=NCHW", ["--desired-layout"]),
        (
            "--desired-layout NHWC:HWIO NCHW --desired-layout-ops nn.conv2d nn.max_pool2d",
            ["--desired-layout", "--desired-layout-ops"],
        ),
        ("--mixed-precision-op nn.conv2d nn.dense", ["--mixed-precision-ops"]),
        ("--mixed-precision-calculation-type float16", ["--mixed-precision-calculation-type"]),
        ("--mixed-precision-acc-type float32", ["--mixed-precision-acc-type"]),
        ("--executor graph --runtime cpp", ["--executor", "--runtime"]),
        (
            "--executor aot --executor-aot-link-params 1",
            ["--executor", "--executor-aot-link-params"],
        ),
        ("--executor-graph-link-params=0", ["--executor-graph-link-params"]),
        ("--target-llvm-num-cores 4 --target-llvm-fast-math=1", ["-num-cores", "-fast-math"]),
        ("--target-host llvm", ["the host llvm"]),
        ("--cross-compiler-options -static", ["--cross-compiler-options"]),
    ],
)
def test_no_op_flag_warns_once(tvmc, baseline_library, flags, named):
    common = ["-o", "m.so", "--target", "llvm -mcpu=generic"]
    status, stdout, stderr = tvmc("compile", *common, *flags.split(), "model.onnx")
    assert (status, stdout) == (0, "")
    assert re.findall(r"Warning: (?:the target option )?(.*) has no effect.*\n", stderr) == named
    assert stderr.count("\n") == len(named)
    assert Path("m.so").read_bytes() == baseline_library


@pytest.mark.parametrize(
    "line, alternative",
    [
        ("micro create project model.tar zephyr", "cross-compile for a Linux"),
        ("-v --config default micro", "cross-compile for a Linux"),
        ("run module.tar --project-option board=x", "cross-compile for a Linux"),
        ("run --list-options", "cross-compile for a Linux"),
        *((f"compile m{suffix}", "ONNX") for suffix in (".h5", ".pb", ".tflite", ".pdmodel")),
        ("compile m.relay", "ONNX"),
        *((f"compile model.onnx --model-format {f}", "ONNX") for f in ("keras", "pb", "paddle")),
        ("compile model.onnx --model-format relay", "ONNX"),
        ("compile model.onnx --output-format mlf", "so"),
        ("compile model.onnx --pass-config a=1 --pass-config tir.add_lower_pass=1,f", "pass API"),
        ("compile model.onnx --runtime crt", r"mod\.so from C or C\+\+"),
        ("compile model.onnx --runtime-crt-system-lib 1", r"mod\.so"),
        ("compile model.onnx --runtime-cpp-system-lib=1", r"mod\.so"),
        ("compile --executor-aot-interface-api c model.onnx", r"mod\.so"),
        ("compile --executor-aot-unpacked-api 1 model.onnx", r"mod\.so"),
        ("compile model.onnx --workspace-pools sram", r"mod\.so"),
        ("compile model.onnx --workspace-pools-targets=sram:c", r"mod\.so"),
        ("compile model.onnx --target-cmsis-nn-mcpu cortex-m55", "llvm"),
        ("compile model.onnx -o absent/m.so", "directory"),
        *((f"run m.tar --device {d}", "cpu") for d in ("metal", "vulkan", "rocm", "micro")),
        ("run module.tar --rpc-tracker 127.0.0.1:9090", "copy the package"),
        ("run module.tar --rpc-key board", "copy the package"),
    ],
)
def test_unsupported_flag_error_suggests_alternative(tvmc, line, alternative):
    status, stdout, stderr = tvmc(*shlex.split(line))
    assert (status, stdout) == (4, "")
    assert re.fullmatch(f"Error: .*{alternative}.*\n", stderr)


@pytest.mark.parametrize(
    "flags",
    [
        "--executor vm",
        "--runtime rust",
        "--pass-config novalue",
        "--mixed-precision-acc-type int8",
        "--desired-layout",
        "--print",
        "--input-shapes 'x:[1,8] x:[2,8]'",
    ],
)
def test_invalid_choice_or_ambiguous_prefix_exits_with_2(tvmc, flags):
    assert tvmc("compile", "model.onnx", *shlex.split(flags)).status == 2


def test_flag_prefixes_and_any_argument_order(tvmc):
    args = ["--input-shape=x:[2,8]", "--opt", "2", "model.onnx", "--module", "tiny", "--output=m"]
    assert tvmc("compile", *args) == (0, "", "")
    assert tvmc("run", "--fill", "ones", "--output", "out", "m") == (0, "", "")
    assert (tensmith.load("m").name, tensmith.load("m").inputs[0].shape) == ("tiny", (2, 8))
    assert Path("out.npz").exists()
    assert tvmc("tune", "--task", "list", "-o", "records.json", "model.onnx").status == 0


def test_flag_value_may_start_with_dash(tvmc):
    flags = ["--target-llvm-mtriple", "x86_64-linux-gnu", "--target-llvm-mattr", "-fma"]
    assert tvmc("compile", *flags, "model.onnx") == (0, "", "")
    assert "-mattr=-fma" in tvmc("inspect", "module.tar").stdout


def test_mixed_precision_selects_bfloat16(tvmc):
    status, stdout, stderr = tvmc("compile", "--mixed-precision", "model.onnx")
    assert (status, stdout, stderr.count("bfloat16")) == (0, "", 1)


@pytest.mark.parametrize("command", ["compile", "check", "verify"])
@pytest.mark.parametrize("file", ["m.pt2", "m.pth", "m.zip"])
def test_missing_frontend_exits_with_5(tvmc, monkeypatch, command, file):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    status, _, stderr = tvmc(command, file)
    assert (status, "torch package" in stderr) == (5, True)


def test_missing_optional_package_exits_with_4(tvmc, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert tvmc("verify", "model.onnx", "--against", "onnxruntime").status == 4
