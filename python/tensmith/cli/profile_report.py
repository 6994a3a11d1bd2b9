"""The reports of `tvmc run --profile`: a table, JSON data and a Chrome trace."""

import argparse
import json
import os
from collections.abc import Sequence
from typing import Any

from tensmith._util.files import atomic_write
from tensmith.cli import profile_page
from tensmith.cli.arrays import NamedArrays
from tensmith.cli.common import escape_unprintable, print_table
from tensmith.cli.tvm_compat.parser import Parser
from tensmith.runtime.model import KernelTime, Model
from tensmith.tools import profiling

_MAX_NODES_WIDTH = 120


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("--profile", action="store_true", help="print each kernel's time, speed and nodes")
    add("--trace", metavar="FILE", help="write a profile as a Chrome trace")
    add("--html", metavar="FILE", help="write a profile as one page with a chart")


def is_requested(arguments: argparse.Namespace) -> bool:
    return bool(arguments.profile or arguments.trace or arguments.html)


def profile_model(
    model: Model, inputs: NamedArrays, arguments: argparse.Namespace
) -> dict[str, Any]:
    """Writes --trace and --html, and returns the report that --json prints."""
    profile = profiling.profile_model(model, inputs)
    if arguments.trace:
        with atomic_write(arguments.trace) as file:
            file.write(json.dumps(_to_chrome_trace(profile.timeline)).encode())
    if arguments.html:
        with atomic_write(arguments.html) as file:
            title = os.path.basename(arguments.package)
            page = profile_page.render_page(profile, title, model.target)
            file.write(page.encode(errors="replace"))
    report = profile._asdict()
    del report["timeline"]
    report["kernels"] = [
        {**kernel._asdict(), "gflops": kernel.gflops, "roofline_share": kernel.roofline_share}
        for kernel in profile.kernels
    ]
    return report


def _to_chrome_trace(timeline: Sequence[KernelTime]) -> dict[str, Any]:
    events = [
        {
            "name": launch.kernel,
            "cat": "kernel",
            "ph": "X",
            "ts": 1e6 * launch.start,
            "dur": 1e6 * launch.seconds,
            "pid": 1,
            "tid": 1,
            "args": {
                "nodes": launch.source_nodes,
                "argument_shapes": launch.argument_shapes,
                "operations": launch.operations,
                "weight_bytes": launch.weight_bytes,
                "data_bytes": launch.data_bytes,
            },
        }
        for launch in timeline
    ]
    return {"traceEvents": events, "displayTimeUnit": "ns"}


def print_report(report: dict[str, Any]) -> None:
    kernels = report["kernels"]

    def sum_field(key: str) -> Any:
        return sum(kernel[key] for kernel in kernels)

    total, device = sum_field("us") or 1, f"{report['device']}0"
    has_peaks = report["device"] == "cpu"

    def format_row(
        name: str, us: float, count: int, shapes: str, operations: int, lower_bound_us: float
    ) -> list[str]:
        timing = [f"{us:.2f}", f"{100 * us / total:.2f}", "" if name == "Sum" else device]
        gflops = f"{operations / (us or 1) / 1e3:.1f}"
        roofline = f"{lower_bound_us / (us or 1):.0%}" if has_peaks else ""
        return [name, *timing, str(count), escape_unprintable(shapes), gflops, roofline]

    header = ["Name", "Duration (us)", "Percent", "Device", "Count", "Argument Shapes"]
    rows = [[*header, "GFLOP/s", "Roofline", "Bound", "Nodes"]]
    for kernel in kernels:
        keys = ("name", "us", "launches", "argument_shapes", "operations", "floor_us")
        cells = format_row(*map(kernel.get, keys))
        rows.append([*cells, kernel["bound"], _summarize_nodes(kernel["nodes"])])
    us, count, operations, floor_us = map(sum_field, ("us", "launches", "operations", "floor_us"))
    rows.append([*format_row("Sum", us, count, "", operations, floor_us), "", ""])
    rows.append(["Total", f"{report['total_us']:.2f}", "", device, "1", *[""] * 5])
    print_table(rows, numeric_columns=[1, 2, 4, 6, 7])
    if not has_peaks:
        return
    print("\nConfiguration\n-------------")
    print(f"Peak float32 rate: {report['peak_gflops']:.0f} GFLOP/s")
    print(f"Peak rate of reading the weights: {report['weights_gb_per_second']:.0f} GB/s")
    print(f"Number of threads: {report['threads']}")


def _summarize_nodes(nodes: Sequence[str]) -> str:
    shown_count = 1
    while shown_count < len(nodes) and len(", ".join(nodes[: shown_count + 1])) <= _MAX_NODES_WIDTH:
        shown_count += 1
    rest = f" and {len(nodes) - shown_count} more" if shown_count < len(nodes) else ""
    return escape_unprintable(", ".join(nodes[:shown_count])) + rest
