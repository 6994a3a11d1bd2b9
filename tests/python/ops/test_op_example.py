"""apps/mamba_ops: its CUDA kernels on the simulator, and its model against PyTorch.

test_install.py builds the package from the installed wheel, and runs the package's tests.
"""

import os
import re
import runpy
import shutil
import sys

import onnx
import pytest
from support.commands import run_command
from support.gpus import SIMULATOR
from support.op_libraries import FLAGS, SOURCES
from support.reference import assert_close
from tensmith import ops

from support import ROOT

EXAMPLE = ROOT / "apps/mamba_ops"


def test_cuda_kernels_match_reference_on_simulator(tmp_path):
    mock_directory = SOURCES / "simulated_cuda"
    directories = [EXAMPLE / "src", mock_directory, SIMULATOR]
    sources = ["-include", EXAMPLE / "src/ops.cpp", "-xc++", mock_directory / "as_cpu.inc"]
    flags = ["-std=c++20", *FLAGS, "-fvisibility=hidden", *(f"-I{each}" for each in directories)]
    run_command("c++", *flags, *sources, "-o", tmp_path / "lib.so")
    library = ops.load(tmp_path / "lib.so")
    references = runpy.run_path(EXAMPLE / "tests/references.py")
    for name, inputs, attributes in references["generate_cases"]():
        actual = getattr(library, name)(*inputs, **attributes)
        expected = references[name](*inputs, **attributes)
        pairs = (
            zip(actual, expected, strict=True) if type(expected) is tuple else [(actual, expected)]
        )
        for output, expected_output in pairs:
            assert_close(output, expected_output, name, error=1e-5)


def test_onnx_mamba_model_matches_pytorch(tmp_path):
    pytest.importorskip("torch")
    pytest.importorskip("onnxscript")
    project, site = tmp_path / "project", tmp_path / "site"
    shutil.copytree(EXAMPLE, project, ignore=shutil.ignore_patterns("build"))
    build_environment = {"CMAKE_ARGS": "-DTENSMITH_CUDA=OFF", "TENSMITH_SKIP_BUNDLING": "1"}
    install = ["install", "--no-build-isolation", "--no-deps", "--target", site, project]
    run_command(sys.executable, "-m", "pip", *install, env=os.environ | build_environment)

    path = {"PYTHONPATH": os.pathsep.join([str(site), *sys.path])}
    stdout = run_command(sys.executable, project / "mamba.py", cwd=tmp_path, env=os.environ | path)
    assert float(re.search(r"by (\S+)\.$", stdout)[1]) < 1e-5
    nodes = onnx.load(tmp_path / "mamba.onnx").graph.node
    fused = [node.op_type for node in nodes if node.domain == "mamba_ops"]
    assert fused == ["add_rms_norm", "causal_conv1d", "selective_scan"] * 2 + ["add_layer_norm"]
