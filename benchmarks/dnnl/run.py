"""Times models through the oneDNN backend, against tensmith's built-in kernels."""

import math
import os
import sys

import suite
from engines import ENGINES, REFERENCE, TENSMITH, Tensmith
from measure import Settings, measure_model
from result_tables import Table, create_parser, publish_tables

TOLERANCE = 1e-4


class DnnlEngine(Tensmith):
    def compile(self) -> None:
        model = self.api.compile(self.job.onnx_file, "dnnl, native", threads=self.job.threads)
        model.save(self.library)


def main() -> int:
    parser = create_parser("dnnl", __doc__)
    parser.add_argument("--models", nargs="+", choices=suite.SUITE, default=["resnet50"])
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--batch", type=int, default=1)
    arguments = parser.parse_args()
    settings = Settings(arguments.threads, arguments.batch, rounds=7, seconds=0.3, avx2=False)
    engines = {TENSMITH: ENGINES[TENSMITH], "dnnl": DnnlEngine, REFERENCE: ENGINES[REFERENCE]}
    os.environ["OPENBLAS_NUM_THREADS"] = "1"

    rows, max_error = [], 0.0
    for name in arguments.models:
        path = suite.get_onnx_file(name, batch=arguments.batch)
        measurement = measure_model(
            path, suite.create_example_inputs(name, arguments.batch), settings, engines
        )
        for engine, reason in measurement.failures.items():
            sys.exit(f"{name} on {engine}: {reason}")
        built_in, dnnl, _ = measurement.results.values()
        rows.append([suite.SUITE[name].title, dnnl.run_ms, dnnl.run_ms / built_in.run_ms])
        max_error = max(max_error, math.inf if math.isnan(dnnl.error) else dnnl.error)
    columns = {"Model": "", "Through oneDNN": ".4g", "Slowdown vs built-in kernels": ".2f"}
    caption = f"Milliseconds per call at batch {arguments.batch}"
    publish_tables({"speed": Table(caption, columns, rows)}, arguments)
    print(f"\nMaximum relative error through oneDNN: {max_error:.0e}")
    return int(max_error > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
