"""Times bfloat16 and int8 against the other engines, with each one's error relative to float32."""

import dataclasses
import functools
import os
import statistics
import sys
from pathlib import Path
from typing import Any

import suite
from engines import REFERENCE, Job, OnnxRuntime, OpenVino, Tensmith
from measure import Settings, measure_model
from result_tables import Table, create_parser, publish_tables

QUANTIZER_SCRIPT = Path(__file__).with_name("quantize.py")
MODELS = {"bfloat16": list(suite.SUITE), "int8": ["resnet50", "mobilenetv2", "minilm", "bert"]}
FLOAT32_BASELINE = "tensmith, float32"


def create_engine(engine: type, overrides: dict[str, Any], job: Job) -> Any:
    return engine(dataclasses.replace(job, **overrides))


def get_engine_factories(precision: str, name: str) -> dict[str, Any]:
    """Returns engine factories by title, with tensmith's first."""
    engines: dict[str, type] = {"tensmith": Tensmith, "OpenVINO": OpenVino}
    overrides: dict[str, Any] = {"precision": precision}
    if precision == "int8":
        engines["ONNX Runtime"] = OnnxRuntime
        overrides = {"onnx_file": suite.export_once(f"{name}-int8", [str(QUANTIZER_SCRIPT), name])}
    return {
        title: functools.partial(create_engine, engine_type, overrides)
        for title, engine_type in engines.items()
    }


def measure_table(precision: str, names: list[str], settings: Settings) -> Table:
    rows, ratios = [], []
    for name in names:
        print(f"Measuring {name}", file=sys.stderr)
        factories = get_engine_factories(precision, name)
        engines = {**factories, FLOAT32_BASELINE: Tensmith, REFERENCE: OnnxRuntime}
        measurement = measure_model(
            suite.get_onnx_file(name), suite.create_example_inputs(name), settings, engines
        )
        for engine, reason in measurement.failures.items():
            sys.exit(f"{name} on {engine}: {reason}")
        tensmith_result, *peers = results = [measurement.results[title] for title in factories]
        ratios.append(min(peer.run_ms for peer in peers) / tensmith_result.run_ms)
        times, errors = [x.run_ms for x in results], [x.error for x in results]
        speedup = measurement.results[FLOAT32_BASELINE].run_ms / tensmith_result.run_ms
        rows.append([suite.MODELS[name].title, times, errors, speedup, ratios[-1]])
    rows.append(["Geometric mean", None, None, None, statistics.geometric_mean(ratios)])
    columns = {"Model": "", "Milliseconds per call": ".4g", "Error vs float32": ".1e"}
    columns |= {"vs tensmith in float32": ".2f", "vs faster peer": ".2f"}
    return Table(f"{precision} on {' / '.join(factories)}, and tensmith's speedup", columns, rows)


def main() -> None:
    parser = create_parser("precision", __doc__)
    parser.add_argument("--only", choices=MODELS)
    parser.add_argument("--models", nargs="+", choices=suite.MODELS)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.3)
    arguments = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    settings = Settings(arguments.threads, 1, arguments.rounds, arguments.seconds, avx2=False)
    tables = {
        precision: measure_table(precision, arguments.models or MODELS[precision], settings)
        for precision in ([arguments.only] if arguments.only else MODELS)
    }
    publish_tables(tables, arguments, ["onnxruntime", "openvino"])


if __name__ == "__main__":
    main()
