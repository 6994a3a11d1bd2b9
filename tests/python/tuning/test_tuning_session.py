"""The search and its confirmation step, with a mock measurer whose times are known."""

import numpy as np
import pytest
from tensmith.compiler import tuning_records
from tensmith.tools.tuning.measure import (
    BaselineInfo,
    Comparison,
    Decision,
    Sampling,
    SpeedupEstimate,
    Workload,
    WorkloadCost,
    estimate_speedup,
)
from tensmith.tools.tuning.session import Limits, Session

# Seconds by algorithm, then by tile. The first of each is the cost model's choice.
TIMES = {
    "deep": {"direct": {"6": 10, "7": 9.5}, "fast": {"4": 8, "5": 7, "3": 9}},
    "flat": {"direct": {"6": 5, "7": 6}, "fast": {"4": 7, "5": 8}},
}


class MockMeasurer:
    def __init__(self, earlier=(), concurrency=1, shares_kernel=False, distort=lambda *_: 1):
        self.concurrency, self.shares_kernel, self.distort = concurrency, shares_kernel, distort
        self.start = tuning_records.get_configs_by_target(earlier).get("cpu", {})
        self.builds = []

    def list_decisions(self, name, configs):
        choices = configs.get(name, {})
        algorithm = choices.get("algorithm", "direct")
        tiles = list(TIMES[name][algorithm])
        knob = f"tile of {algorithm}"
        return [
            Decision("algorithm", list(TIMES[name]), algorithm),
            Decision(knob, tiles, choices.get(knob, tiles[0])),
        ]

    def get_seconds(self, name, configs):
        algorithm, tile = self.list_decisions(name, configs)
        return TIMES[name][algorithm.selected][tile.selected]

    def get_baseline(self):
        return BaselineInfo(
            "cpu", [], [Workload(n, [n], self.list_decisions(n, self.start)) for n in TIMES]
        )

    def measure_costs(self, inputs):
        return {
            name: WorkloadCost(
                self.get_seconds(name, self.start), 1, frozenset([0 if self.shares_kernel else i])
            )
            for i, name in enumerate(TIMES)
        }

    def compare_trials(self, trials):
        for configs, input_sets, *_ in trials:
            self.builds.append(configs)

            def compute_speedups(part, names, configs=configs, input_sets=input_sets):
                old, new = (
                    sum(self.get_seconds(n, a) for n in names) for a in (self.start, configs)
                )
                ratios = [old / new * self.distort(len(self.builds), part, i) for i in input_sets]
                return [SpeedupEstimate(ratio, ratio) for ratio in ratios]

            yield Comparison(
                {name: self.list_decisions(name, configs) for name in TIMES},
                {name: compute_speedups(name, [name]) for name in TIMES},
                compute_speedups("model", TIMES),
            )


@pytest.fixture
def log_path(tmp_path):
    (tmp_path / "log").touch()
    return tmp_path / "log"


def create_session(log_path, input_sets=("small",), limits=None, **options):
    earlier = tuning_records.read_records(log_path)
    measurer = MockMeasurer(earlier, **options)
    workloads = measurer.get_baseline().workloads
    limits = limits or Limits()
    return measurer, Session(measurer, workloads, input_sets, earlier, log_path, limits, Sampling())


def run_tuning(log_path, **options):
    measurer, session = create_session(log_path, **options)
    session.run_search(lambda: None)
    session.confirm_improvements()
    return measurer


def read_selected_configs(log_path):
    return tuning_records.get_configs_by_target(tuning_records.read_records(log_path)).get(
        "cpu", {}
    )


BEST = {"deep": {"algorithm": "fast", "tile of fast": "5"}, "flat": {}}
UNTUNED = {"deep": {}, "flat": {}}


@pytest.mark.parametrize("concurrency", [1, 3])
def test_search_explores_dependent_knobs(log_path, concurrency):
    measurer = run_tuning(log_path, concurrency=concurrency)
    assert read_selected_configs(log_path) == BEST
    assert measurer.builds[0].keys() == TIMES.keys()
    assert tuning_records.find_best_records(tuning_records.read_records(log_path))["cpu"][
        "deep"
    ].speedup == pytest.approx(10 / 7, 1e-4)


def test_workloads_sharing_kernel_are_measured_separately(log_path):
    measurer = run_tuning(log_path, shares_kernel=True)
    assert all(len(build) == 1 for build in measurer.builds)
    assert read_selected_configs(log_path) == BEST


def test_outlier_trial_is_discarded(log_path):
    run_tuning(log_path, distort=lambda build, part, _: 2 if (build, part) == (1, "flat") else 1)
    assert read_selected_configs(log_path) == BEST


def test_config_is_discarded_if_model_is_slower(log_path):
    run_tuning(log_path, distort=lambda _, part, __: 0.5 if part == "model" else 1)
    assert read_selected_configs(log_path) == UNTUNED


def test_config_is_discarded_if_slower_on_other_sizes(log_path):
    run_tuning(
        log_path,
        input_sets=["small", "large"],
        distort=lambda *indices: 0.5 if "large" in indices else 1,
    )
    assert read_selected_configs(log_path) == UNTUNED


@pytest.mark.parametrize("rounds", [1, 2, 3])
def test_interrupted_run_has_no_effect_and_resumes(log_path, rounds):
    first, session = create_session(log_path)

    def raise_interrupt():
        if len(first.builds) == rounds:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        session.run_search(raise_interrupt)
    assert read_selected_configs(log_path) == {}
    second = run_tuning(log_path)
    assert read_selected_configs(log_path) == BEST
    # The search takes three rounds and a confirmation. Only the best config is measured again.
    assert len(first.builds) + len(second.builds) == 3 + 1 + 1


def test_second_run_continues_after_overestimated_speedup(log_path):
    run_tuning(log_path, limits=Limits(trials=1), distort=lambda *_: 3)
    assert read_selected_configs(log_path)["deep"] == {"algorithm": "fast"}
    run_tuning(log_path)
    assert read_selected_configs(log_path) == BEST
    assert run_tuning(log_path).builds == []


@pytest.mark.parametrize(
    ("limits", "trials"),
    [
        (Limits(trials=0), {"deep": 0, "flat": 0}),
        (Limits(trials=3), {"deep": 2, "flat": 1}),
        (Limits(early_stopping=1), {"deep": 3, "flat": 1}),
        (Limits(candidates=2), {"deep": 2, "flat": 2}),
        (Limits(deadline=0), {"deep": 0, "flat": 0}),
    ],
)
def test_limits(log_path, limits, trials):
    run_tuning(log_path, limits=limits)
    tried = [
        record.workload for record in tuning_records.read_records(log_path) if not record.confirmed
    ]
    assert {name: tried.count(name) for name in TIMES} == trials


def test_speedup_estimate_tolerates_drift_and_noise():
    rng = np.random.default_rng(0)

    def estimate_noisy_speedup(speedup):
        drift = np.repeat(rng.uniform(1, 1.3, 6), 5)
        before, after = (drift * rng.lognormal(0, 0.02, 30) for _ in range(2))
        return estimate_speedup(before, after / speedup)

    assert all(estimate_noisy_speedup(1.05).lower_bound > 1 for _ in range(100))
    assert sum(estimate_noisy_speedup(1).lower_bound > 1 for _ in range(400)) < 40
