"""CUDA without a GPU: it compiles, and it runs on a simulated driver."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensmith
from support.gpus import build_simulator, has_cuda_driver
from support.models import parse_model
from support.selection import LONG_TIMEOUT_SECONDS


@pytest.mark.skipif(not Path("/usr/local/cuda/include/cudnn.h").exists(), reason="needs cudnn.h")
@pytest.mark.skipif(
    "TENSMITH_TEST_GPU" in os.environ, reason="does not apply to this TENSMITH_TEST_GPU"
)
@pytest.mark.timeout(LONG_TIMEOUT_SECONDS)
def test_suite_passes_on_simulator(tmp_path):
    """Runs in a subprocess, so that no other test loads the mock driver."""
    files = ["simulated_cases.py", "test_gpu_calls.py", "test_gpu_kernels.py"]
    environment = {"LD_LIBRARY_PATH": str(build_simulator(tmp_path))}
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *(Path(__file__).with_name(file) for file in files)],
        env=os.environ | environment | {"TENSMITH_TEST_GPU": "simulator"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.skipif(has_cuda_driver(), reason="needs a machine without NVIDIA's driver")
def test_model_compiles_and_saves_without_driver(tmp_path):
    model = tensmith.compile(parse_model("(float[4] x) => (y) { y = Neg(x) }"), "cuda, llvm")
    assert model.target == "cuda -arch=sm_80,sm_90"
    with pytest.raises(OSError, match="NVIDIA's driver is not installed"):
        model(np.zeros(4, np.float32))
    model.save(tmp_path / "model.so")
    library = (tmp_path / "model.so").read_bytes()
    assert library.count(b"\x7fELF") == 3  # The library, and a cubin for each architecture.
    assert b".target sm_80" in library
    with pytest.raises(OSError, match="NVIDIA's driver is not installed"):
        tensmith.load(tmp_path / "model.so")
