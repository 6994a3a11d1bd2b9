"""Builds the tables and the chart of the main benchmark."""

import math
import statistics
from collections.abc import Collection
from pathlib import Path

from engines import ENGINES, REFERENCE, TENSMITH
from measure import Measurement
from result_tables import Table

TITLES = {"tensmith": "tensmith", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
COLORS = ("#1f6feb", "#8c959f", "#d0d7de")
SPEEDUP_COLUMNS = {"vs ONNX Runtime": ".2f", "vs faster peer": ".2f"}


def _get_metric(measurement: Measurement, engine: str, field: str) -> float:
    result = measurement.results.get(engine)
    return getattr(result, field) if result else math.nan


def _compute_speedups(measurement: Measurement) -> tuple[float, float]:
    """Returns tensmith's speedups over the reference engine and over the faster other engine."""
    tensmith_ms = _get_metric(measurement, TENSMITH, "run_ms")
    reference_ms = _get_metric(measurement, REFERENCE, "run_ms")
    peer_ms = [result.run_ms for name, result in measurement.results.items() if name != TENSMITH]
    return reference_ms / tensmith_ms, min(peer_ms, default=math.nan) / tensmith_ms


def build_tables(
    measurements: dict[str, Measurement], excluded: Collection[str]
) -> dict[str, Table]:
    """The models in `excluded` have rows, but do not count in the means."""
    speed_rows, startup_rows, speedups = [], [], {}
    for title, measurement in measurements.items():
        times, *startup = (
            [_get_metric(measurement, engine, field) for engine in ENGINES]
            for field in ("run_ms", "compile_seconds", "first_result_ms", "peak_mb")
        )
        error = _get_metric(measurement, TENSMITH, "error")
        speed_rows.append([title, *times, *_compute_speedups(measurement), error])
        startup_rows.append([title, *startup])
        if title not in excluded:
            speedups[title] = _compute_speedups(measurement)

    summary_rows = []
    if speedups:
        means = [statistics.geometric_mean(x) for x in zip(*speedups.values(), strict=True)]
        speed_rows.append(["Geometric mean", *[None] * len(ENGINES), *means, None])
        worst = min(speedups, key=lambda title: speedups[title][1])
        summary_rows.append([*means, worst, speedups[worst][1]])
    time_columns = dict.fromkeys(TITLES.values(), ".4g")
    startup_columns = {"Compile (s)": ".1f", "Load to first result (ms)": ".0f"}
    return {
        "speed": Table(
            "Milliseconds per call in float32, and tensmith's speedup",
            {"Model": "", **time_columns, **SPEEDUP_COLUMNS, "Error": ".0e"},
            speed_rows,
        ),
        "summary": Table(
            "Geometric mean of the speedups",
            {**SPEEDUP_COLUMNS, "Worst model": "", "Its speedup": ".2f"},
            summary_rows,
        ),
        "startup": Table(
            f"Each cell is {' / '.join(TITLES.values())}",
            {"Model": "", **startup_columns, "Peak memory (MB)": ".0f"},
            startup_rows,
        ),
    }


def draw_chart(measurements: dict[str, Measurement], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure((7, 1 + 0.55 * len(measurements)), layout="constrained")
    axes = figure.subplots()
    for index, (engine, color) in enumerate(zip(ENGINES, COLORS, strict=True)):
        speeds = [
            _get_metric(x, REFERENCE, "run_ms") / _get_metric(x, engine, "run_ms")
            for x in measurements.values()
        ]
        rows = [row + (index - 1) * 0.27 for row in range(len(measurements))]
        bars = axes.barh(rows, speeds, 0.27, color=color, label=TITLES[engine])
        axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
    axes.set_yticks(range(len(measurements)), list(measurements))
    axes.invert_yaxis()
    axes.set_xlabel(f"Speed, where {TITLES[REFERENCE]} is 1 (longer is faster)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(ENGINES), frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)
