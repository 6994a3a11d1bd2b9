"""Whichever candidates a record selects, the compiled model is correct."""

from pathlib import Path

import numpy as np
import pytest
from support.models import Graph, make_random_inputs
from support.reference import assert_outputs, create_float64_reference
from tensmith.compiler import compile_with_report

TARGETS = ["native", "llvm -mcpu=generic"]
if "avx512f" in Path("/proc/cpuinfo").read_text():
    TARGETS[0] = "llvm -mcpu=znver5"  # It also offers the fast inner product.


def build_contraction_model(seed, rows, height):
    g = Graph(seed)
    image, matrix = g.input([1, 19, height, 13]), g.input([rows, 300])
    y = g.Relu(g.Conv(image, g.random([35, 19, 3, 3]), g.random([35]), pads=[1, 1, 1, 1]))
    y = g.Conv(y, g.random([70, 35, 3, 3]), strides=[2, 2], pads=[1, 1, 1, 1])
    hidden = g.Tanh(g.MatMul(matrix, g.random([300, 100]) / 20))
    return g.model(y, g.MatMul(hidden, g.Transpose(hidden)), g.MatMul(hidden, g.random([100, 17])))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("seed", range(2))
def test_random_configs_match_reference(seed, target):
    rng = np.random.default_rng(seed)
    model = build_contraction_model(seed, *(("n", "h") if seed % 2 else (67, 10)))
    inputs = make_random_inputs(model, n=rng.integers(1, 200), h=rng.integers(1, 30))
    expected = create_float64_reference(model)(inputs)
    built = compile_with_report(model, target, threads=3)
    configs = {}
    # A selection enables more knobs: Winograd has a panel width, and a panel has a tile size.
    for _ in range(4):
        for name, _, decisions in built.workloads:
            config = configs.setdefault(name, {})
            knob, candidates, _ = next((d for d in decisions if d[0] not in config), decisions[-1])
            config[knob] = str(rng.choice(candidates))
        built = compile_with_report(model, target, threads=3, tuning={built.tuning_key: configs})
        for name, _, decisions in built.workloads:
            assert all(
                configs[name].get(knob, selected) == selected for knob, _, selected in decisions
            )
        assert_outputs(built.model, inputs, expected)


def test_invalid_candidates_are_ignored():
    model = build_contraction_model(0, 67, 10)
    baseline = compile_with_report(model, listings=["loops"])
    invalid_candidates = ["0", "-1", "999999999999999999999", "", "winograd 7", "48.0", "{}"]
    configs = {
        name: {
            d[0]: invalid_candidates[(i + j) % len(invalid_candidates)]
            for j, d in enumerate(decisions)
        }
        for i, (name, _, decisions) in enumerate(baseline.workloads)
    }
    tuned = compile_with_report(model, listings=["loops"], tuning={baseline.tuning_key: configs})
    assert tuned.listings == baseline.listings
