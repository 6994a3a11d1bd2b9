"""TENSMITH_TEST_GPU selects the device: "opencl" (the default), "cuda" or "simulator"."""

import ctypes.util
import os

import pytest
from support.gpus import Gpu, SimulatedGpu


@pytest.fixture(scope="session")
def gpu(tmp_path_factory):
    kind = os.environ.get("TENSMITH_TEST_GPU", "opencl")
    if "TENSMITH_TEST_GPU" not in os.environ and not ctypes.util.find_library("OpenCL"):
        pytest.skip("needs OpenCL, which pocl-opencl-icd provides")
    return SimulatedGpu(tmp_path_factory.mktemp("kernels")) if kind == "simulator" else Gpu(kind)
