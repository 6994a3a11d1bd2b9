"""Times one MiniLM with dynamic sizes against the same file compiled for each length."""

import statistics
import time

import numpy as np
import suite
import tensmith
from engines import Inputs
from huggingface_hub import hf_hub_download
from result_tables import Table, create_parser, publish_tables

REPOSITORY, FILE = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"
MAX_RATIO = 1.1
CALLS_PER_ROUND = 4


def measure_round_ms(model: tensmith.Model, inputs: Inputs) -> float:
    model.run(inputs)  # Warms the CPU caches, which the other model evicted.
    start = time.perf_counter()
    for _ in range(CALLS_PER_ROUND):
        model.run(inputs)
    return (time.perf_counter() - start) / CALLS_PER_ROUND * 1000


def main() -> None:
    parser = create_parser("dynamic", __doc__)
    parser.add_argument("tokens", type=int, nargs="*", default=[16, 77, 256])
    parser.add_argument("--threads", type=int)
    parser.add_argument("--turns", dest="rounds", type=int, default=41)
    arguments = parser.parse_args()

    path = hf_hub_download(REPOSITORY, FILE)
    dynamic = tensmith.compile(path, threads=arguments.threads)
    rows = []
    for tokens in arguments.tokens:
        inputs = suite.create_token_inputs(1, tokens)
        shapes = {name: array.shape for name, array in inputs.items()}
        fixed = tensmith.compile(path, shapes=shapes, threads=arguments.threads)
        np.testing.assert_allclose(dynamic(**inputs), fixed(**inputs), atol=1e-4)
        rounds = [
            (measure_round_ms(fixed, inputs), measure_round_ms(dynamic, inputs))
            for _ in range(arguments.rounds)
        ]
        fixed_ms, dynamic_ms = map(statistics.median, zip(*rounds, strict=True))
        ratio = statistics.median(second / first for first, second in rounds)
        rows.append([tokens, fixed_ms, dynamic_ms, ratio])
    columns = {"Tokens": "", "Fixed (ms)": ".3f", "Dynamic (ms)": ".3f", "Ratio": ".2f"}
    overhead = max(ratio for *_, ratio in rows) - 1
    tables = {
        "speed": Table(f"MiniLM, with a target ratio of at most {MAX_RATIO}", columns, rows),
        "summary": Table(
            "MiniLM with dynamic sizes, against a library for each fixed size",
            {"Tokens": "", "Maximum overhead": ".0%"},
            [[arguments.tokens, overhead]],
        ),
    }
    publish_tables(tables, arguments)


if __name__ == "__main__":
    main()
