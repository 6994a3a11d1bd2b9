"""Times models on tensmith, ONNX Runtime and OpenVINO, and checks that their outputs agree."""

import argparse
import dataclasses
import importlib.metadata
import json
import math
import os
import sys
from pathlib import Path

import applications
import numpy as np
import report
import suite
from engines import ENGINES, REFERENCE, TENSMITH, Inputs
from measure import Measurement, Settings, measure_model
from result_tables import create_parser, get_cpu_name, publish_tables

TOLERANCE = 1e-4
DEFAULT_DYNAMIC_SIZE = 128
# Each is printed separately, with its own mean.
TABLES = {
    "suite": list(suite.SUITE),
    "held-out": list(suite.HELD_OUT),
    "applications": list(applications.APPLICATIONS),
}
ILL_CONDITIONED = [
    app.heading for app in applications.APPLICATIONS.values() if app.ill_conditioned_tensors
]
MODELS = [model for table in TABLES.values() for model in table]


def generate_inputs(path: Path, batch: int) -> Inputs:
    """Floats are normally distributed. Other types are ones, valid as indices and as masks."""
    import onnx

    graph = onnx.load(path, load_external_data=False).graph
    weights = {initializer.name for initializer in graph.initializer}
    random = np.random.default_rng(0)
    inputs = {}
    for value in graph.input:
        if value.name in weights:
            continue
        tensor = value.type.tensor_type
        shape = [
            size.dim_value if size.dim_value > 0 else DEFAULT_DYNAMIC_SIZE if axis else batch
            for axis, size in enumerate(tensor.shape.dim)
        ]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        values = random.standard_normal(shape) if dtype.kind == "f" else np.ones(shape)
        inputs[value.name] = values.astype(dtype)
    return inputs


def measure_table(models: list[str], settings: Settings) -> dict[str, Measurement]:
    table = {}
    for model in models:
        print(f"Measuring {model}", file=sys.stderr)
        if model in applications.APPLICATIONS:
            application = applications.APPLICATIONS[model]
            title = application.heading
            path = applications.get_onnx_file(model)
            inputs = applications.create_example_inputs(model)
        elif model in suite.MODELS:
            title = suite.MODELS[model].title
            path = suite.get_onnx_file(model, batch=settings.batch)
            inputs = suite.create_example_inputs(model, settings.batch)
        else:
            title, path = model, Path(model)
            inputs = generate_inputs(path, settings.batch)
        table[title] = measure_model(path, inputs, settings)
    return table


def report_failures(table: dict[str, Measurement]) -> bool:
    """Prints failures and mismatches, and returns whether any is tensmith's."""
    tensmith_failed = False
    for title, measurement in table.items():
        failures = dict(measurement.failures)
        # Even an ill-conditioned model must have finite outputs of the expected shape.
        tolerance = sys.float_info.max if title in ILL_CONDITIONED else TOLERANCE
        for engine, result in measurement.results.items():
            if REFERENCE in measurement.results and not result.error <= tolerance:
                failures[engine] = f"differs from {REFERENCE} by {result.error:.1e}"
        for engine, failure in failures.items():
            print(f"{title} on {engine}: {failure}", file=sys.stderr)
        tensmith_failed |= TENSMITH in failures
    return tensmith_failed


def parse_arguments() -> argparse.Namespace:
    parser = create_parser("", __doc__)
    add = parser.add_argument
    choices = f"a table ({', '.join(TABLES)}), a model ({', '.join(MODELS)})"
    add("models", nargs="*", metavar="MODEL", help=f"{choices} or an ONNX file; by default, suite")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)), help="for every engine")
    add("--batch", type=int, default=1, help="of the suite, and a file's dynamic first dimension")
    add("--rounds", type=int, default=7, help="interleaved rounds per engine")
    add("--seconds", type=float, default=0.3, help="the duration of a round")
    add("--avx2", action="store_true", help="restrict tensmith and OpenVINO to AVX2")
    add("--json", type=Path, metavar="FILE", help="also write every figure to this file")
    add("--chart", type=Path, metavar="FILE", help="also draw the first table, as SVG or PNG")
    arguments = parser.parse_args()
    for name in ("threads", "batch", "rounds", "seconds"):
        if not 0 < getattr(arguments, name) < math.inf:
            parser.error(f"--{name} must be positive")
    for model in arguments.models:
        if model not in TABLES and model not in MODELS and not os.path.isfile(model):
            parser.error(f"{model} is not {choices} or a file")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    settings = Settings(
        **{f.name: getattr(arguments, f.name) for f in dataclasses.fields(Settings)}
    )
    names = arguments.models or ["suite"]
    groups = {name: TABLES[name] for name in names if name in TABLES}
    if other_models := [name for name in names if name not in TABLES]:
        groups["chosen"] = other_models
    # OpenBLAS's thread pool would spin in every worker as it starts.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    tables = {name: measure_table(models, settings) for name, models in groups.items()}

    versions = {engine: importlib.metadata.version(engine) for engine in ENGINES}
    results = {}
    for group, table in tables.items():
        for name, result in report.build_tables(table, ILL_CONDITIONED).items():
            results[f"{group} {name}" if len(tables) > 1 else name] = result
    publish_tables(results, arguments, list(ENGINES))
    if arguments.chart:
        report.draw_chart(next(iter(tables.values())), arguments.chart)
    if arguments.json:
        from tensmith._util.files import atomic_write

        document = dict(cpu=get_cpu_name(), versions=versions, settings=settings, tables=tables)
        with atomic_write(arguments.json) as file:
            file.write(json.dumps(document, indent=2, default=dataclasses.asdict).encode())
    return int(any([report_failures(table) for table in tables.values()]))


if __name__ == "__main__":
    sys.exit(main())
