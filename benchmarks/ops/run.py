"""Times single operators against ONNX Runtime, and checks that their outputs agree."""

import argparse
import os
import statistics
import sys

import numpy as np
import tensmith
from cases import FAMILIES, SIZES, Case
from measure import measure_median_seconds
from result_tables import Table, create_parser, publish_tables


def measure_case(case: Case, arguments: argparse.Namespace) -> list[float]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = arguments.threads, 3
    session = onnxruntime.InferenceSession(case.model.SerializeToString(), options)
    model = tensmith.compile(case.model, threads=arguments.threads)
    runs = [lambda: model.run(case.inputs), lambda: session.run(None, case.inputs)]
    for actual, reference in zip(*(run() for run in runs), strict=True):
        expected = reference.astype(float)
        if not np.linalg.norm(actual - expected) <= 1e-4 * np.linalg.norm(expected):
            sys.exit(f"{case.title} differs from ONNX Runtime by more than 1e-4")
    rounds = [
        [1e6 * measure_median_seconds(run, arguments.seconds) for run in runs]
        for _ in range(arguments.rounds)
    ]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def main() -> None:
    parser = create_parser("ops", __doc__)
    parser.add_argument("only", nargs="*", help="prefixes of titles; by default, all")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.03)
    arguments = parser.parse_args()
    rows, ratios = [], {}
    for family in FAMILIES:
        for cases in zip(*(family(*size) for size in SIZES.values()), strict=True):
            title = cases[0].title
            if not title.startswith(tuple(arguments.only) or ""):
                continue
            rows.append([title])
            for size, case in zip(SIZES, cases, strict=True):
                tensmith_us, reference_us = measure_case(case, arguments)
                ratios[f"{title}, {size}"] = reference_us / tensmith_us
                rows[-1] += [tensmith_us, reference_us / tensmith_us]
    columns = {"Operator": ""}
    for size in SIZES:
        columns |= {f"{size} (us)": ".1f", f"{size}, speedup": ".2f"}
    summary = [[f"Geometric mean of {len(rows)}", statistics.geometric_mean(ratios.values())]]
    summary += [[title, ratios[title]] for title in sorted(ratios, key=ratios.__getitem__)[:2]]
    caption = "Speedup over ONNX Runtime: the mean and the two worst cases"
    tables = {
        "speed": Table("Time per call, and the speedup over ONNX Runtime", columns, rows),
        "summary": Table(caption, {"Operators": "", "Speedup": ".2g"}, summary),
    }
    publish_tables(tables, arguments, ["onnxruntime"])


if __name__ == "__main__":
    main()
