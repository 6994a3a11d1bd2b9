"""Measures one model on every engine, each in a separate process."""

import contextlib
import multiprocessing
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from engines import ENGINES, REFERENCE, Inputs, Job, Runner
from numpy.typing import NDArray


@dataclass(frozen=True)
class Settings:
    threads: int
    batch: int
    rounds: int
    seconds: float
    avx2: bool


@dataclass
class Result:
    compile_seconds: float
    first_result_ms: float
    round_ms: list[float] = field(default_factory=list)
    run_ms: float = float("nan")
    peak_mb: float = float("nan")
    error: float = float("nan")


@dataclass
class Measurement:
    results: dict[str, Result] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)


_loaded_model: tuple[Runner, Inputs]  # Set in a worker process.


def wait_until_idle() -> None:
    """Thread pools spin-wait after a call, which would slow the next engine."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            return


def measure_median_seconds(call: Callable[[], object], duration: float) -> float:
    """Times `call` for `duration` seconds, after one call that warms up threads and caches."""
    call()
    timestamps = [time.perf_counter()]
    while len(timestamps) < 2 or timestamps[-1] - timestamps[0] < duration:
        call()
        timestamps.append(time.perf_counter())
    wait_until_idle()
    return float(np.median(np.diff(timestamps)))


def _time_compilation(engine_type: type, job: Job) -> float:
    engine = engine_type(job)
    start = time.perf_counter()
    engine.compile()
    return time.perf_counter() - start


def _load_and_run(engine_type: type, job: Job, inputs: Inputs) -> tuple[float, list[NDArray[Any]]]:
    global _loaded_model
    engine = engine_type(job)
    start = time.perf_counter()
    run = engine.load()
    outputs = run(inputs)
    milliseconds = (time.perf_counter() - start) * 1000
    _loaded_model = run, inputs
    wait_until_idle()
    return milliseconds, outputs


def _run_round(seconds: float) -> float:
    run, inputs = _loaded_model
    return measure_median_seconds(lambda: run(inputs), seconds) * 1000


def read_peak_megabytes() -> float:
    # getrusage would count the parent's peak too.
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024 / 1e6


def _start_worker() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _compute_relative_error(outputs: list[NDArray[Any]], reference: list[NDArray[Any]]) -> float:
    """Returns the maximum over the outputs."""
    errors = []
    for output, expected in zip(outputs, reference, strict=True):
        if output.shape != expected.shape:
            return float("inf")
        expected = expected.astype(np.float64)
        errors.append(np.linalg.norm(output - expected) / (np.linalg.norm(expected) or 1))
    return float(np.max(errors))


def measure_model(
    onnx_file: Path, inputs: Inputs, settings: Settings, engines: dict[str, type] = ENGINES
) -> Measurement:
    measurement = Measurement()
    workers, outputs = {}, {}
    with contextlib.ExitStack() as stack:
        for name, engine_type in engines.items():
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tensmith-")))
            job = Job(onnx_file, directory, settings.threads, settings.avx2)
            try:
                with _start_worker() as compiler:
                    compile_seconds = compiler.submit(_time_compilation, engine_type, job).result()
                workers[name] = stack.enter_context(_start_worker())
                future = workers[name].submit(_load_and_run, engine_type, job, inputs)
                first_ms, outputs[name] = future.result()
                measurement.results[name] = Result(compile_seconds, first_ms)
            except Exception as error:  # If one engine rejects the model, the others still run.
                measurement.failures[name] = str(error)

        for _ in range(settings.rounds):
            for name, result in measurement.results.items():
                result.round_ms.append(workers[name].submit(_run_round, settings.seconds).result())
        for name, result in measurement.results.items():
            result.run_ms = statistics.median(result.round_ms)
            result.peak_mb = workers[name].submit(read_peak_megabytes).result()
            if REFERENCE in outputs:
                result.error = _compute_relative_error(outputs[name], outputs[REFERENCE])
    return measurement
