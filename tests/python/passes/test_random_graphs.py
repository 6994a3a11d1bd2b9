from pathlib import Path

import onnx
import pytest
import tensmith
from support.differential import (
    check_against_evaluators,
    check_random_model,
    compile_unoptimized,
    shrink_model,
)
from support.models import parse_model

SHRUNK = sorted(Path(__file__).with_name("shrunk_graphs").glob("*.onnxtxt"))


@pytest.mark.neon
@pytest.mark.parametrize("seed", range(20))
def test_random_graphs_on_every_target(compiler, seed, record_property):
    record_property("skipped_comparisons", check_random_model(seed, compiler))


@pytest.mark.parametrize("seed", range(20, 100))
def test_random_graphs_with_guard_pages(guarded_host, seed, record_property):
    record_property(
        "skipped_comparisons", check_random_model(seed, guarded_host.compile, compile_unoptimized)
    )


@pytest.mark.parametrize("path", SHRUNK, ids=lambda path: path.stem)
def test_regression_graphs(path, record_property):
    model = onnx.parser.parse_model(path.read_text())
    skipped_count = check_against_evaluators(model, [tensmith.compile, compile_unoptimized])
    record_property("skipped_comparisons", skipped_count)


def test_shrinker_finds_minimal_failing_graph():
    def assert_no_erf(model):
        assert "Erf" not in [node.op_type for node in model.graph.node]

    body = "a = Relu(x) b = Add(a, x) c = Erf(b) d = Neg(c) y = Mul(d, a)"
    small = shrink_model(
        parse_model(f"(float[n, 3] x) => (float[n, 3] y) {{ {body} }}"), assert_no_erf
    )
    assert [node.op_type for node in small.graph.node] == ["Erf"]
