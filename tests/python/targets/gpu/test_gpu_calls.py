"""Calling a model on a GPU: errors, control flow, threads, files and the command line."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensmith
from support.models import Graph, parse_model
from support.reference import assert_close
from tensmith import devices

TABLE = np.arange(40, dtype=np.float32).reshape(10, 4)


def build_lookup_model():
    g = Graph()
    rows = g.Gather(TABLE, g.input(["n"], np.int64, "ids"), name="rows")
    return g.model(g.Add(rows, g.input(["n", 4], name="x")))


@pytest.fixture(scope="module")
def lookup(gpu):
    return gpu.compile(build_lookup_model())


def run_python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=600
    )


def test_out_of_range_index_is_recoverable_error(lookup):
    x = np.ones((3, 4), np.float32)
    with pytest.raises(ValueError, match=r"rows.*out of range.*: 1000000 \(with n = 3\)"):
        lookup(np.array([1, 10**6, 2]), x)
    np.testing.assert_array_equal(lookup(np.array([1, -1, 2]), x), TABLE[[1, -1, 2]] + 1)


def test_inputs_are_checked_and_may_be_strided_or_empty(lookup):
    ids, x = np.arange(6)[::2], np.arange(12, dtype=np.float32).reshape(4, 3).T
    np.testing.assert_array_equal(lookup(ids, x), TABLE[ids] + x)
    assert lookup(ids[:0], x[:0]).shape == (0, 4)
    with pytest.raises(TypeError, match='input "x" must be float32'):
        lookup(ids, x.astype(np.float64))
    with pytest.raises(ValueError, match="n is 3 in an earlier dimension"):
        lookup(ids, x[:2])


def test_threads_share_model(lookup):
    def call_model(n):
        ids, x = np.arange(n) % 10, np.full((n, 4), n, np.float32)
        np.testing.assert_array_equal(lookup(ids, x), TABLE[ids] + n)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(call_model, range(60)))


def test_profile_times_each_launch(lookup):
    [row] = lookup.profile({"ids": np.arange(5), "x": np.ones((5, 4), np.float32)})
    assert "gather" in row.kernel
    assert 0 < row.seconds < 60


def test_loop_with_branch_and_scan_output(gpu):
    model = parse_model("""(int64 trips, bool go, float[n] x) => (y, history) {
        y, history = Loop(trips, go, x) <body = body (int64 i, bool c, float[n] v) => (c2, w, s) {
            total = ReduceSum <keepdims = 0> (v)
            limit = Constant <value = float {100}> ()
            small = Less(total, limit)
            w = If(small) <then_branch = a () => (p) { p = Add(v, v) },
                           else_branch = b () => (q) { q = Sqrt(v) }>
            c2 = Identity(c)
            s = Identity(total)
        }>
    }""")
    y, history = np.arange(5, dtype=np.float32), []
    x = y
    for _ in range(9):
        history.append(y.sum())
        y = y + y if y.sum() < 100 else np.sqrt(y)
    outputs = gpu.compile(model)(9, True, x)
    assert_close(outputs[0], y)
    assert_close(outputs[1], np.array(history))


def test_out_of_memory_raises_error(gpu):
    model = parse_model("(float[1] x, int64[1] n) => (y) { y = Expand(x, n) }")
    compiled = gpu.compile(model)
    with pytest.raises(MemoryError, match=r"allocating \d+ bytes on .*out of memory"):
        compiled([1.0], [1 << 42])
    np.testing.assert_array_equal(compiled([2.0], [3]), [2, 2, 2])


def test_invalid_precision_or_architecture_is_rejected():
    with pytest.raises(ValueError, match="'tf32', 'float16' or 'bfloat16' on a GPU, got 'int8'"):
        tensmith.compile(build_lookup_model(), "opencl", precision="int8")
    with pytest.raises(
        ValueError, match=r"cannot compile for sm_11; the supported architectures are .*sm_80"
    ):
        tensmith.compile(build_lookup_model(), "cuda -arch=sm_11")
    with pytest.raises(ValueError, match="such as sm_80"):
        tensmith.compile(build_lookup_model(), "cuda -arch=hopper")


@pytest.fixture(scope="module")
def saved(gpu, lookup, tmp_path_factory):
    if os.environ.get("TENSMITH_TEST_GPU") == "simulator":  # Its kernels are not in the file.
        pytest.skip("does not apply to this TENSMITH_TEST_GPU")
    path = tmp_path_factory.mktemp("saved") / "lookup.so"
    lookup.save(path)
    return path


def test_tvmc_runs_saved_model_on_target_device(gpu, saved):
    run = ["-m", "tensmith", "run", saved, "--fill-mode=ones", "--print-top=1", "--json"]
    result = run_python(*run, "--device", {"opencl": "cl", "cuda": "cuda"}[gpu.target])
    assert json.loads(result.stdout)["top"] == {"indices": [3], "values": [8]}
    result = run_python(*run, "--device", "cpu")
    assert result.returncode == 4
    assert f"was compiled for {gpu.target}" in result.stderr


def test_device_passes_conformance_checks(gpu, saved):
    assert [
        check for check in devices.check(gpu.target.split()[0]) if check.outcome != "passed"
    ] == []


def test_missing_device_raises_error(saved, tmp_path):
    load = f"import tensmith; tensmith.load({str(saved)!r})"
    hidden = {"OCL_ICD_VENDORS": str(tmp_path), "OCL_ICD_FILENAMES": "", "CUDA_VISIBLE_DEVICES": ""}
    error = run_python("-c", load, **hidden).stderr.splitlines()[-1]
    assert error.startswith(f"OSError: cannot load {saved}: ")
    assert "finds no" in error


def test_forked_child_raises_error(saved):
    script = f"""if True:
        import os, tensmith
        model = tensmith.load({str(saved)!r})
        model([1], [[0.0] * 4])
        if os.fork() == 0:
            model([1], [[0.0] * 4])
        os.wait()
    """
    assert "RuntimeError: a device cannot be used in the child" in run_python("-c", script).stderr


def test_unseeded_random_operators_differ_between_calls(gpu):
    g = Graph()
    x = g.input([8, 8])
    for _ in range(4):
        x = g.MatMul(x, np.eye(8, dtype=np.float32))
    compiled = gpu.compile(
        g.model(g.Add(x, g.RandomUniformLike(x)), g.RandomUniformLike(x, seed=1.0))
    )
    draws = [compiled(np.zeros((8, 8), np.float32)) for _ in range(5)]
    unseeded, seeded = (len({y.tobytes() for y in outputs}) for outputs in zip(*draws, strict=True))
    assert (unseeded, seeded) == (5, 1)
