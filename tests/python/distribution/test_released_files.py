"""Models and tuning records from an earlier release stay readable."""

import json
import platform
from pathlib import Path

import numpy as np
import pytest
import tensmith
from support.gpus import has_cuda_driver
from support.reference import assert_close

from support import ROOT

RELEASE = Path(__file__).parent / "released/d673c7b"
IMAGE, PROBABILITIES = np.load(RELEASE / "digits_io.npz").values()
TRIPLE = "llvm -mtriple=x86_64-unknown-linux-gnu"
# The target, and the kernel count of each variant.
DIGITS_FILES = {
    "digits.so": (TRIPLE, [8] * 4),
    "digits.tar": (f"{TRIPLE} -mcpu=x86-64-v3", [8]),
    "digits_opencl.so": ("opencl", [5]),
    "digits_cuda.so": ("cuda -arch=sm_80", [5]),
}
RUNNABLE_FILES = ["digits.so", "digits.tar", "digits_opencl.so"]
RECORDS = [json.loads(line) for line in (RELEASE / "digits_tuning.jsonl").read_text().splitlines()]

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 CPU")


@pytest.mark.parametrize("name", DIGITS_FILES)
def test_inspect_reads_released_model(tvmc, name):
    report = json.loads(tvmc("inspect", "--json", RELEASE / name).stdout)
    kernel_counts = [variant["kernels"] for variant in report["variants"]]
    assert (report["target"], kernel_counts) == DIGITS_FILES[name]
    assert report["inputs"] == [{"name": "image", "dtype": "float32", "shape": ["batch", 1, 8, 8]}]
    assert [output["shape"] for output in report["outputs"]] == [["batch", 10]]


@pytest.mark.parametrize("name", RUNNABLE_FILES)
def test_released_model_reproduces_stored_outputs(name):
    model = tensmith.load(RELEASE / name)
    assert_close(model(IMAGE), PROBABILITIES)
    assert_close(model(image=IMAGE[:1]), PROBABILITIES[:1])


@pytest.mark.parametrize("name", RUNNABLE_FILES)
def test_released_model_profiles_without_step_details(name):
    launches = tensmith.load(RELEASE / name).profile({"image": IMAGE})
    assert any("Conv" in launch.nodes for launch in launches)
    assert all(launch.source_nodes == (launch.nodes,) for launch in launches)


@pytest.mark.parametrize("name", RUNNABLE_FILES)
def test_tvmc_runs_released_model(tvmc, name):
    np.savez("in.npz", image=IMAGE)
    assert tvmc("run", RELEASE / name, "-i", "in.npz", "-o", "out.npz") == (0, "", "")
    assert_close(np.load("out.npz")["output_0"], PROBABILITIES)


def test_released_cuda_model_runs_or_reports_missing_driver():
    if has_cuda_driver():
        assert_close(tensmith.load(RELEASE / "digits_cuda.so")(IMAGE), PROBABILITIES)
    else:
        with pytest.raises(OSError, match="NVIDIA's driver is not installed"):
            tensmith.load(RELEASE / "digits_cuda.so")


def test_released_stateful_model_carries_state(tvmc):
    report = json.loads(tvmc("inspect", "--json", RELEASE / "running_sum.so").stdout)
    assert len(report["state"]) == 1
    model = tensmith.load(RELEASE / "running_sum.so")
    assert model.state == {"past": "present"}
    session = model.session()
    assert [session(np.float32(x)) for x in ([1, 2], [], [4, 8, 16])] == [3, 3, 31]
    session.truncate(3)
    assert session(np.float32([32])) == 39
    assert session.state["past"].tolist() == [1, 2, 4, 32]


def compile_digits(tvmc, *flags):
    """Checks the outputs, and returns the loop IR. A record that does not apply would warn."""
    flags += ("--target", "llvm -mcpu=x86-64-v3", "--threads", 2, "--dump-code", "tir")
    assert tvmc("compile", ROOT / "apps/demo/digits.onnx", "-o", "m.so", *flags) == (0, "", "")
    assert_close(tensmith.load("m.so")(IMAGE), PROBABILITIES)
    return Path("m.so.tir").read_text()


def test_released_tuning_records_apply(tvmc):
    # The confirmed records keep the defaults, so they must not change the code.
    default_loops = compile_digits(tvmc)
    assert (
        compile_digits(tvmc, "--tuning-records", RELEASE / "digits_tuning.jsonl") == default_loops
    )


def test_released_tuning_trials_select_distinct_schedules(tvmc):
    trials = [record for record in RECORDS if not record["confirmed"]]
    loops = set()
    for record in trials:
        Path("log").write_text(json.dumps(record | {"confirmed": True, "speedup": 2}))
        loops.add(compile_digits(tvmc, "--tuning-records", "log"))
    assert len(loops) == len(trials) == 8
