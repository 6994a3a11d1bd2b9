"""One tuning run: rounds of trials, and then a confirmation of the improvements."""

import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensmith.compiler import tuning_records
from tensmith.compiler.tuning_records import Choices, Record
from tensmith.tools.tuning.measure import (
    Comparison,
    Inputs,
    Measurer,
    Sampling,
    SpeedupEstimate,
    Trial,
    Workload,
)
from tensmith.tools.tuning.search import MIN_SPEEDUP, Task

_MAX_CONFIRMATIONS = 3
_CONFIRMATION_REPEATS = 3  # A confirmation takes this multiple of a trial's samples.


class Limits(NamedTuple):
    trials: int = 1000  # In total. A trial is one candidate of one workload.
    candidates: int = 4  # Per knob, including the cost model's choice.
    early_stopping: int = 0  # Trials without a speedup that end a task; 0 disables.
    deadline: float = math.inf  # On the clock of time.monotonic.


class Outcome(NamedTuple):
    speedup: float  # Of the full model, over the baseline.
    improved: Sequence[Task]


class Session:
    """Tunes for the first of `input_sets`, and keeps nothing that is slower on the others."""

    def __init__(
        self,
        measurer: Measurer,
        workloads: Sequence[Workload],
        input_sets: Sequence[Inputs],
        prior_records: Sequence[Record],
        output: tuning_records.Path,
        limits: Limits,
        sampling: Sampling,
    ) -> None:
        self._measurer, self._input_sets, self._output = measurer, input_sets, output
        self._limits, self._sampling = limits, sampling
        self._target = measurer.get_baseline().tuning_key
        self._baseline_config = tuning_records.get_configs_by_target(prior_records).get(
            self._target, {}
        )
        self._round_seconds = 0.0
        costs = measurer.measure_costs(input_sets[0])
        matching = [record for record in prior_records if record.target == self._target]
        self.tasks = [
            Task(w, costs[w.name], [r for r in matching if r.workload == w.name], limits.candidates)
            for w in workloads
        ]

    def is_active(self, task: Task) -> bool:
        has_stalled = 0 < self._limits.early_stopping <= task.stalled_trials
        # A workload in a branch that these inputs do not take cannot be measured.
        return task.cost.seconds > 0 and not has_stalled and bool(task.list_untried_choices())

    def run_search(self, after_round: Callable[[], None]) -> None:
        remaining_trials = self._limits.trials
        while self._has_time_for_rounds(rounds=1 + _CONFIRMATION_REPEATS):
            start_time = time.monotonic()
            builds: list[dict[Task, Choices]] = []
            while len(builds) < self._measurer.concurrency and (
                build := self._propose_build(remaining_trials)
            ):
                builds.append(build)
                remaining_trials -= len(build)
            if not builds:
                return
            trials = [self._create_trial(b, self._input_sets[:1], self._sampling) for b in builds]
            for build, result in zip(builds, self._measurer.compare_trials(trials), strict=True):
                self._record_results(build, result)
            self._round_seconds = time.monotonic() - start_time
            after_round()

    def confirm_improvements(self) -> Outcome:
        """Remeasures each best choice, since the best of many noisy trials is biased."""
        sampling = self._sampling._replace(repeat=self._sampling.repeat * _CONFIRMATION_REPEATS)
        improved = [task for task in self.tasks if task.best != task.start]
        for retries in reversed(range(_MAX_CONFIRMATIONS)):
            if not improved:
                break
            trial = self._create_trial(
                {task: task.best for task in improved}, self._input_sets, sampling
            )
            [result] = self._measurer.compare_trials([trial._replace(rebuilds_baseline=True)])
            for task in improved:
                task.speedup = result.workloads[task.name][0].speedup
            is_last = not retries or not self._has_time_for_rounds(rounds=_CONFIRMATION_REPEATS)
            confirmed = [task for task in improved if _is_confirmed(result, task)]
            model_estimate, *others = result.model
            is_faster = model_estimate.speedup > 1 and model_estimate.lower_bound * MIN_SPEEDUP > 1
            is_faster = is_faster and _has_no_regression(others)
            if is_faster and (confirmed == improved or (confirmed and is_last)):
                return self._commit_results(improved, model_estimate.speedup)
            if is_last:
                break
            # If every kernel is faster and the model is not, some moved work to their neighbors.
            confirmed.sort(key=lambda task: task.cost.seconds * (1 / task.speedup - 1))
            improved = (
                confirmed if len(confirmed) < len(improved) else confirmed[: len(improved) // 2]
            )
        return self._commit_results([], 1.0)

    def _has_time_for_rounds(self, rounds: int) -> bool:
        return time.monotonic() + rounds * self._round_seconds < self._limits.deadline

    def _propose_build(self, max_task_count: int) -> dict[Task, Choices]:
        """Proposes one candidate per task, skipping tasks that share a kernel with another."""
        build: dict[Task, Choices] = {}
        used_launches: set[int] = set()
        for task in sorted(self.tasks, key=lambda task: (task.trials, -task.cost.seconds)):
            if (
                len(build) < max_task_count
                and self.is_active(task)
                and used_launches.isdisjoint(task.cost.launches)
            ):
                build[task] = task.propose_choices()
                used_launches |= task.cost.launches
        return build

    def _create_trial(
        self, build: dict[Task, Choices], input_sets: Sequence[Inputs], sampling: Sampling
    ) -> Trial:
        config = {task.name: choices for task, choices in build.items()}
        return Trial({**self._baseline_config, **config}, input_sets, sampling)

    def _record_results(self, build: dict[Task, Choices], comparison: Comparison) -> None:
        measured = []
        for task, choices in build.items():
            [estimate] = comparison.workloads[task.name]
            task.update_best(estimate, comparison.decisions.get(task.name, []))
            measured.append(
                task.create_record(self._target, choices, estimate.speedup, confirmed=False)
            )
        tuning_records.append_records(self._output, measured)

    def _commit_results(self, improved: Sequence[Task], speedup: float) -> Outcome:
        for task in self.tasks:
            if task in improved:
                # It was confirmed in a faster model, so it must outrank the record it replaces.
                task.speedup = max(task.speedup, 1.001)
            else:
                task.best, task.speedup = task.start, 1.0
        tuning_records.append_records(
            self._output,
            (t.create_record(self._target, t.best, t.speedup, confirmed=True) for t in self.tasks),
        )
        return Outcome(speedup, improved)


def _is_confirmed(result: Comparison, task: Task) -> bool:
    first, *others = result.workloads[task.name]
    return first.speedup > MIN_SPEEDUP and first.lower_bound > 1 and _has_no_regression(others)


def _has_no_regression(estimates: Sequence[SpeedupEstimate]) -> bool:
    return all(estimate.speedup * MIN_SPEEDUP >= 1 for estimate in estimates)
