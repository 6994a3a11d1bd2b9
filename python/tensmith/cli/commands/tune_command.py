"""`tvmc tune`."""

import argparse
import math
import os
import re
import time
from collections.abc import Sequence

from tensmith._util.warnings import warn
from tensmith.cli import arrays, model_flags
from tensmith.cli.common import add_ray_flag, parse_positive_integer
from tensmith.cli.progress import show_spinner
from tensmith.cli.tune_progress import TaskProgress
from tensmith.cli.tvm_compat.parser import Commands, Parser
from tensmith.compiler import tuning_records
from tensmith.compiler.tuning_records import Record
from tensmith.runtime.typed_function import TensorSpec
from tensmith.tools.tuning.measure import LocalMeasurer, Measurer, Sampling, Workload
from tensmith.tools.tuning.session import Limits, Outcome, Session

# The cost model's size hint for a dynamic dimension.
_SIZE_HINT = 64
_TASK_RANGE = re.compile(r"\s*(\d{1,9})\s*(-\s*(\d{1,9})?\s*)?")
_HARDWARE_HINTS = (
    "--num-cores",
    "--cache-line-bytes",
    "--vector-unit-bytes",
    "--warp-size",
    "--max-shared-memory-per-block",
    "--max-local-memory-per-block",
    "--max-threads-per-block",
    "--max-vthread-extent",
)


def add_parsers(commands: Commands) -> None:
    parser = commands.add_parser(
        "tune", help="measure alternative schedules, and record the fastest"
    )
    parser.set_defaults(handler=tune_model)
    add = parser.add_argument
    limits, sampling = Limits(), Sampling()
    help_text = "the tuning records file; an interrupted run in it is resumed"
    add("-o", "--output", required=True, help=help_text)
    model_flags.add_model_arguments(parser)
    arrays.add_input_arguments(parser)
    add("--tuning-records", metavar="FILE", help="prior records to start from")
    add("--tasks", default="all", help="all, list, or task indices such as 0,2,4-6,9-")
    help_text = "the maximum number of candidates to measure"
    add("--trials", type=_parse_count, default=limits.trials, help=help_text)
    help_text = "the approximate time limit"
    add("--time-budget", type=_parse_nonnegative_float, metavar="SECONDS", help=help_text)
    help_text = "stop a task after this many trials without a speedup"
    add("--early-stopping", type=_parse_count, default=0, help=help_text)
    help_text = "the number of top-ranked candidates to compare for each knob"
    add("--candidates", type=parse_positive_integer, default=limits.candidates, help=help_text)
    help_text = "the number of runs per sample"
    add("--number", type=parse_positive_integer, default=sampling.number, help=help_text)
    help_text = "the number of samples"
    add("--repeat", type=parse_positive_integer, default=sampling.repeat, help=help_text)
    add(
        "--min-repeat-ms",
        type=_parse_nonnegative_float,
        default=1000 * sampling.min_seconds,
        metavar="MS",
        help="the minimum duration of a sample",
    )
    help_text = "the measurement timeout per build, in seconds"
    add("--timeout", type=_parse_nonnegative_float, default=sampling.timeout, help=help_text)
    add_ray_flag(parser)
    _add_tvm_flags(parser)


def _add_tvm_flags(parser: Parser) -> None:
    single_tuner = "there is one search algorithm"
    parser.add_ignored_flag("--tuner", reason=single_tuner)
    for flag in ("--enable-autoscheduler", "--include-simple-tasks", "--log-estimated-latency"):
        parser.add_ignored_flag(flag, action="store_true", reason=single_tuner)
    for flag in _HARDWARE_HINTS:
        parser.add_ignored_flag(flag, type=int, reason="the hardware is detected")
    parser.add_ignored_flag(
        "--parallel",
        type=parse_positive_integer,
        reason="each machine measures one build at a time",
    )
    for flag in ("--rpc-tracker", "--rpc-key"):
        parser.add_rejected_flag(
            flag, reason="tune on that machine itself, or on a Ray cluster with --ray"
        )


def _parse_count(text: str) -> int:
    return 0 if text == "0" else parse_positive_integer(text)


def _parse_nonnegative_float(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a finite, non-negative number")


def tune_model(arguments: argparse.Namespace) -> None:
    start_time = time.monotonic()
    options = model_flags.get_model_options(arguments)._asdict()
    selection = arguments.tasks.strip()
    ranges = None if selection in ("all", "list") else _parse_task_ranges(selection)
    source = model_flags.load_model_source(arguments)
    if selection != "list":
        tuning_records.check_appendable(arguments.output)
    prior, resumed = _read_prior_records(arguments.tuning_records, arguments.output)
    baseline_configs = tuning_records.get_configs_by_target(prior + resumed)
    with show_spinner(f"Compiling {arguments.file}"):
        local = LocalMeasurer(source, options, baseline_configs)
    baseline = local.get_baseline()
    if selection == "list":
        print("Available Tasks for tuning:")
        for number, workload in enumerate(baseline.workloads):
            print(f"{number:3}. {workload.name} ({len(workload.nodes)} node(s))")
        return

    workloads = _select_workloads(baseline.workloads, ranges)
    provided = arrays.read_inputs(arguments, baseline.inputs, allows_missing=True)
    fill_mode = arguments.fill_mode or "repeatable"
    input_sets = _generate_input_sets(provided, baseline.inputs, fill_mode)
    if arguments.ray is None:
        _run_session(arguments, local, workloads, input_sets, prior, resumed, start_time)
        return
    from tensmith.tools.tuning.ray_measurer import start_ray_measurer

    with start_ray_measurer(arguments.ray, local, source, options, baseline_configs) as nodes:
        print(f"Measuring on {nodes.concurrency} Ray node(s).")
        _run_session(arguments, nodes, workloads, input_sets, prior, resumed, start_time)


def _run_session(
    arguments: argparse.Namespace,
    measurer: Measurer,
    workloads: Sequence[Workload],
    input_sets: Sequence[arrays.NamedArrays],
    prior: list[Record],
    resumed: list[Record],
    start_time: float,
) -> None:
    budget = math.inf if arguments.time_budget is None else arguments.time_budget
    deadline, min_seconds = start_time + budget, arguments.min_repeat_ms / 1000
    limits = Limits(arguments.trials, arguments.candidates, arguments.early_stopping, deadline)
    sampling = Sampling(arguments.number, arguments.repeat, min_seconds, arguments.timeout)
    records, output = prior + resumed, arguments.output
    session = Session(measurer, workloads, input_sets, records, output, limits, sampling)
    # Copies the best prior records, so that the output file is self-contained.
    best = tuning_records.find_best_records(records).get(measurer.get_baseline().tuning_key, {})
    tuning_records.append_records(output, [r for r in best.values() if r not in resumed])
    with TaskProgress(session, start_time) as lines:
        session.run_search(lines.update_lines)
    with show_spinner("Confirming the best configs in the full model"):
        outcome = session.confirm_improvements()
    _print_outcome(outcome, len(session.tasks), time.monotonic() - start_time)


def _read_prior_records(prior: str | None, output: str) -> tuple[list[Record], list[Record]]:
    resumed = tuning_records.read_records(output) if os.path.isfile(output) else []
    if prior is None or os.path.realpath(prior) == os.path.realpath(output):
        return [], resumed
    if not os.path.exists(prior):
        warn(f"starting without earlier records: {prior} does not exist")
        return [], resumed
    return tuning_records.read_records(prior), resumed


def _parse_task_ranges(selection: str) -> list[tuple[int, int | None]]:
    """Returns inclusive index ranges. An open range ends in None."""
    ranges = []
    for part in selection.split(","):
        match = _TASK_RANGE.fullmatch(part)
        if match is None or (match[3] and int(match[3]) < int(match[1])):
            raise ValueError(
                f"cannot read the tasks {part!r}; expected all, list or indices like 0,2-4,7-"
            )
        last = match[3] if match[2] else match[1]
        ranges.append((int(match[1]), None if last is None else int(last)))
    return ranges


def _select_workloads(
    workloads: Sequence[Workload], ranges: list[tuple[int, int | None]] | None
) -> Sequence[Workload]:
    if ranges is None:
        return workloads
    numbers: set[int] = set()
    for first, last in ranges:
        if (highest := max(first, last or 0)) >= len(workloads):
            raise ValueError(
                f"there is no task {highest}: the model has {len(workloads)}, numbered from 0, "
                "and `--tasks list` shows them"
            )
        numbers.update(range(first, len(workloads) if last is None else last + 1))
    return [workloads[number] for number in sorted(numbers)]


def _generate_input_sets(
    provided: arrays.NamedArrays, specs: Sequence[TensorSpec], fill_mode: str
) -> list[arrays.NamedArrays]:
    """An unbound first dimension is assumed to be the batch, and gets a small and a large size."""
    bound = {dimension for spec in specs if spec.name in provided for dimension in spec.shape}
    unknown = dict.fromkeys(
        size for spec in specs for size in spec.shape if isinstance(size, str) and size not in bound
    )
    batches = [size for size in unknown if any(spec.shape[:1] == (size,) for spec in specs)]

    def generate_inputs(batch: int) -> arrays.NamedArrays:
        sizes: dict[int | str, int | str] = {
            size: batch if size in batches else _SIZE_HINT for size in unknown
        }
        fixed = [spec._replace(shape=tuple(sizes.get(s, s) for s in spec.shape)) for spec in specs]
        return arrays.fill_missing_inputs(provided, fixed, fill_mode)

    if unknown:
        guesses = (f"{size} = {1 if size in batches else _SIZE_HINT}" for size in unknown)
        warn(f"tuning for {', '.join(guesses)}; --inputs or --input-shapes can set these sizes")
    return [generate_inputs(1), generate_inputs(_SIZE_HINT)] if batches else [generate_inputs(1)]


def _print_outcome(outcome: Outcome, tasks: int, seconds: float) -> None:
    for task in outcome.improved:
        changes = "; ".join(f"{knob}: {name}" for knob, name in task.best.items())
        print(f"{task.speedup:.2f}x on {task.name}: {changes or 'as without tuning'}")
    if outcome.improved:
        summary = f"the model runs {outcome.speedup:.3f}x as fast as before"
    else:
        summary = "the model stays as it was"
    print(f"Improved {len(outcome.improved)} of {tasks} task(s) in {seconds:.0f} s: {summary}.")
