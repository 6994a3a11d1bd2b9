"""A seeded subset of PyTorch's OpInfo samples. opinfo_suite.py runs all operators."""

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")

from support.opinfo_suite import Configuration, check_operator, select_operators  # noqa: E402

from support import opinfo_suite  # noqa: E402

OPERATOR_COUNTS = {
    Configuration("float32", sample_count=2, seed=1): 24,
    Configuration("int64", sample_count=2, seed=2): 8,
    Configuration("float16", sample_count=2, seed=3): 8,
    Configuration("float32", dynamic=True, sample_count=1, seed=4): 6,
}


@pytest.mark.parametrize(
    ("name", "configuration"),
    [
        pytest.param(name, c, id=f"{name}-{c.dtype}{'-dynamic' * c.dynamic}")
        for c, count in OPERATOR_COUNTS.items()
        for name in select_operators(c, count)
    ],
)
def test_operator_matches_eager_mode(name, configuration):
    record = check_operator(name, configuration)
    assert record["status"] not in opinfo_suite.FAILURES, record["message"]


@pytest.mark.parametrize(
    ("name", "status"), [("t", "native"), ("linalg.det", "fallback"), ("nonzero", "graph_break")]
)
def test_status_reports_execution_path(name, status):
    assert check_operator(name, Configuration(sample_count=1))["status"] == status


def test_topk_integer_ties_match_eager():
    assert check_operator("topk", Configuration("int64", sample_count=5))["status"] == "fallback"


def test_incorrect_result_is_detected(monkeypatch):
    from tensmith.pytorch import decompositions

    monkeypatch.setattr(
        decompositions, "get_dynamo_decompositions", lambda: {torch.ops.aten.sin.default: torch.cos}
    )
    assert check_operator("sin", Configuration(sample_count=1))["status"] == "wrong"
