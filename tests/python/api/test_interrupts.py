"""Ctrl-C during a call or a compilation. Each job would take hours if it were not interrupted."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
import tensmith
from support.models import Graph, build_small_transformer, parse_model
from tensmith.batch.workers import start_thread_workers
from tensmith.compiler import compile_with_report
from tensmith.ffi._core import WorkerInterrupt

from support import ROOT

TIMEOUT_SECONDS = 120
HUGE_TRIP_COUNT = 10**13

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

COUNTING_LOOP = """(int64 trips, double[1] start) => (total) {
    total = Loop (trips, "", start) <body = body (int64 i, bool go, double[1] sum) => (go, next) {
        one = Constant <value = double[1] {1}> ()
        next = Add (sum, one) }> }"""


def run_in_child(function):
    """Isolates pytest from signals, and fails if `function` times out."""

    def run_scenario():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        function()

    child = multiprocessing.get_context("fork").Process(target=run_scenario)
    child.start()
    child.join(TIMEOUT_SECONDS)
    exit_code = child.exitcode
    child.kill()
    assert exit_code == 0


@contextlib.contextmanager
def expect_interrupt(exception=KeyboardInterrupt):
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(exception):
        yield


@pytest.fixture(scope="module")
def counter():
    return tensmith.compile(parse_model(COUNTING_LOOP), state={"start": "total"})


def test_interrupted_loop_leaves_model_and_session_usable(counter):
    def run_scenario():
        session = counter.session()
        session(3)
        with expect_interrupt():
            session(HUGE_TRIP_COUNT)
        session(4)
        assert session.state["start"] == 7
        with expect_interrupt():
            counter(HUGE_TRIP_COUNT, [0])
        assert counter(5, [1]) == 6

    run_in_child(run_scenario)


def make_outer_sum(g, x, axes):
    return g.ReduceSum(g.Sin(g.Mul(g.Unsqueeze(x, [1]), x)), axes, keepdims=0)


LONG_KERNELS = {
    "many_tasks": (lambda g, x: make_outer_sum(g, x, [1]), lambda x: np.sin(np.outer(x, x)).sum(1)),
    "one_task": (lambda g, x: make_outer_sum(g, x, [0, 1]), lambda x: np.sin(np.outer(x, x)).sum()),
}


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", LONG_KERNELS)
def test_long_kernel_is_interrupted(name, threads):
    build, compute_expected = LONG_KERNELS[name]
    g = Graph()
    model = tensmith.compile(g.model(build(g, g.input(["n"]))), threads=threads)

    def run_scenario():
        with expect_interrupt():
            model(np.ones(4_000_000, np.float32))
        # Large enough to be split into chunks with interrupt checks between them.
        x = np.tile(np.linspace(0, 1, 100, dtype=np.float32), 80)
        expected = compute_expected(x[:100].astype(np.float64))
        expected = np.tile(expected * 80, 80) if expected.ndim else expected * 80**2
        np.testing.assert_allclose(model(x), expected, rtol=1e-4)

    run_in_child(run_scenario)


def test_custom_signal_handler_controls_interruption(counter):
    def run_scenario():
        calls = []

        def handle_signal(number, frame):
            calls.append(counter(2, [0]))
            if len(calls) == 2:
                raise TimeoutError
            threading.Timer(0.01, os.kill, [os.getpid(), number]).start()

        signal.signal(signal.SIGINT, handle_signal)
        with expect_interrupt(TimeoutError):
            counter(HUGE_TRIP_COUNT, [0])
        assert calls == [2, 2]

    run_in_child(run_scenario)


def test_signal_handler_has_read_only_session_access(counter):
    def run_scenario():
        session = counter.session({"start": [5]})

        def handle_signal(number, frame):
            assert session.state["start"] == 5
            session(1)

        signal.signal(signal.SIGINT, handle_signal)
        with expect_interrupt(RuntimeError):
            session(HUGE_TRIP_COUNT)
        session(1)
        assert session.state["start"] == 6

    run_in_child(run_scenario)


def test_ignored_signal_does_not_abort_call(counter):
    def run_scenario():
        def handle_alarm(number, frame):
            raise TimeoutError

        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGALRM, handle_alarm)
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        with expect_interrupt(TimeoutError):
            counter(HUGE_TRIP_COUNT, [0])

    run_in_child(run_scenario)


def test_call_on_other_thread_is_not_interrupted(counter):
    def run_scenario():
        with ThreadPoolExecutor() as pool:
            future = pool.submit(counter, 10**7, [0])
            with expect_interrupt():
                counter(HUGE_TRIP_COUNT, [0])
            assert future.result() == 10**7

    run_in_child(run_scenario)


def test_main_thread_interrupts_workers(counter):
    def run_scenario():
        with ThreadPoolExecutor() as pool, WorkerInterrupt():
            assert isinstance(
                pool.submit(counter, HUGE_TRIP_COUNT, [0]).exception(), KeyboardInterrupt
            )

    run_in_child(run_scenario)


def make_expensive_constant():
    g = Graph()
    return g.model(make_outer_sum(g, np.ones(4_000_000, np.float32), [1]))


def test_interrupted_constant_folding_removes_temporary_files(tmp_path):
    def run_scenario():
        tempfile.tempdir = os.environ["TMPDIR"] = str(tmp_path)
        source = make_expensive_constant()
        with expect_interrupt():
            tensmith.compile(source)

    run_in_child(run_scenario)
    assert not any(tmp_path.iterdir())


def test_code_generation_is_interrupted_before_linking(tmp_path):
    """The handler raises only once LLVM's second thread exists."""

    def run_scenario():
        def handle_signal(number, frame):
            names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
            if sum(name != "tensmith\n" for name in names) > 1:
                signal.setitimer(signal.ITIMER_REAL, 0)
                raise TimeoutError

        signal.signal(signal.SIGALRM, handle_signal)
        signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
        with pytest.raises(TimeoutError):
            compile_with_report(build_small_transformer(), "llvm", link_command=linker)

    if tensmith.compile(parse_model("(float x) => (y) { y = Neg (x) }")).threads < 2:
        pytest.skip("needs two cores")
    linker = ["sh", "-c", f"touch {tmp_path}/linked"]
    run_in_child(run_scenario)
    assert not (tmp_path / "linked").exists()


def test_link_command_is_interrupted():
    def run_scenario():
        linker = ["sh", "-c", "kill -INT $PPID; exec sleep 1000"]
        with pytest.raises(KeyboardInterrupt):
            compile_with_report(parse_model(COUNTING_LOOP), link_command=linker)

    run_in_child(run_scenario)


def test_compile_preserves_signal_dispositions():
    script = """if True:
        import re, signal, tensmith, sys
        def read_dispositions():
            masks = re.findall(r"Sig(?:Ign|Cgt):\\s*(\\w+)", open("/proc/self/status").read())
            return [int(mask, 16) & 0x7FFFFFFF for mask in masks]
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        expected = read_dispositions()
        tensmith.compile(sys.argv[1])
        assert read_dispositions() == expected
    """
    model = ROOT / "apps/demo/digits.onnx"
    subprocess.run([sys.executable, "-c", script, model], check=True)


def test_interrupted_tvmc_compile_exits_with_130_without_output(tmp_path):
    onnx.save(make_expensive_constant(), tmp_path / "model.onnx")
    process = subprocess.Popen(
        [sys.executable, "-m", "tensmith", "compile", "model.onnx", "-o", "model.so"],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not any(tmp_path.glob("*/constants.so")):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=TIMEOUT_SECONDS) == (None, b"")
    finally:
        process.kill()
    assert process.returncode == 130
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


def test_interrupted_batch_job_cancels_running_calls(counter):
    def run_scenario():
        with pytest.raises(KeyboardInterrupt), start_thread_workers(BlockingScorer(), 2) as workers:
            future = workers.submit([None])
            while not future.running():
                time.sleep(0.01)
            raise KeyboardInterrupt

    class BlockingScorer:
        def score_batch(self, _batch):
            return counter(HUGE_TRIP_COUNT, [0])

    run_in_child(run_scenario)
