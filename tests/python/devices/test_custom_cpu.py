"""The example device, built by CMake against this tensmith."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensmith
from support.models import build_small_cnn, build_small_transformer, make_random_inputs, parse_model
from support.reference import assert_outputs, check_sizes, create_float64_reference
from tensmith import devices
from tensmith.compiler import compile_with_report
from tensmith.ffi.config import get_cmake_dir

from support import ROOT


@pytest.fixture(scope="module", autouse=True)
def plugin(tmp_path_factory):
    build = tmp_path_factory.mktemp("custom_cpu")
    for command in (
        ["cmake", "-GNinja", ROOT / "apps/custom_cpu", f"-Dtensmith_DIR={get_cmake_dir()}"],
        ["ninja"],
        ["ctest", "--output-on-failure", "--no-tests=error"],
    ):
        subprocess.run(command, cwd=build, check=True)
    devices.load(build / "libtensmith_device_custom_cpu.so")


def test_device_passes_conformance_checks():
    checks = devices.check("custom_cpu:1")
    assert [check for check in checks if check.outcome != "passed"] == []


def test_cnn_uses_device_kernel_on_each_device(tmp_path):
    model = build_small_cnn()
    report = compile_with_report(model, "custom_cpu")
    [(operator, backend)] = [placement for placement in report.placements if placement[1]]
    assert ("Gemm" in operator, backend) == (True, "custom_cpu")

    report.model.save(tmp_path / "model.so")
    loaded = [tensmith.load(tmp_path / "model.so", device=f"custom_cpu:{i}") for i in range(2)]
    cases = [
        (x, create_float64_reference(model)(x))
        for x in (make_random_inputs(model, n=n) for n in (1, 3))
    ]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: assert_outputs(loaded[i % 2], *cases[i // 2 % 2]), range(40)))

    with pytest.raises(OSError, match="there is no custom_cpu:2: the device count is 2"):
        tensmith.load(tmp_path / "model.so", device="custom_cpu:2")
    with pytest.raises(ValueError, match="compiled for custom_cpu"):
        tensmith.load(tmp_path / "model.so", device="cpu")


def test_transformer_with_dynamic_length():
    sizes = [{"n": 1}, {"n": 150}]
    check_sizes(
        build_small_transformer(), sizes, compiler=lambda m: tensmith.compile(m, "custom_cpu")
    )


def test_device_out_of_memory_raises_error():
    model = parse_model("(float[1] x, int64[1] n) => (y) { y = Expand(x, n) }")
    compiled = tensmith.compile(model, "custom_cpu, llvm -mcpu=generic")
    with pytest.raises(MemoryError, match="custom_cpu is out of memory"):
        compiled([1.0], [(1 << 30) + 1])
    np.testing.assert_array_equal(compiled([2.0], [3]), [2, 2, 2])
