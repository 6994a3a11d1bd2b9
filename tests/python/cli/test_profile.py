"""`tvmc run --profile`, its trace and its HTML report."""

import itertools
import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import onnx
import pytest
import tensmith
from support.models import Graph, make_random_inputs
from tensmith.runtime import libraries
from tensmith.tools import profiling

ADVERSARIAL_NAME = '</title></svg><script>a, "b" & \x1b[2J</script>'


@pytest.fixture
def package(tvmc):
    g = Graph()
    y = g.MatMul(
        g.input([ADVERSARIAL_NAME, 40], name="x"), g.random([40, 64]), name=ADVERSARIAL_NAME
    )
    onnx.save(g.model(g.Softmax(g.Relu(y, name="gate"), name="scores")), "model.onnx")
    np.savez("in.npz", x=g.random([30, 40]))
    assert tvmc("compile", "model.onnx", "-o", "<b>.so").status == 0
    return ["run", "<b>.so", "-i", "in.npz"]


def profile_single_launch(model, **sizes):
    [launch] = tensmith.compile(model).profile(make_random_inputs(model, **sizes))
    return launch


def test_matmul_operation_count_uses_dynamic_rows():
    g = Graph()
    launch = profile_single_launch(g.model(g.MatMul(g.input(["n", 40]), g.random([40, 16]))), n=7)
    assert launch.operations == 2 * 7 * 40 * 16
    assert (launch.weight_bytes, launch.data_bytes) == (4 * 40 * 16, 4 * 7 * (40 + 16))


def test_accessed_bytes_are_counted_once():
    g = Graph()
    x = g.input([100, 50])
    assert profile_single_launch(g.model(g.Softmax(x))).data_bytes == 2 * 4 * 100 * 50
    assert (
        profile_single_launch(g.model(g.Exp(g.Slice(x, [0], [10])))).data_bytes == 2 * 4 * 10 * 50
    )

    g = Graph()
    rows = g.Gather(g.random([1000, 32]), g.input([5], np.int64))
    launch = profile_single_launch(g.model(rows))
    assert (launch.weight_bytes, launch.data_bytes) == (4 * 5 * 32, 4 * 5 * 32 + 8 * 5)


def test_roofline_bound_uses_limiting_resource(monkeypatch):
    class MockRuntime:
        def peak_operations_per_second(self, threads):
            return 100e9

        def peak_bytes_per_second(self, threads, size):
            return 10e9

    g = Graph()
    model = g.model(
        g.MatMul(g.input([64, 64]), g.random([64, 64]), name="square"),
        g.MatMul(g.input([1, 64]), g.random([64, 64]), name="thin"),
        g.Neg(g.input([1000]), name="map"),
    )
    compiled = tensmith.compile(model)
    monkeypatch.setattr(libraries, "load_runtime", MockRuntime)
    kernels = profiling.profile_model(compiled, make_random_inputs(model)).kernels
    lower_bounds = {kernel.nodes[0]: (kernel.bound, kernel.floor_us) for kernel in kernels}
    assert lower_bounds == {
        'MatMul "square"': ("compute", pytest.approx(2 * 64**3 / 100e3)),
        'MatMul "thin"': ("weights", pytest.approx(4 * 64**2 / 10e3)),
        'Neg "map"': ("data", pytest.approx(8 * 1000 / 10e3)),
    }


def test_measured_peaks_are_plausible():
    runtime = libraries.load_runtime()
    assert 1e8 < runtime.peak_operations_per_second(1) < 2e12
    assert 1e7 < runtime.peak_bytes_per_second(1, 1 << 14) < 4e12
    with pytest.raises(ValueError, match="threads"):
        runtime.peak_bytes_per_second(-1, 1)


def test_measured_compute_peak_is_near_gemm_throughput():
    g = Graph()
    model = g.model(g.MatMul(g.input([192, 128]), g.random([128, 192])))
    compiled, inputs = tensmith.compile(model, threads=1), make_random_inputs(model)
    # The best of many short samples is insensitive to other processes.
    seconds = min(sum(launch.seconds for launch in compiled.profile(inputs)) for _ in range(200))
    peak = max(libraries.load_runtime().peak_operations_per_second(1) for _ in range(5))
    assert 0.2 < 2 * 192 * 128 * 192 / seconds / peak < 3


def test_table_and_json_list_source_nodes(tvmc, package):
    stdout = tvmc(*package, "--profile").stdout
    assert "Roofline" in stdout and 'Relu "gate"' in stdout and "\x1b" not in stdout
    kernels = json.loads(tvmc(*package, "--profile", "--json").stdout)["profile"]["kernels"]
    operators = sorted(node.split()[0] for kernel in kernels for node in kernel["nodes"])
    assert operators == ["MatMul", "Relu", "Softmax"]
    assert all(kernel["roofline_share"] > 0 for kernel in kernels)


def test_trace_lists_launches_in_order(tvmc, package):
    assert tvmc(*package, "--trace", "trace.json") == (0, "", "")
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert [event["args"]["nodes"][-1] for event in events] == ['Relu "gate"', 'Softmax "scores"']
    assert all(event["ph"] == "X" and event["dur"] > 0 for event in events)
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(events))


def test_html_report_is_self_contained_and_escaped(tvmc, package):
    assert tvmc(*package, "--html", "page.html") == (0, "", "")
    tags, attributes, texts = [], set(), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, pairs: (tags.append(tag), attributes.update(dict(pairs)))
    parser.handle_data = texts.append
    parser.feed(Path("page.html").read_text())
    assert "script" not in tags and attributes.isdisjoint({"src", "href"})
    assert tags.count("svg") == 1 and tags.count("rect") == 4
    assert "Profile of <b>.so" in texts and any("</svg><script>a," in text for text in texts)


def test_report_does_not_overwrite_model(tvmc, package):
    status, _, stderr = tvmc(*package, "--html", "./<b>.so")
    assert status == 4 and "would replace" in stderr and tvmc(*package).status == 0


def test_profile_of_model_without_kernels(tvmc):
    g = Graph()
    onnx.save(g.model(g.Relu(g.input([0, 3]))), "empty.onnx")
    assert tvmc("compile", "empty.onnx", "-o", "m.so").status == 0
    status, stdout, _ = tvmc("run", "m.so", "--profile", "--html", "page.html", "--trace", "t.json")
    assert status == 0 and "Total" in stdout
