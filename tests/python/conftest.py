import platform
from typing import NamedTuple

import onnx
import pytest
from support.emulation import GuardedHost, create_emulated_host
from support.models import Graph
from tensmith.cli import main
from tensmith.compiler import compile_with_report

from support import selection

_BUILDS = {
    "native": {"target": "native"},
    "avx2": {"target": "llvm -mcpu=haswell"},
    "baseline": {"target": "llvm -mcpu=generic"},
    "unoptimized": {"target": "native", "opt_level": 0},
}


@pytest.fixture(scope="session")
def emulator(tmp_path_factory):
    return create_emulated_host(tmp_path_factory.mktemp("aarch64"))


@pytest.fixture(scope="session")
def guarded_host(tmp_path_factory):
    return GuardedHost(tmp_path_factory.mktemp("guarded"))


def pytest_configure(config):
    config.addinivalue_line("markers", "neon: `compiler` also builds for AArch64, run under QEMU")
    config.addinivalue_line("markers", "quick: a broad subset; run with `./dev test quick`")


@pytest.hookimpl(tryfirst=True)  # Before -m deselects by marker.
def pytest_collection_modifyitems(config, items):
    selection.mark_quick_tests(items)
    if config.getoption("timeout", None) is None:
        selection.add_timeouts(items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return selection.fail_unexpected_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return selection.fail_unexpected_skip((yield))


def pytest_terminal_summary(terminalreporter):
    counts = [
        count
        for report in terminalreporter.getreports("passed")
        for name, count in report.user_properties
        if name == "skipped_comparisons"
    ]
    if counts:
        terminalreporter.line(f"{len(counts)} random graphs: {sum(counts)} comparisons skipped")


def pytest_generate_tests(metafunc):
    if "compiler" in metafunc.fixturenames:
        emulated = ["neon"] if metafunc.definition.get_closest_marker("neon") else []
        metafunc.parametrize("compiler", [*_BUILDS, *emulated], indirect=True)


@pytest.fixture
def compiler(request):
    """Compiles a model for each instruction set, and once without optimization."""
    if request.param == "neon":
        return request.getfixturevalue("emulator").compile
    if request.param == "avx2" and platform.machine() != "x86_64":
        pytest.skip("needs an x86-64 CPU")
    return lambda model: compile_with_report(model, **_BUILDS[request.param]).model


@pytest.fixture(scope="session")
def classifier():
    """(x: float32[batch, 8], bias: float32[batch, 1]) -> (scores[batch, 5], logits[batch, 5])"""
    g = Graph()
    matmul = g.MatMul(g.input(["batch", 8], name="x"), g.random([8, 5]))
    logits = g.Add(matmul, g.input(["batch", 1], name="bias"), name="logits")
    return g.model(g.Softmax(logits, name="scores"), logits)


@pytest.fixture
def directory(tmp_path, monkeypatch, classifier):
    """A new working directory that holds the classifier as model.onnx."""
    monkeypatch.chdir(tmp_path)
    onnx.save(classifier, "model.onnx")
    return tmp_path


class CommandResult(NamedTuple):
    status: int
    stdout: str
    stderr: str


@pytest.fixture
def tvmc(directory, capfd):
    """Runs the command line in this process, in `directory`."""

    def run_tvmc(*args):
        try:
            status = main([str(word) for word in args])
        except SystemExit as stop:
            status = stop.code
        return CommandResult(status, *capfd.readouterr())

    return run_tvmc
