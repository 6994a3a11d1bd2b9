"""Selects the next choices to measure for one workload."""

from collections.abc import Iterator, Sequence

from tensmith.compiler.tuning_records import Choices, Record
from tensmith.tools.tuning.measure import Decision, SpeedupEstimate, Workload, WorkloadCost

# The noise between two builds of the same kernel, which comes from their memory addresses.
MIN_SPEEDUP = 1.015


class Task:
    """Coordinate descent over a workload's knobs, in the compiler's order.

    Speedups are relative to `start`, the baseline choices.
    """

    def __init__(
        self,
        workload: Workload,
        cost: WorkloadCost,
        prior_records: Sequence[Record],
        candidates: int,
    ) -> None:
        self.name, self.cost = workload.name, cost
        confirmed = [record for record in prior_records if record.confirmed]
        self._baseline_speedup = max((record.speedup for record in confirmed), default=1.0)
        self.start = self.best = _get_overrides(workload.decisions)
        self.speedup = self.latest_speedup = 1.0
        self.trials = self.stalled_trials = 0
        self._decisions, self._candidates = workload.decisions, candidates
        self._tried = [self.start, *(record.choices for record in prior_records)]

        # An interrupted run's best record is measured first, which also reveals its knobs.
        unconfirmed: list[Record] = []
        for record in prior_records:
            unconfirmed = [] if record.confirmed else [*unconfirmed, record]
        fastest = max(unconfirmed, key=lambda record: record.speedup, default=None)
        is_faster = fastest and fastest.speedup > self._baseline_speedup * MIN_SPEEDUP
        self._resumed_choices = [fastest.choices] if fastest and is_faster else []

    def list_untried_choices(self) -> list[Choices]:
        """The list may grow, since a new best choice may expose more knobs."""
        return self._resumed_choices or [
            c for c in self._generate_neighbors() if c not in self._tried
        ]

    def propose_choices(self) -> Choices:
        choices = self.list_untried_choices()[0]
        self._resumed_choices = []
        self._tried.append(choices)
        return choices

    def update_best(self, estimate: SpeedupEstimate, decisions: Sequence[Decision]) -> None:
        self.trials += 1
        self.stalled_trials += 1
        self.latest_speedup = estimate.speedup
        if estimate.speedup > self.speedup * MIN_SPEEDUP and estimate.lower_bound > 1:
            self.best, self.speedup = _get_overrides(decisions), estimate.speedup
            self._decisions, self.stalled_trials = decisions, 0

    def create_record(
        self, target: str, choices: Choices, speedup: float, *, confirmed: bool
    ) -> Record:
        seconds = _round_significant(max(self.cost.seconds / speedup, 1e-9))
        overall = _round_significant(speedup * self._baseline_speedup)
        return Record(target, self.name, choices, seconds, overall, confirmed)

    def _generate_neighbors(self) -> Iterator[Choices]:
        """Later knobs revert to the cost model's choice, since they depend on earlier ones."""
        for i, decision in enumerate(self._decisions):
            for candidate in decision.candidates[: self._candidates]:
                if candidate != decision.selected:
                    yield _get_overrides(
                        [*self._decisions[:i], decision._replace(selected=candidate)]
                    )


def _get_overrides(decisions: Sequence[Decision]) -> Choices:
    return {d.knob: d.selected for d in decisions if d.selected != d.candidates[0]}


def _round_significant(number: float) -> float:
    return float(f"{number:.5g}")
