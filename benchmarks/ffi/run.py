"""Times a call from Python through tensmith, apache-tvm-ffi, nanobind and ctypes."""

import statistics
import subprocess
import sys
import timeit
from typing import Any, NamedTuple

import bindings
import numpy as np
import small_model
import torch
from result_tables import Table, create_parser, publish_tables
from tensmith import ffi

ROUNDS = 41
SECONDS_PER_SAMPLE = 0.004


class Case(NamedTuple):
    function: str
    arguments: str
    expected: int | None
    ctypes_arguments: str | None = None


CASES = {
    "no arguments": Case("do_nothing", "", None),
    "three ints": Case("add_ints", "1, 2, 3", 6),
    "three NumPy arrays": Case(
        "sum_ranks", "a, b, c", 3, "a.ctypes.data, b.ctypes.data, c.ctypes.data"
    ),
    "three torch tensors": Case(
        "sum_ranks", "x, y, z", 3, "x.data_ptr(), y.data_ptr(), z.data_ptr()"
    ),
    "a string": Case("get_length", "text", 19, "text.encode()"),
    "a callback": Case("invoke_callback", "increment, 1", 2, "c_increment, 1"),
}


def increment(number: int) -> int:
    return number + 1


def make_timer(binding: str, library: Any, case: Case) -> timeit.Timer:
    namespace = {
        "f": getattr(library, case.function),
        "text": "a string of 19 here",
        "increment": increment,
        "c_increment": bindings.CALLBACK(increment),
        **{name: np.ones(64, np.float32) for name in "abc"},
        **{name: torch.ones(64) for name in "xyz"},
    }
    arguments = (binding == "ctypes" and case.ctypes_arguments) or case.arguments
    statement = f"f({arguments})"
    if eval(statement, namespace) != case.expected:
        raise RuntimeError(f"{binding} {case.function}() must return {case.expected}")
    return timeit.Timer(statement, globals=namespace)


def measure_nanoseconds(timers: dict[str, timeit.Timer]) -> dict[str, float]:
    """Returns medians of interleaved rounds, which see the same noise. Includes loop overhead."""
    counts = {
        name: max(100, int(SECONDS_PER_SAMPLE / timer.timeit(2000) * 2000))
        for name, timer in timers.items()
    }
    samples: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(ROUNDS):
        for name, timer in timers.items():
            samples[name].append(timer.timeit(counts[name]) / counts[name] * 1e9)
    return {name: statistics.median(times) for name, times in samples.items()}


def measure_array_function_ns() -> float:
    source = """
        TENSMITH_EXPORT(like, [](const DLTensor* x) {
          return tensmith::ffi::Tensor::empty(std::span(x->shape, x->ndim), x->dtype);
        }, {.brief = true});
    """
    like = ffi.load_inline(source, cache_dir=bindings.BUILD_DIRECTORY).like
    namespace = {"f": ffi._core.ArrayFunction(like, ["x"]), "x": np.ones((1, 32), np.float32)}
    return measure_nanoseconds({"": timeit.Timer("f(x)", globals=namespace)})[""]


def measure_small_model_ns(batch: int | str) -> dict[str, float]:
    x = np.random.default_rng(0).standard_normal((1, 32), np.float32)
    times = measure_nanoseconds(small_model.create_timers(batch, x))
    times["ONNX Runtime"] = min(times["ONNX Runtime"], times.pop("ONNX Runtime, 1 thread"))
    return times


def measure_import_ms() -> float:
    script = (
        "import numpy, time; start = time.perf_counter(); import tensmith, tensmith.ffi; "
        "print(time.perf_counter() - start)"
    )
    runs = [float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(7)]
    return statistics.median(runs) * 1e3


def build_summary(times: dict[str, dict[str, float]], models: list[dict[str, float]]) -> Table:
    rows = list(times.values())
    speedups = [row["apache-tvm-ffi"] / row["tensmith"] for row in rows]
    scalars = max(row["tensmith, brief"] / row["nanobind"] for row in rows[:2])
    arrays = min(row["nanobind"] / row["tensmith, brief"] for row in rows[2:4])
    mean = statistics.geometric_mean(speedups[:4])
    model = min(row["ONNX Runtime"] / row["model(x)"] for row in models)
    return Table(
        "Ratios and other costs",
        {"Metric": "", "Value": ".3g", "Target": ""},
        [
            ["apache-tvm-ffi / tensmith, geometric mean of the first four rows", mean, ">= 2"],
            ["apache-tvm-ffi / tensmith, minimum", min(speedups), "> 1"],
            ["brief / nanobind on scalars, maximum", scalars, "<= 1.5"],
            ["nanobind / brief on arrays, minimum", arrays, ">= 2"],
            ["ONNX Runtime / tensmith on the MLP, minimum", model, ">= 5"],
            ["Importing tensmith after NumPy, median ms", measure_import_ms(), "< 20"],
            ["A NumPy array in and out, brief, ns", measure_array_function_ns(), ""],
        ],
    )


def build_table(caption: str, label: str, times: dict[str, dict[str, float]]) -> Table:
    columns = {label: ""} | dict.fromkeys(next(iter(times.values())), ",.0f")
    return Table(caption, columns, [[title, *row.values()] for title, row in times.items()])


def main() -> None:
    arguments = create_parser("ffi", __doc__).parse_args()
    libraries = {
        "tensmith": bindings.load_tensmith_binding(brief=False),
        "tensmith, brief": bindings.load_tensmith_binding(brief=True),
        "apache-tvm-ffi": bindings.load_tvm_ffi_binding(),
        "nanobind": bindings.load_nanobind_binding(),
        "ctypes": bindings.load_ctypes_binding(),
    }
    times = {}
    for label, case in CASES.items():
        timers = {name: make_timer(name, library, case) for name, library in libraries.items()}
        times[label] = measure_nanoseconds(timers)
    models = {"Fixed": measure_small_model_ns(1), "Dynamic": measure_small_model_ns("batch")}
    model_caption = (
        "Nanoseconds per call of a 32-64-64-4 MLP on one row, from and to a NumPy array; "
        "ONNX Runtime uses the faster of one thread and its default"
    )
    tables = {
        "calls": build_table("Nanoseconds per call, with the timing loop", "Arguments", times),
        "model": build_table(model_caption, "Batch dimension", models),
        "summary": build_summary(times, list(models.values())),
    }
    publish_tables(
        tables, arguments, ["numpy", "torch", "apache-tvm-ffi", "nanobind", "onnxruntime"]
    )


if __name__ == "__main__":
    main()
