"""`tensmith check`."""

import re

import onnx
import pytest
from support.models import Graph, parse_model
from tensmith.cli import main

UNITS = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}


@pytest.fixture
def check(tmp_path, capsys):
    def run_check(model, *options):
        onnx.save(model, tmp_path / "model.onnx")
        status = main(["check", str(tmp_path / "model.onnx"), "--threads", "4", *options])
        return status, capsys.readouterr().out

    return run_check


def evaluate_memory_formula(report, part, **sizes):
    formula = re.search(rf"^  {part} +(.*)$", report, re.MULTILINE)[1]
    return eval(re.sub(r"(\d) (\w?i?B)", r"\1 * \2", formula), {**UNITS, **sizes})


def build_mlp(batch):
    g = Graph()
    hidden = g.Relu(g.MatMul(g.input([batch, 256]), g.random([256, 1024])))
    return g.model(g.MatMul(hidden, g.random([1024, 256])))


def test_all_unsupported_nodes_are_listed(check):
    g = Graph()
    x = g.input([3])
    status, report = check(g.model(*(g.Imagined(x) for _ in range(7)), g.Dreamt(g.Relu(x))))
    assert status == 3
    assert "Unsupported nodes: 8" in report
    assert all(f'Imagined "Imagined{i}"' in report for i in range(7))
    assert 'Dreamt "Dreamt8"' in report


# The fast inner product would add a scaled copy of each operand to the memory estimate.
DIRECT_GEMM_TARGET = ("--target", "llvm -mcpu=skylake-avx512")


def test_report_has_no_slow_paths_and_exact_memory(check):
    status, report = check(build_mlp(512), *DIRECT_GEMM_TARGET)
    assert status == 0
    assert "Unsupported nodes: none\nSlow paths: none" in report
    assert evaluate_memory_formula(report, "weights") == 2 * 256 * 1024 * 4
    assert evaluate_memory_formula(report, "outputs") == 512 * 256 * 4
    assert 1 <= evaluate_memory_formula(report, "workspace") / (512 * 1024 * 4) < 1.5


@pytest.mark.parametrize("batch", [64, 4096])
def test_dynamic_memory_formula_is_upper_bound(check, batch):
    _, dynamic = check(build_mlp("n"), *DIRECT_GEMM_TARGET)
    _, fixed = check(build_mlp("n"), "--input-shapes", f"x0:[{batch},256]", *DIRECT_GEMM_TARGET)
    assert "at most" in dynamic and "at most" not in fixed
    tensors = 4 * (2 * 256 * 1024 + batch * (1024 + 256))
    # The two builds tile differently, so their threads' scratch memory differs a little.
    assert (
        tensors
        <= evaluate_memory_formula(dynamic, "total", n=batch)
        < 1.2 * evaluate_memory_formula(fixed, "total")
    )


@pytest.mark.parametrize(
    ("inputs", "body", "reason"),
    [
        ("float[512, 512] x", "y = Atanh(x)", "calls the C library's atanh for each element"),
        ("int64[512, 512] x, int64[512, 512] z", "y = Div(x, z)", "divides integers"),
        ("float[99999] x, int64[99999] i", "y = Gather(x, i)", "reads scattered elements"),
        (
            "float[9] x, int64[999999] i, float[999999] u",
            "y = ScatterElements(x, i, u)",
            "one thread",
        ),
    ],
)
def test_slow_nodes_are_listed_with_reason(check, inputs, body, reason):
    status, report = check(parse_model(f"({inputs}) => (y) {{ {body} }}"))
    assert status == 0
    assert re.search(rf'%  .*{reason}.*\n +\w+ "y"', report), report


def test_slow_nodes_are_sorted_and_filtered_by_cost(check):
    g = Graph()
    _, report = check(g.model(*(g.Atanh(g.input([size])) for size in (8, 30_000, 90_000))))
    actual = re.findall(r'([\d.]+)%.*\n +Atanh "(\w+)"', report)
    assert [name for _, name in actual] == ["Atanh2", "Atanh1"]
    assert float(actual[0][0]) == pytest.approx(3 * float(actual[1][0]), rel=0.1)
