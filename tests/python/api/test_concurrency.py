"""Thread safety, fork safety and resource leaks of a loaded model."""

import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensmith
from support.models import Graph, make_random_inputs
from support.reference import assert_outputs, create_float64_reference


@pytest.fixture(scope="module")
def source():
    """Large enough that every kernel runs on several threads."""
    g = Graph()
    hidden = g.Softmax(g.MatMul(g.input(["n", 200]), g.random([200, 300])))
    return g.model(g.MatMul(hidden, g.random([300, 70])), g.ReduceSum(hidden))


@pytest.fixture(scope="module")
def model(source):
    return tensmith.compile(source, threads=3)


def to_bytes(outputs):
    return [output.tobytes() for output in outputs]


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_repeated_runs_are_bitwise_identical(source, threads):
    model = tensmith.compile(source, threads=threads)
    inputs, other = (
        make_random_inputs(source, n=150),
        {"x0": np.full((400, 200), np.nan, np.float32)},
    )
    assert_outputs(model, inputs, create_float64_reference(source)(inputs))
    expected = to_bytes(model.run(inputs))
    for _ in range(20):
        model.run(other)
        assert to_bytes(model.run(inputs)) == expected


def test_concurrent_calls_share_model(source, model):
    inputs = [make_random_inputs(source, seed=n, n=n) for n in (0, 1, 17, 90, 250)]
    expected = [to_bytes(model.run(each)) for each in inputs]
    with ThreadPoolExecutor(8) as pool:
        assert [to_bytes(outputs) for outputs in pool.map(model.run, inputs * 40)] == expected * 40


def test_failed_call_does_not_affect_concurrent_calls():
    g = Graph()
    table = g.random([50, 64])
    model = tensmith.compile(g.model(g.Gather(table, g.input(["n"], np.int64))), threads=2)

    def call_model(number):
        indices = np.full(2000, number)
        if number < len(table):
            return np.array_equal(model(indices), table[indices])
        with pytest.raises(ValueError, match=f"out of range.*: {number}"):
            model(indices)
        return True

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(call_model, np.random.default_rng(0).permutation(100)))


def test_concurrent_compilation(source, model):
    inputs = make_random_inputs(source, n=5)
    with ThreadPoolExecutor(4) as pool:
        models = list(pool.map(lambda _: tensmith.compile(source, threads=3), range(4)))
    assert [to_bytes(each.run(inputs)) for each in models] == [to_bytes(model.run(inputs))] * 4


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_runs_and_compiles(source, model):
    inputs = make_random_inputs(source, n=200)
    expected = to_bytes(model.run(inputs))

    def run_in_child():
        assert to_bytes(model.run(inputs)) == expected
        names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
        assert names.count("tensmith\n") == 2
        assert to_bytes(tensmith.compile(source, threads=3).run(inputs)) == expected

    with ThreadPoolExecutor(1) as pool:
        calls_during_the_fork = pool.map(model.run, [inputs] * 200)
        child = multiprocessing.get_context("fork").Process(target=run_in_child, daemon=True)
        child.start()
        child.join(60)
        assert all(to_bytes(outputs) == expected for outputs in calls_during_the_fork)
    assert child.exitcode == 0


def test_idle_worker_threads_sleep(source, model):
    def get_thread_states():
        stats = (path.read_text().split() for path in Path("/proc/self/task").glob("*/stat"))
        return {state for _, name, state, *_ in stats if name == "(tensmith)"}

    model.run(make_random_inputs(source, n=200))
    deadline = time.monotonic() + 10
    while get_thread_states() != {"S"}:
        assert time.monotonic() < deadline, "the pool's threads are still running"
        time.sleep(0.01)
    for _ in range(10):
        time.sleep(0.01)
        assert get_thread_states() == {"S"}


def test_load_skips_compiler_and_respects_affinity_mask(tmp_path, model):
    model.save(tmp_path / "model.so")
    script = f"""if True:
        import os, sys, numpy, tensmith
        os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])
        model = tensmith.load(sys.argv[1])
        model(numpy.ones((100, 200), "float32"))
        print(model.threads, "onnx" in sys.modules, open("/proc/self/maps").read())
    """
    output = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path / "model.so"], text=True
    )
    assert output.startswith("1 False ")
    assert "libtensmith_runtime.so" in output
    assert "libtensmith.so" not in output


@pytest.mark.parametrize("name, cycles", [("model.so", 10_000), ("model.tar", 1000)])
def test_load_run_unload_cycle_does_not_leak(tmp_path, model, name, cycles):
    model.save(tmp_path / name)
    script = f"""if True:
        import gc, os, sys, numpy, tensmith
        x = numpy.ones((30, 200), "float32")
        for cycles in (500, {cycles // 2}, {cycles // 2}):
            for cycle in range(1, cycles + 1):
                tensmith.load(sys.argv[1], threads=2)(x)
                if cycle % 100 == 0:
                    gc.collect()  # Empties Python's free lists, which take 1000 cycles to fill.
            print(
                int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE"),
                len(open("/proc/self/maps").readlines()),
                len(os.listdir("/proc/self/fd")),
            )
    """
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / name], text=True)
    resident_bytes, mappings, files = np.diff(np.array(output.split(), int).reshape(3, 3).T)
    # Python may resize an internal table once, but a leak grows in both intervals.
    assert resident_bytes.min() < 50_000
    assert mappings.sum() <= 2
    assert files.sum() == 0


@pytest.mark.parametrize("name", ["model.so", "model.tar"])
def test_overwriting_file_does_not_affect_loaded_model(tmp_path, name):
    def compile_scaling_model(size, first):
        g = Graph()
        weights = np.arange(first, first + size, dtype=np.float32)
        return tensmith.compile(g.model(g.Mul(g.input([]), weights)))

    compile_scaling_model(300_000, 2).save(tmp_path / name)
    # The weights are mapped from the file, and none of their pages is read before the first call.
    script = """if True:
        import sys, tensmith
        model = tensmith.load(sys.argv[1])
        print("loaded", flush=True)
        for _ in sys.stdin:
            print(model(1)[[0, -1]].tolist(), flush=True)
    """
    command = [sys.executable, "-c", script, tmp_path / name]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as other:
        assert other.stdout.readline() == "loaded\n"
        for size in (10, 400_000):
            compile_scaling_model(size, 5).save(tmp_path / name)
            print(file=other.stdin, flush=True)
            assert other.stdout.readline() == "[2.0, 300001.0]\n"
    assert other.returncode == 0
    assert tensmith.load(tmp_path / name)(1)[0] == 5
