"""`tvmc run`."""

import argparse
import re
import statistics
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.cli import arrays, profile_report
from tensmith.cli.common import add_json_flag, parse_positive_integer, print_json
from tensmith.cli.progress import show_spinner
from tensmith.cli.tvm_compat.parser import Commands
from tensmith.runtime import libraries
from tensmith.runtime.model import Model, load

_TVM_ONLY_DEVICES = ("metal", "vulkan", "rocm", "micro")


def add_parsers(commands: Commands) -> None:
    parser = commands.add_parser("run", help="run a compiled model")
    parser.set_defaults(handler=_run_model)
    add = parser.add_argument
    add("package", metavar="PACKAGE", help="a library or a package from `compile`")
    arrays.add_input_arguments(parser)
    add("-o", "--outputs", help="the .npz file to write, with the keys output_0, output_1, ...")
    add("--device", help="such as cpu, cuda:1 or cl; by default, the model's target")
    add("--threads", type=parse_positive_integer, help="the thread count; by default, one per core")
    add("--print-time", action="store_true", help="time the model, after one warm-up run")
    add("--repeat", type=parse_positive_integer, default=1, help="the number of samples")
    add("--number", type=parse_positive_integer, default=1, help="the number of runs per sample")
    parser.ignored_flags.add_argument(
        "--end-to-end", action="store_true", help="device copies are always timed"
    )
    help_text = "print the N largest values of output_0"
    add("--print-top", type=parse_positive_integer, metavar="N", help=help_text)
    profile_report.add_arguments(parser)
    add_json_flag(parser)
    for flag in ("--rpc-tracker", "--rpc-key"):
        parser.add_rejected_flag(
            flag, reason="copy the package to the other machine and run it there"
        )


def load_model(arguments: argparse.Namespace) -> Model:
    device = arguments.device and re.sub(r"^cl\b", "opencl", arguments.device)
    if device in _TVM_ONLY_DEVICES and not libraries.load_runtime().is_device(device):
        raise NotImplementedError(
            f"cannot run on {device}; the devices are cpu, cuda, cl and those of plugins"
        )
    return load(arguments.package, arguments.threads, device)


def _run_model(arguments: argparse.Namespace) -> None:
    model = load_model(arguments)
    provided = arrays.read_inputs(arguments, model.inputs, model.optional_inputs)
    inputs = arrays.fill_missing_inputs(provided, model.inputs, arguments.fill_mode or "random")
    outputs = model.run(inputs)
    if arguments.outputs:
        arrays.write_outputs(arguments.outputs, outputs)

    report: dict[str, Any] = {}
    if profile_report.is_requested(arguments):
        with show_spinner("Profiling"):
            profile = profile_report.profile_model(model, inputs, arguments)
        if arguments.profile:
            report["profile"] = profile
    if arguments.print_time:
        with show_spinner("Timing"):
            seconds = time_model(model, inputs, arguments)
        report["time_ms"] = summarize_samples([1000 * sample for sample in seconds])
    if arguments.print_top:
        report["top"] = _find_top_values(outputs[0], arguments.print_top)
    (print_json if arguments.json else _print_report)(report)


def time_model(
    model: Model, inputs: arrays.NamedArrays, arguments: argparse.Namespace
) -> list[float]:
    """Returns the mean seconds per run of each sample. The model must be warmed up."""
    ordered_inputs = [
        np.asarray(inputs[spec.name], order="C") if spec.name in inputs else None
        for spec in model.inputs + model.optional_inputs
    ]
    samples = []
    for _ in range(arguments.repeat):
        start = time.perf_counter()
        for _ in range(arguments.number):
            model(*ordered_inputs)
        samples.append((time.perf_counter() - start) / arguments.number)
    return samples


def summarize_samples(samples: Sequence[float]) -> dict[str, float]:
    return {
        "mean": statistics.fmean(samples),
        "median": statistics.median(samples),
        "max": max(samples),
        "min": min(samples),
        "std": statistics.pstdev(samples),
    }


def format_times(milliseconds: dict[str, float]) -> str:
    header = " ".join(f"{name + ' (ms)':^12}" for name in milliseconds)
    values = " ".join(f"{value:^12.4f}" for value in milliseconds.values())
    return f"Execution time summary:\n{header}\n{values}"


def _find_top_values(output: NDArray[Any], count: int) -> dict[str, list[Any]]:
    row = np.ravel(output[:1] if output.ndim > 1 else output).astype(np.float64)
    best = np.argsort(-row, kind="stable")[:count]
    return {"indices": best.tolist(), "values": row[best].tolist()}


def _print_report(report: dict[str, Any]) -> None:
    if "profile" in report:
        profile_report.print_report(report["profile"])
    if "time_ms" in report:
        print(format_times(report["time_ms"]))
    if "top" in report:
        table = np.array(list(report["top"].values()), np.float64)
        print(np.array2string(table, threshold=table.size))
