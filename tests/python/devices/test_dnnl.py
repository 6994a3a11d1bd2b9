"""The oneDNN backend, and offloading to backends on a CPU."""

import collections
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import suite
import tensmith
from support.commands import run_command
from support.models import Graph, build_small_cnn, build_small_transformer, make_random_inputs
from support.reference import (
    assert_outputs,
    check_model,
    check_sizes,
    create_float64_reference,
    create_ort_reference,
)
from tensmith import version
from tensmith.compiler import compile_with_report

pytestmark = pytest.mark.skipif("dnnl" not in version.backends, reason="needs libdnnl-dev")


def compile_with_dnnl(model):
    return tensmith.compile(model, "dnnl, native")


def count_offloaded_launches(model, inputs):
    return sum(launch.kernel.startswith("dnnl") for launch in model.profile(inputs))


def test_networks_with_dynamic_sizes():
    for model, offload_count in (build_small_cnn(), 5), (build_small_transformer(), 8):
        compiled = check_sizes(model, [{"n": 1}, {"n": 3}, {"n": 1}], compiler=compile_with_dnnl)
        assert count_offloaded_launches(compiled, make_random_inputs(model, n=1)) == offload_count


def test_offloaded_launch_lists_each_claimed_node():
    g = Graph()
    model = g.model(g.Relu(g.MatMul(g.input([8, 16]), g.random([16, 32]), name="a, b"), name="c"))
    [launch] = compile_with_dnnl(model).profile(make_random_inputs(model))
    assert launch.source_nodes == ('MatMul "a, b"', 'Relu "c"')


def test_matmul_and_convolution_variants():
    g = Graph()
    image, line = g.input(["n", 6, 9, 11]), g.input([2, 4, 17])
    shared = g.Conv(image, g.random([6, 6, 1, 1]))
    model = g.model(
        g.Conv(image, g.random([8, 3, 3, 2]), pads=[1, 2, 0, 1], strides=[2, 1], group=2),
        g.Relu(g.Conv(line, g.input([5, 4, 3]), g.input([5]), dilations=[3])),
        g.Conv(g.input([1, 2, 4, 5, 6]), g.random([3, 2, 2, 2, 2]), g.random([3])),
        g.Add(shared, shared),
        g.Add(g.Conv(image, g.random([6, 1, 3, 3]), pads=[1] * 4, group=6), shared),
        g.Max(g.Add(g.MatMul(line, g.input([2, 17, 4])), g.random([4, 1])), 0.5),
        g.MatMul(g.input([3, "n"]), g.input(["n", 5])),
        g.MatMul(g.input([3, 4], np.int32), g.random([4, 5], np.int32)),
    )
    input_sets = [make_random_inputs(model, seed, n=n) for seed, n in enumerate([2, 2, 0])]
    compiled = check_model(model, *input_sets, compiler=compile_with_dnnl)
    assert count_offloaded_launches(compiled, input_sets[0]) == 7


def test_fused_relu_propagates_nan_and_infinity():
    g = Graph()
    model = g.model(g.Relu(g.Conv(g.input([1, 1, 2, 2]), np.ones((16, 1, 1, 1), np.float32))))
    special = np.array([np.nan, -np.inf, np.inf, -1], np.float32).reshape(1, 1, 2, 2)
    check_model(model, {"x0": special}, compiler=compile_with_dnnl)


def test_threads_share_portable_model(tmp_path):
    model = build_small_cnn()
    tensmith.compile(model, "dnnl, llvm").save(tmp_path / "model.so")
    loaded = tensmith.load(tmp_path / "model.so", threads=2)
    cases = [
        (x, create_float64_reference(model)(x))
        for x in (make_random_inputs(model, n=n) for n in (1, 2))
    ]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: assert_outputs(loaded, *cases[i % 2]), range(24)))


def test_forked_child_computes_same_result(tmp_path):
    tensmith.compile(build_small_cnn(), "dnnl, native").save(tmp_path / "model.so")
    script = f"""if True:
        import os, signal, numpy, tensmith
        model = tensmith.load({str(tmp_path / "model.so")!r}, threads=2)
        x = numpy.ones((8, 3, 20, 20), numpy.float32)
        before = model(x)
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(not numpy.allclose(model(x), before))
        print(os.wait()[1])
    """
    assert run_command(sys.executable, "-c", script) == "0\n"


def test_tvmc_reports_backend_per_operator(tvmc, directory):
    command = ["compile", "model.onnx", "--target", "dnnl, native", "--dump-offloads"]
    rows = json.loads(tvmc(*command, "-", "--json").stdout)["offloads"]
    assert [(row["operator"].split()[0], row["backend"]) for row in rows] == [
        ("MatMul", "dnnl"),
        ("Add", "tensmith"),
        ("Softmax", "tensmith"),
    ]
    assert tvmc(*command, "offloads.txt") == (0, "", "")
    text = (directory / "offloads.txt").read_text()
    assert text.startswith("3 operators:\n  tensmith  2\n  dnnl      1\n\ndnnl      MatMul")
    assert tvmc(*command, "-").stdout == text


@pytest.mark.models
def test_resnet50():
    import onnx

    path, inputs = suite.get_onnx_file("resnet50"), suite.create_example_inputs("resnet50")
    report = compile_with_report(path, "dnnl, llvm -mcpu=native")
    assert_outputs(report.model, inputs, create_ort_reference(onnx.load(path))(inputs))
    kinds = collections.Counter(name.split()[0] for name, by in report.placements if by == "dnnl")
    assert (kinds["Conv"], kinds["Gemm"]) == (53, 1)
