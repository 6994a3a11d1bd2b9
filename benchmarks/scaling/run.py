"""Measures compile time and memory, for encoders up to ten times as deep as BERT-base."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import suite
import tensmith
import torch
from gpu.networks import TextEncoder
from measure import read_peak_megabytes
from result_tables import Table, create_parser, publish_tables


def measure_compilation(layers: int) -> list[float]:
    inputs = tuple(map(torch.from_numpy, suite.create_example_inputs("bert").values()))
    program = torch.export.export(TextEncoder(768, layers).eval(), inputs)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak RSS to the current RSS.
    initial_megabytes, start = read_peak_megabytes(), time.perf_counter()
    tensmith.compile(program)
    return [layers, time.perf_counter() - start, (read_peak_megabytes() - initial_megabytes) / 1000]


def main() -> None:
    parser = create_parser("scaling", __doc__)
    parser.add_argument("layers", nargs="*", type=int, default=[12, 40, 120])
    arguments, rows = parser.parse_args(), []
    for layers in arguments.layers:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            rows.append(process.submit(measure_compilation, layers).result())
    columns = {"Layers": "", "Seconds": ".2g", "GB beyond the model's own": ".1f"}
    table = Table("Compiling an encoder of BERT-base's width", columns, rows)
    publish_tables({"compile": table}, arguments)


if __name__ == "__main__":
    main()
