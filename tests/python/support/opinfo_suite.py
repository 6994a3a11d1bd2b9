"""Runs PyTorch's OpInfo samples through `torch.compile(backend="tensmith")`, against eager mode.

    PYTHONPATH=tests/python python -m support.opinfo_suite results.jsonl [--dtype float16] ...

Each operator appends one JSON line to the results file. A later run with the same file skips the
operators that passed, so it resumes an interrupted run and retries failures.
"""

import argparse
import collections
import copy
import dataclasses
import json
import logging
import multiprocessing
import random
import signal
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from unittest import mock

import torch
from tensmith.pytorch.reports import FallbackReason, collect_reports
from torch._dynamo.utils import counters
from torch.testing._internal import common_methods_invocations
from torch.utils import _pytree as pytree

OPERATORS = {operator.full_name: operator for operator in common_methods_invocations.op_db}

# An operator has the first of these statuses that any of its samples has.
STATUSES = {
    "crash": "the process died or timed out",
    "error": "an exception",
    "wrong": "a result differs from eager mode",
    "masked_error": "right, because PyTorch took over after a compiler or runtime error",
    "pytorch_failure": 'an exception or a wrong result, also with backend="aot_eager"',
    "fallback": "right, and the backend left a node to PyTorch",
    "graph_break": "right, and Dynamo kept part of the call from the backend",
    "native": "right, and compiled entirely",
    "no_graph": "right, and there was no tensor operation to compile",
}
FAILURES = ("crash", "error", "wrong", "masked_error")
ERROR_REASONS = (FallbackReason.COMPILER_ERROR, FallbackReason.RUNTIME_ERROR)

# Both the relative and the absolute tolerance of each element.
TOLERANCES = {torch.float16: 2e-3, torch.bfloat16: 2e-2, torch.float32: 1e-4, torch.float64: 1e-7}
TIMEOUT_CPU_SECONDS = 300


@dataclasses.dataclass(frozen=True)
class Configuration:
    dtype: str = "float32"
    dynamic: bool = False
    fullgraph: bool = False
    sample_count: int = 8
    seed: int = 0


@dataclasses.dataclass
class Sample:
    index: int
    arguments: tuple  # (args, kwargs)
    returns_view: list[bool]  # For each leaf of the result.


def select_operators(configuration, operator_count=None):
    dtype = getattr(torch, configuration.dtype)
    names = [name for name, operator in OPERATORS.items() if operator.supports_dtype(dtype, "cpu")]
    random.Random(configuration.seed).shuffle(names)
    return sorted(names[:operator_count])


def select_samples(operator, configuration):
    """A seeded choice among the samples that eager mode runs."""
    samples = list(enumerate(operator.sample_inputs("cpu", getattr(torch, configuration.dtype))))
    random.Random(f"{configuration.seed} {operator.full_name}").shuffle(samples)
    selected = []
    for index, sample in samples:
        arguments = ((sample.input, *sample.args), sample.kwargs)
        args, kwargs = copy_arguments(arguments)
        try:
            leaves = pytree.tree_leaves(operator.op(*args, **kwargs))
        except Exception:
            continue
        returns_view = [isinstance(leaf, torch.Tensor) and leaf._is_view() for leaf in leaves]
        selected.append(Sample(index, arguments, returns_view))
        if len(selected) == configuration.sample_count:
            break
    return selected


def copy_arguments(arguments):
    """Keeps the strides, storage offsets and aliasing of dense tensors."""
    memo = {}

    def copy_tensor(x):
        return copy.deepcopy(x.detach(), memo) if x.layout == torch.strided else x.clone()

    return pytree.tree_map_only(torch.Tensor, copy_tensor, arguments)


def call_operator(operator, samples, compile_function=lambda function: function):
    """Runs all `samples` in one function. Returns the results, and the arguments afterwards."""
    function = operator.op
    view_flags = [sample.returns_view for sample in samples]

    def run_batch(batch):
        results = []
        for (args, kwargs), flags in zip(batch, view_flags):  # noqa: B905
            leaves = pytree.tree_leaves(function(*args, **kwargs))
            # The backend leaves a view that ends a graph to PyTorch, so a copy has to read it.
            results.append([x.clone() if flags[i] else x for i, x in enumerate(leaves)])
        return results

    batch = [copy_arguments(sample.arguments) for sample in samples]
    torch.manual_seed(0)
    return compile_function(run_batch)(batch), batch


def compute_float64_results(operator, samples):
    def promote_to_float64(x):
        return x.double() if isinstance(x, torch.Tensor) and x.is_floating_point() else x

    widened = [
        dataclasses.replace(s, arguments=pytree.tree_map(promote_to_float64, s.arguments))
        for s in samples
    ]
    return pytree.tree_leaves(call_operator(operator, widened))


def assert_results_match(operator, samples, actual, expected):
    actual, expected = pytree.tree_leaves(actual), pytree.tree_leaves(expected)
    for i, (x, y) in enumerate(zip(actual, expected, strict=True)):
        if not isinstance(y, torch.Tensor):
            assert x is y or x == y or (x != x and y != y), f"{x} is not {y}"
            continue
        assert (x.shape, x.dtype) == (y.shape, y.dtype), f"{x.dtype}{x.shape}, {y.dtype}{y.shape}"
        if operator.has_nondeterministic_output:
            continue
        tolerance = TOLERANCES.get(y.dtype.to_real(), 0)
        try:
            torch.testing.assert_close(x, y, rtol=tolerance, atol=tolerance, equal_nan=True)
        except AssertionError:
            # Eager mode rounds too, so accept a result that is as close to float64's.
            reference = compute_float64_results(operator, samples)[i] if tolerance else y
            is_close = torch.isclose(x, y, tolerance, tolerance, equal_nan=True)
            is_as_accurate = (x - reference).abs() <= (y - reference).abs() + tolerance * (
                1 + reference.abs()
            )
            if not tolerance or not (is_close | is_as_accurate).all():
                raise


def run_samples(operator, samples, configuration, backend):
    """Returns a status, and a message about any but "native"."""
    expected = call_operator(operator, samples)
    torch._dynamo.reset()
    counters.clear()
    options = {"dynamic": configuration.dynamic, "fullgraph": configuration.fullgraph}
    try:
        with collect_reports() as reports:
            actual = call_operator(
                operator, samples, lambda f: torch.compile(f, backend=backend, **options)
            )
    except Exception as error:
        return "error", f"{type(error).__name__}: {error}"
    try:
        assert_results_match(operator, samples, actual, expected)
    except AssertionError as error:
        return "wrong", str(error)
    if fallbacks := {fallback for report in reports for fallback in report.fallbacks}:
        is_masked_error = any(fallback.reason in ERROR_REASONS for fallback in fallbacks)
        descriptions = sorted({f"{name} ({why.value}) {detail}" for name, why, detail in fallbacks})
        return "masked_error" if is_masked_error else "fallback", "; ".join(descriptions)
    if reasons := [*counters["graph_break"], *counters["unimplemented"]]:
        return "graph_break", reasons[0]
    return "native" if counters["stats"]["unique_graphs"] else "no_graph", ""


def classify_samples(operator, samples, configuration):
    """Runs all samples as one graph, which is faster, and separately if that fails."""
    status, message = run_samples(operator, samples, configuration, "tensmith")
    if len(samples) > 1 and status not in ("native", "fallback", "no_graph"):
        return [r for s in samples for r in classify_samples(operator, [s], configuration)]
    if (
        status in ("error", "wrong")
        and run_samples(operator, samples, configuration, "aot_eager")[0] == status
    ):
        status = "pytorch_failure"
    return [(status, f"sample {s.index}: {' '.join(message.split())[:400]}") for s in samples]


def check_operator(name, configuration):
    """Returns the operator's record for the results file."""
    start = time.process_time()
    operator = OPERATORS[name]
    with (
        torch.no_grad(),
        warnings.catch_warnings(record=True),
        torch._dynamo.config.patch(fail_on_recompile_limit_hit=True),
        # Seeding inside the compiled function would break its graph; call_operator seeds.
        mock.patch.object(
            common_methods_invocations, "wrapper_set_seed", lambda f, *a, **k: f(*a, **k)
        ),
    ):
        samples = select_samples(operator, configuration)
        outcomes = classify_samples(operator, samples, configuration) if samples else []
    status, message = min(
        outcomes,
        key=lambda outcome_entry: list(STATUSES).index(outcome_entry[0]),
        default=("no_graph", ""),
    )
    return {
        "operator": name,
        "status": status,
        "message": "" if status in ("native", "no_graph") else message,
        "samples": collections.Counter(status for status, _ in outcomes),
        "cpu_seconds": round(time.process_time() - start, 2),
    }


def check_operator_with_timeout(name, configuration):
    signal.setitimer(signal.ITIMER_PROF, TIMEOUT_CPU_SECONDS)  # SIGPROF ends the process.
    return check_operator(name, configuration)


def check_operators_in_subprocess(names, configuration):
    """Yields a record for each. The worker is forked, so a crash does not repeat the imports."""
    pending = collections.deque(names)
    while pending:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as worker:
            try:
                while pending:
                    name = pending.popleft()
                    yield worker.submit(check_operator_with_timeout, name, configuration).result()
            except BrokenProcessPool:
                yield {"operator": name, "status": "crash", "message": "", "samples": {}}


def read_records(path, configuration):
    """The last record of each operator, among those of `configuration`."""
    records = map(json.loads, path.read_text().splitlines() if path.exists() else [])
    key = dataclasses.asdict(configuration)
    return {record["operator"]: record for record in records if record["configuration"] == key}


def print_summary(records):
    operator_counts = collections.Counter(record["status"] for record in records)
    sample_counts = sum((collections.Counter(r["samples"]) for r in records), collections.Counter())
    print(f"{len(records)} operators, {sample_counts.total()} samples")
    for status, meaning in STATUSES.items():
        fraction = operator_counts[status] / max(len(records), 1)
        print(
            f"{status:16}{operator_counts[status]:4} operators ({fraction:6.1%}),"
            f"{sample_counts[status]:6} samples: {meaning}"
        )


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("results", type=Path, help="the JSON Lines file to append to")
    parser.add_argument("--dtype", default=Configuration.dtype)
    parser.add_argument("--dynamic", action="store_true", help="compile with symbolic sizes")
    parser.add_argument("--fullgraph", action="store_true", help="capture data-dependent sizes")
    parser.add_argument("--sample-count", type=int, default=Configuration.sample_count)
    parser.add_argument("--seed", type=int, default=Configuration.seed)
    parser.add_argument("--operator-count", type=int, help="a seeded subset of the operators")
    parser.add_argument("--operators", nargs="+", choices=OPERATORS, metavar="NAME")
    parser.add_argument("--shard", type=int, nargs=2, default=(0, 1), metavar=("INDEX", "COUNT"))
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    configuration = Configuration(
        *(getattr(arguments, field.name) for field in dataclasses.fields(Configuration))
    )
    shard_index, shard_count = arguments.shard
    names = arguments.operators or select_operators(configuration, arguments.operator_count)
    names = names[shard_index::shard_count]
    records = read_records(arguments.results, configuration)
    passed = {name for name, record in records.items() if record["status"] not in FAILURES}
    pending = names if arguments.operators else [name for name in names if name not in passed]

    torch.set_num_threads(1)
    logging.getLogger("tensmith").setLevel(logging.ERROR)  # The records list the fallbacks.
    with arguments.results.open("a") as file:
        for record in check_operators_in_subprocess(pending, configuration):
            record["configuration"] = dataclasses.asdict(configuration)
            records[record["operator"]] = record
            print(json.dumps(record), file=file, flush=True)
            if record["status"] in (*FAILURES, "pytorch_failure"):
                print(f"{record['operator']}: {record['status']}: {record['message']}", flush=True)
    print_summary([records[name] for name in names])
    return any(records[name]["status"] in FAILURES for name in names)


if __name__ == "__main__":
    sys.exit(main())
