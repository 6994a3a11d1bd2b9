"""Times the suite on a GPU, against eager PyTorch and torch.compile(mode="reduce-overhead")."""

import argparse
import contextlib
import copy
import functools
import itertools
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing.synchronize import Barrier, Lock
from typing import Any

import suite
import tensmith
import torch
from networks import NETWORKS, build_network
from result_tables import Table, create_parser, publish_tables

ENGINES = ("tensmith", "eager", "torch.compile")
# In float16, tensmith's error may be up to MARGIN times PyTorch's.
TOLERANCE, MARGIN = 1e-4, 2


def measure_median_ms(run: Callable[[], Any], seconds: float) -> float:
    """Synchronizes after each call, so this measures latency."""
    timestamps = [time.perf_counter()]
    while len(timestamps) < 2 or timestamps[-1] - timestamps[0] < seconds:
        run()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        timestamps.append(time.perf_counter())
    return 1000 * statistics.median(b - a for a, b in itertools.pairwise(timestamps))


def measure_case(
    name: str,
    batch: int,
    precision: str,
    arguments: argparse.Namespace,
    barrier: Barrier,
    gpu_lock: Lock,
) -> tuple[list[float], list[float]]:
    """Returns each engine's milliseconds and error. Every case runs in a separate process."""
    torch.set_num_threads(max(os.cpu_count() // barrier.parties, 1))
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False  # Its convolutions default to TF32.
    torch.backends.cudnn.benchmark = True
    target, device, dtype = arguments.target, "cpu", getattr(torch, precision)
    if "cuda" in target:
        device = "cuda"
    if target.endswith("cuda"):
        target += " -arch=sm_{}{}".format(*torch.cuda.get_device_capability())
    module = build_network(name)
    inputs = [*map(torch.from_numpy, suite.create_example_inputs(name, batch).values())]
    model = tensmith.compile(
        torch.export.export(module, tuple(inputs)), target, precision=precision
    )
    inputs = [x.to(device) for x in inputs]
    cast_inputs = [x.to(dtype) if x.is_floating_point() else x for x in inputs]
    eager = copy.deepcopy(module).to(device, dtype)
    compiled = torch.compile(eager, mode="reduce-overhead")

    with contextlib.ExitStack() as stack:
        # Cases compile concurrently. But PyTorch autotunes kernels in its first run, so from
        # then on a case needs exclusive use of the machine.
        acquire_gpu = functools.cache(lambda: (barrier.wait(), stack.enter_context(gpu_lock)))
        torch._dynamo.on_compile_end(lambda _: acquire_gpu())
        compiled(*cast_inputs)
        expected = module.to(device)(*inputs).double()
        runs = [lambda: model(*inputs), lambda: eager(*cast_inputs), lambda: compiled(*cast_inputs)]
        errors = []
        for run in runs:
            run(), run()  # Graphs are recorded in the second call, and replayed from the third.
            errors.append(
                float((torch.from_dlpack(run()).double() - expected).norm() / expected.norm())
            )
        rounds = [
            [measure_median_ms(run, arguments.seconds) for run in runs]
            for _ in range(arguments.rounds)
        ]
    return [statistics.median(column) for column in zip(*rounds, strict=True)], errors


def measure_all(arguments: argparse.Namespace) -> dict[tuple[str, int, str], Any]:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    context = multiprocessing.get_context("spawn")
    cases, results = (
        list(itertools.product(arguments.models, arguments.batches, arguments.precisions)),
        {},
    )
    for first in range(0, len(cases), arguments.jobs):
        group = cases[first : first + arguments.jobs]
        print("Measuring", *group, file=sys.stderr)
        with context.Manager() as manager, ProcessPoolExecutor(len(group), context) as pool:
            barrier, gpu_lock = manager.Barrier(len(group)), manager.Lock()
            futures = [
                pool.submit(measure_case, *case, arguments, barrier, gpu_lock) for case in group
            ]
            for future in as_completed(futures):
                if future.exception():
                    barrier.abort()
                results[group[futures.index(future)]] = future.result()
    return results


def parse_arguments() -> argparse.Namespace:
    parser = create_parser("gpu", __doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    add("--target", default="cuda", help="with opencl, PyTorch runs on the CPU")
    add("--batches", nargs="+", type=int, default=[1, 32])
    add("--precisions", nargs="+", choices=["float32", "float16"], default=["float32", "float16"])
    add("--rounds", type=int, default=5, help="interleaved rounds per engine")
    add("--seconds", type=float, default=0.1, help="the duration of a round")
    add("--jobs", type=int, default=os.cpu_count(), help="concurrent compilations")
    arguments = parser.parse_args()
    if "cuda" in arguments.target and not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device; --target opencl needs none")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    results = measure_all(arguments)
    tables, failures = {}, []
    columns = {"Model": ""} | dict.fromkeys(ENGINES, ".4g")
    columns |= {f"vs {peer}": ".2f" for peer in ENGINES[1:]} | {"Error": ".0e"}
    for batch, precision in itertools.product(arguments.batches, arguments.precisions):
        rows, speedups = [], []
        for name in arguments.models:
            times, errors = results[name, batch, precision]
            speedups.append([peer / times[0] for peer in times[1:]])
            rows.append([suite.SUITE[name].title, *times, *speedups[-1], errors[0]])
            if not errors[0] <= max(TOLERANCE, MARGIN * max(errors[1:])):
                failures.append(f"{name} at batch {batch} in {precision} has error {errors[0]:.1e}")
        means = map(statistics.geometric_mean, zip(*speedups, strict=True))
        rows.append(["Geometric mean", *[None] * len(ENGINES), *means, None])
        caption = f"Milliseconds per call at batch {batch} in {precision}, and tensmith's speedup"
        tables[f"{precision}-batch-{batch}"] = Table(caption, columns, rows)
    device_name = torch.cuda.get_device_name() if "cuda" in arguments.target else arguments.target
    publish_tables(tables, arguments, ["torch"], device_name)
    print(*failures, sep="\n", file=sys.stderr)
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
