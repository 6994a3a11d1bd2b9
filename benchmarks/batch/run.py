"""Compares `tensmith batch`, startup included, with the model alone on inputs in memory."""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tensmith
from result_tables import Table, create_parser, publish_tables
from tensmith import records

DEMO = Path(__file__).parents[2] / "apps/demo/digits.onnx"
BATCH_SIZES = (1, 4, 16, 64, 256, 1024)
DEFAULT_DYNAMIC_SIZE = 128


def generate_inputs(model: tensmith.Model, rows: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    inputs = {}
    for name, dtype, shape in model.inputs:
        sizes = [
            rows,
            *(DEFAULT_DYNAMIC_SIZE if isinstance(size, str) else size for size in shape[1:]),
        ]
        values = random.random(sizes) if dtype.kind == "f" else random.integers(2, size=sizes)
        inputs[name] = values.astype(dtype)
    return inputs


def measure_model_throughput(model: tensmith.Model, rows: int, seconds: float) -> float:
    inputs = generate_inputs(model, rows).values()
    model(*inputs)
    call_count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        model(*inputs)
        call_count += 1
    return call_count * rows / elapsed


def find_best_batch_size(model: tensmith.Model) -> tuple[int, float]:
    first = model.inputs[0].shape[0]
    rates = {}
    for rows in BATCH_SIZES if isinstance(first, str) else [first]:
        if not rates or rows / max(rates.values()) < 0.2:
            rates[rows] = measure_model_throughput(model, rows, 0.2)
    return max(rates.items(), key=lambda item: item[1])


def write_input(path: str, inputs: dict[str, np.ndarray], row_count: int) -> None:
    """Repeats the rows of `inputs`, in the format that the suffix of `path` names."""
    rows = {name: x.reshape(len(x), -1) for name, x in inputs.items()}
    names = [f"{name}_{index}" for name, x in rows.items() for index in range(x.shape[1])]
    suffix = Path(path).suffix
    if suffix == ".parquet":
        import pyarrow as pa
        import pyarrow.parquet as pq

        table = pa.table([column for x in rows.values() for column in x.T], names)
        pq.write_table(table.take(np.arange(row_count) % len(table)), path, row_group_size=1 << 16)
        return
    header = []
    if suffix == ".tfrecord":
        encoded = records.encode(inputs)
    elif suffix == ".jsonl":
        encoded = records.encode(inputs, "json")
    else:
        delimiter = b"\t" if suffix == ".tsv" else b","
        header = [delimiter.join(map(str.encode, names))]
        encoded = [line.replace(b",", delimiter) for line in records.encode(inputs, "csv")]
    repeated = itertools.islice(itertools.cycle(encoded), row_count)
    framing = "tfrecord" if suffix == ".tfrecord" else "text"
    records.write(path, itertools.chain(header, repeated), framing)


def run_batch(library: str, input_paths: list[str], output_path: str) -> tuple[float, float]:
    """Returns the elapsed seconds and the peak memory in MB."""
    # A child's ru_maxrss starts at its parent's, which has loaded the compiler.
    script = (
        "import sys, tensmith.cli; status = tensmith.cli.main();"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]); sys.exit(status)"
    )
    command = [sys.executable, "-c", script, "batch", library, *input_paths, "-o", output_path]
    start = time.perf_counter()
    peak = subprocess.run(command, check=True, capture_output=True).stdout
    seconds = time.perf_counter() - start
    os.remove(output_path)
    return seconds, int(peak) / 1024


def main() -> None:
    parser = create_parser("batch", __doc__)
    parser.add_argument("models", nargs="*", default=[DEMO], help="ONNX files or compiled models")
    parser.add_argument("--seconds", type=float, default=10, help="the duration of the longer job")
    parser.add_argument("--suffix", default="npy", help="of the output file")
    parser.add_argument(
        "--input-suffix",
        nargs="+",
        default=["tfrecord"],
        choices=["tfrecord", "csv", "tsv", "jsonl", "parquet"],
    )
    arguments = parser.parse_args()
    results = []
    for path, suffix in itertools.product(map(Path, arguments.models), arguments.input_suffix):
        with tempfile.TemporaryDirectory() as directory:
            library, input_path = f"{directory}/model.so", f"{directory}/in.{suffix}"
            (tensmith.compile if path.suffix == ".onnx" else tensmith.load)(path).save(library)
            model = tensmith.load(library)
            rows, rate = find_best_batch_size(model)
            record_count = max(int(rate * arguments.seconds / 10), 1)
            write_input(input_path, generate_inputs(model, min(record_count, 256)), record_count)
            os.sync()

            output_path = f"{directory}/out.{arguments.suffix}"
            _, short_peak = run_batch(library, [input_path], output_path)
            rate_before = measure_model_throughput(model, rows, arguments.seconds / 6)
            seconds, long_peak = run_batch(library, [input_path] * 10, output_path)
            rate_after = measure_model_throughput(model, rows, arguments.seconds / 6)
        model_rate = (rate_before + rate_after) / 2
        fraction = 10 * record_count / seconds / model_rate
        results.append([f"{path.stem}, {suffix}", model_rate, fraction, short_peak, long_peak])
    columns = {"Model and input": "", "Model alone (records/s)": ",.0f", "Job / model": ".0%"}
    columns |= {"Peak MB": ".0f", "Peak MB, 10x the records": ".0f"}
    publish_tables({"throughput": Table("Throughput and memory", columns, results)}, arguments)


if __name__ == "__main__":
    main()
