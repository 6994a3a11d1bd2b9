"""Times tuning configs inside the full model, in rounds interleaved with the baseline.

An isolated kernel finds its weights in cache, and a machine's speed drifts by more than candidates
differ. The arguments and results of a `LocalMeasurer` are picklable, so it can run remotely.
"""

import math
import statistics
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from tensmith.compiler import Compilation, compile_with_report
from tensmith.compiler.tuning_records import TuningConfig
from tensmith.runtime.model import KernelTime, Model
from tensmith.runtime.typed_function import TensorSpec

Inputs = Mapping[str, Any]

_LONG_CALL_SECONDS = 0.01


class Decision(NamedTuple):
    knob: str
    candidates: Sequence[str]  # Ranked by the cost model.
    selected: str


class Workload(NamedTuple):
    """The model's nodes that compute the same contraction."""

    name: str
    nodes: Sequence[str]
    decisions: Sequence[Decision]


class BaselineInfo(NamedTuple):
    """Describes the model that tuning starts from."""

    tuning_key: str
    inputs: Sequence[TensorSpec]
    workloads: Sequence[Workload]


class WorkloadCost(NamedTuple):
    """The cost of a workload in one call of the baseline."""

    seconds: float
    operations: int
    launches: frozenset[int]


class Sampling(NamedTuple):
    number: int = 10  # The minimum round count of a sample.
    repeat: int = 1  # Samples.
    min_seconds: float = 0.5  # Of a sample.
    timeout: float = 10  # No round starts later than this.


class SpeedupEstimate(NamedTuple):
    speedup: float  # The median over the rounds.
    lower_bound: float  # With a confidence of about 95%.


class Trial(NamedTuple):
    config: TuningConfig
    input_sets: Sequence[Inputs]
    sampling: Sampling
    # Builds of one model differ by a few percent, depending on their weights' addresses.
    rebuilds_baseline: bool = False


class Comparison(NamedTuple):
    """A speedup estimate for each input set."""

    decisions: Mapping[str, Sequence[Decision]]
    workloads: Mapping[str, Sequence[SpeedupEstimate]]
    model: Sequence[SpeedupEstimate]


class Measurer(Protocol):
    concurrency: int  # The number of trials that can run in parallel.

    def get_baseline(self) -> BaselineInfo: ...
    def measure_costs(self, inputs: Inputs) -> Mapping[str, WorkloadCost]: ...
    def compare_trials(self, trials: Sequence[Trial]) -> Iterable[Comparison]: ...


class LocalMeasurer:
    """The measurer for this machine. `options` are those of `compile_with_report`."""

    concurrency = 1

    def __init__(
        self, source: Any, options: Mapping[str, Any], start: Mapping[str, TuningConfig]
    ) -> None:
        self._source, self._options, self._baseline_configs = source, options, start
        self._baseline = self._compile_model(start)

    def get_baseline(self) -> BaselineInfo:
        return BaselineInfo(
            self._baseline.tuning_key, self._baseline.model.inputs, _get_workloads(self._baseline)
        )

    def measure_costs(self, inputs: Inputs) -> dict[str, WorkloadCost]:
        runs = [self._baseline.model.profile(inputs) for _ in range(3)]
        launches = min(runs, key=lambda run: sum(launch.seconds for launch in run))
        index = _index_launches_by_node(launches)
        costs = {}
        for workload in _get_workloads(self._baseline):
            indices = frozenset(i for node in workload.nodes for i in index[node])
            costs[workload.name] = WorkloadCost(
                sum(launches[i].seconds for i in indices),
                sum(launches[i].operations for i in indices),
                indices,
            )
        return costs

    def compare_trials(self, trials: Sequence[Trial]) -> Iterable[Comparison]:
        return map(self._compare_trial, trials)

    def _compile_model(self, tuning: Mapping[str, TuningConfig]) -> Compilation:
        return compile_with_report(self._source, **self._options, tuning=tuning)

    def _compare_trial(self, trial: Trial) -> Comparison:
        if trial.rebuilds_baseline:
            self._baseline = self._compile_model(self._baseline_configs)
        compilation = self._compile_model({self._baseline.tuning_key: trial.config})
        decisions = {workload.name: workload.decisions for workload in _get_workloads(compilation)}
        by_workload, model_speedups = defaultdict(list), []
        for inputs in trial.input_sets:
            before, after = self._run_interleaved_rounds(compilation.model, inputs, trial.sampling)
            model_speedups.append(estimate_speedup(before.call_seconds, after.call_seconds))
            for workload in _get_workloads(self._baseline):
                # A choice may fuse a neighbor into a kernel, whose time then counts in both builds.
                nodes = before.find_fused_nodes(workload.nodes)
                nodes |= after.find_fused_nodes(workload.nodes)
                seconds = before.get_kernel_seconds(nodes), after.get_kernel_seconds(nodes)
                by_workload[workload.name].append(estimate_speedup(*seconds))
        return Comparison(decisions, dict(by_workload), model_speedups)

    def _run_interleaved_rounds(
        self, model: Model, inputs: Inputs, sampling: Sampling
    ) -> list["_RoundTimes"]:
        timers = [_RoundTimes(self._baseline.model, inputs), _RoundTimes(model, inputs)]
        deadline = time.perf_counter() + sampling.timeout
        for _ in range(sampling.repeat):
            round_count, end = 0, time.perf_counter() + sampling.min_seconds
            while round_count < sampling.number or time.perf_counter() < end:
                for timer in timers[:: 1 if round_count % 2 else -1]:
                    timer.run_round()
                round_count += 1
                if time.perf_counter() > deadline:
                    return timers
        return timers


class _RoundTimes:
    """The timings of one model, by round."""

    def __init__(self, model: Model, inputs: Inputs) -> None:
        self._model, self._inputs = model, inputs
        self.call_seconds: list[float] = []
        # By the source nodes of a kernel, and then by round.
        self._kernel_seconds: defaultdict[tuple[str, ...], defaultdict[int, float]] = defaultdict(
            lambda: defaultdict(float)
        )

    def run_round(self) -> None:
        # Warms the caches after the other model's run, which a long call does not need.
        if not self.call_seconds or self.call_seconds[-1] < _LONG_CALL_SECONDS:
            self._model.run(self._inputs)
        start = time.perf_counter()
        self._model.run(self._inputs)
        self.call_seconds.append(time.perf_counter() - start)
        for launch in self._model.profile(self._inputs):
            self._kernel_seconds[launch.source_nodes][len(self.call_seconds) - 1] += launch.seconds

    def find_fused_nodes(self, nodes: Iterable[str]) -> set[str]:
        return {other for kernel in self._find_kernels(nodes) for other in kernel}

    def get_kernel_seconds(self, nodes: Iterable[str]) -> list[float]:
        """Returns, for each round, the seconds in kernels that compute any of `nodes`."""
        kernels = [self._kernel_seconds[kernel] for kernel in self._find_kernels(nodes)]
        return [sum(kernel[i] for kernel in kernels) for i in range(len(self.call_seconds))]

    def _find_kernels(self, nodes: Iterable[str]) -> list[tuple[str, ...]]:
        requested = set(nodes)
        return [kernel for kernel in self._kernel_seconds if not requested.isdisjoint(kernel)]


def _index_launches_by_node(launches: Sequence[KernelTime]) -> Mapping[str, list[int]]:
    index = defaultdict(list)
    for launch_index, launch in enumerate(launches):
        for node in launch.source_nodes:
            index[node].append(launch_index)
    return index


def _get_workloads(compilation: Compilation) -> list[Workload]:
    return [
        Workload(
            name,
            list(nodes),
            [Decision(knob, list(names), selected) for knob, names, selected in rows],
        )
        for name, nodes, rows in compilation.workloads
    ]


def estimate_speedup(before: Sequence[float], after: Sequence[float]) -> SpeedupEstimate:
    ratios = sorted(old / new if old and new else 1 for old, new in zip(before, after, strict=True))
    # The sign test: this many ratios may fall below the true median by chance.
    below = int(len(ratios) / 2 - 0.82 * math.sqrt(len(ratios)))
    return SpeedupEstimate(statistics.median(ratios), ratios[max(below, 0)])
