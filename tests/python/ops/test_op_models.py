"""Custom ops in compiled models: ONNX nodes, and saved models in other processes."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
import tensmith
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from support.commands import TVMC, run_command
from support.models import Graph, parse_model
from support.op_libraries import build_c_library, build_op_model
from tensmith import ops
from tensmith.compiler import compile_with_report

X = np.arange(10, dtype=np.float32)
pytestmark = pytest.mark.usefixtures("samples")


def add_sample_op(g, operator, *operands, **attributes):
    return g.node(operator, *operands, domain="samples", **attributes)


def test_symbolic_sizes_propagate_through_op():
    g = Graph()
    rows = add_sample_op(g, "windows", g.Neg(g.input(["n"])), size=4, stride=2)
    weights = g.random([4, 3])
    model = tensmith.compile(build_op_model(g, g.Reshape(g.MatMul(rows, weights), [-1])))
    assert "n" in model.outputs[0].shape[0]
    for n in (4, 5, 10):
        expected = sliding_window_view(-X[:n], 4)[::2] @ weights
        assert_allclose(model(X[:n]), expected.ravel(), atol=1e-5)
    with pytest.raises(ValueError, match=r"the window is too long \(4 is greater than n\).*n = 3"):
        model(X[:3])


@pytest.mark.parametrize("opt_level", [0, 3])
@pytest.mark.parametrize("length, indices", [("n", 3), (10, 0), (10, 10)])
@pytest.mark.parametrize("used", [(0, 1, 2), (1,), (2, 2, 0)])
def test_unused_and_empty_outputs(used, length, indices, opt_level):
    g = Graph()
    results = add_sample_op(g, "cut", g.input([length]), at=indices, outputs=3)
    joined = g.Concat(
        *[g.Reshape(results[i], [-1]) if i == 2 else results[i] for i in used], axis=0
    )
    outputs = [g.Identity(results[i]) for i in used]
    model = compile_with_report(
        build_op_model(g, *outputs, g.Neg(joined)), opt_level=opt_level
    ).model
    expected = [(X[:indices], X[indices:], X.sum())[i] for i in used]
    for actual, expected_output in zip(model(X), [*expected, -np.hstack(expected)], strict=True):
        assert_array_equal(actual, expected_output, strict=True)


def test_outputs_are_written_in_place():
    g = Graph()
    model = tensmith.compile(
        build_op_model(g, *add_sample_op(g, "cut", g.input([10]), at=3, outputs=3))
    )
    assert [time.kernel for time in model.profile({"x0": X})] == ["samples_cut_0"]


def test_omitted_list_constant_transposed_and_repeated_inputs():
    g = Graph()
    x, constant = g.input(["n", "m"]), g.random([1, 2])
    parts = [g.Transpose(x), constant, np.zeros((0, 2), np.float32), g.Transpose(g.Relu(x))]
    joined, heights = add_sample_op(g, "join", None, *parts, outputs=2)
    model = tensmith.compile(
        build_op_model(g, g.Transpose(add_sample_op(g, "join", joined, joined)), heights)
    )
    matrix = X.reshape(2, 5) - 4
    once = np.concatenate([matrix.T, constant, np.maximum(matrix, 0).T])
    twice, counted = model(matrix)
    assert_array_equal(twice, np.concatenate([once, once]).T)
    assert counted.tolist() == [5, 1, 0, 5]
    with pytest.raises(ValueError, match="one type and width"):
        model(matrix.T)


def test_attributes_round_trip_through_save(tmp_path):
    g = Graph()
    attributes = {
        "flag": 0,
        "rate": 2,
        "mode": "\\' é\n",
        "floats": [0.25, -np.inf],
        "lambda": -(2**63),
    }
    text = add_sample_op(g, "echo", g.input([10]), words=["", "' '"], **attributes)
    tensmith.compile(build_op_model(g, text)).save(tmp_path / "model.so")
    serialized = tensmith.load(tmp_path / "model.so")(X).tobytes().decode()
    assert serialized == f"0|-3|2|\\' é\n|7|0.25|-inf||' '|{-(2**63)}"


def test_op_in_loop_with_varying_sizes():
    model = parse_model("""(float[n] x, int64 trips) => (rest, totals) {
        rest, totals = Loop <body = step (int64 i, bool on, float[m] left) => (on, back, total) {
            front, back, total = samples.cut <at = 3> (left)
        }> (trips, , x)
    }""")
    rest, totals = tensmith.compile(model)(X, 3)
    assert (rest.tolist(), totals.tolist()) == ([9], [45, 42, 30])


def test_op_uses_model_threads_and_propagates_errors():
    g = Graph()
    x = g.input([10])
    selected = g.node("Take", x, g.input(["n"], np.int64), domain="com.example")
    model = tensmith.compile(
        build_op_model(g, selected, add_sample_op(g, "count_threads", x)), threads=3
    )
    with pytest.raises(IndexError, match=r"com\.example::Take: an index is out of range"):
        model(X, [0] * 50 + [10])
    selected, threads = model(X, [3, 1])
    assert (selected.tolist(), threads) == ([3, 1], 3)


@pytest.mark.parametrize(
    "operands, attributes, error, message",
    [
        (1, {}, ValueError, 'samples.windows "y": the attribute size is missing'),
        (1, {"size": 2, "step": 1}, ValueError, "no attribute step, only size, stride"),
        (1, {"size": "2"}, ValueError, "size must be int, got str"),
        (1, {"size": onnx.numpy_helper.from_array(X)}, NotImplementedError, "must be a number"),
        (1, {"size": 11}, ValueError, r"too long \(11 > 10\)"),
        (2, {"size": 2}, ValueError, "at most 1 input"),
        (1, {"size": 2, "outputs": 2}, ValueError, r"has 1 output\(s\), but the node has 2"),
    ],
)
def test_invalid_node_is_rejected(operands, attributes, error, message):
    g = Graph()
    add_sample_op(g, "windows", *[g.input([10])] * operands, name="y", **attributes)
    with pytest.raises(error, match=message):
        tensmith.compile(build_op_model(g, g.nodes[0].output[0]))


def build_twice_model(domain="plain"):
    g = Graph()
    return build_op_model(g, g.Neg(g.node("twice", g.input(["n"], name="x"), domain=domain)))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A directory with in.npz and model.so, compiled by tvmc for right/libtwice.so."""
    directory = tmp_path_factory.mktemp("saved")
    onnx.save(build_twice_model(), directory / "model.onnx")
    np.savez(directory / "in.npz", x=X)
    library = build_c_library(directory / "right/libtwice.so")
    run_command(
        *TVMC, "compile", "model.onnx", "--custom-ops", library, "-o", "model.so", cwd=directory
    )
    return directory


def run_saved(directory, *flags, **variables):
    command = [*TVMC, "run", "model.so", "-i", "in.npz", "-o", "out.npz", *flags]
    (directory / "out.npz").unlink(missing_ok=True)
    result = subprocess.run(
        command, cwd=directory, env=os.environ | variables, capture_output=True, text=True
    )
    if result.returncode == 0:
        assert_array_equal(np.load(directory / "out.npz")["output_0"], -2 * X)
    return result.stderr if result.returncode else ""


def test_saved_model_finds_library_by_flag_or_search_path(saved):
    assert run_saved(saved, "--custom-ops", "right/libtwice.so") == ""
    assert run_saved(saved, TENSMITH_OP_PATH=f"/nowhere:{saved}/right") == ""


def test_missing_library_is_reported(saved):
    assert (
        "model.so: the op plain::twice, from libtwice.so, was not found in any library"
        in run_saved(saved)
    )


@pytest.mark.parametrize(
    "macros, reason",
    [
        ({"version": 2}, "compiled for (Tensor x) -> (y), version 1, but"),
        ({"input": "z"}, "has (Tensor z) -> (y), version 1; compile the model again"),
        ({"device": "cuda"}, "has no kernel for cpu, only for cuda"),
        ({"more_elements": 1000}, "infers output types that differ from the compiled ones"),
    ],
)
def test_incompatible_library_is_rejected(saved, tmp_path, macros, reason):
    library = build_c_library(tmp_path / "libtwice.so", **macros)
    error = run_saved(saved, TENSMITH_OP_PATH=str(tmp_path))
    assert reason in error and str(library) in error and "Traceback" not in error


def test_entry_point_packages_load_independently(saved, tmp_path):
    about = tmp_path / "twice-1.0.dist-info"
    about.mkdir()
    (about / "METADATA").write_text("Name: twice\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text("[tensmith.ops]\nbroken = absent\nplain = twice\n")
    loading = f"import tensmith; tensmith.ops.load({str(saved / 'right/libtwice.so')!r})"
    (tmp_path / "twice.py").write_text(loading)
    path = os.pathsep.join([str(tmp_path), *sys.path])
    assert run_saved(saved, PYTHONPATH=path) == ""
    listing = subprocess.run(
        [*TVMC, "ops"], env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True
    )
    assert "plain::twice(x) -> y" in listing.stdout
    assert "absent, which has the ops of broken, cannot be imported" in listing.stdout


def test_check_recognizes_op_after_library_load(tvmc, directory):
    onnx.save(build_twice_model("checked"), "twice.onnx")
    assert "checked.twice" in tvmc("check", "twice.onnx").stdout
    ops.load(build_c_library(directory / "lib.so", name="checked::twice"))
    assert "Unsupported nodes: none" in tvmc("check", "twice.onnx").stdout
