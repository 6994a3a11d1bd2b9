"""Inputs that must be compile-time constants: `values=`, and ONNX backend specialization."""

import numpy as np
import onnx
import pytest
import tensmith
from support.models import Graph, parse_model
from tensmith import onnx_backend
from tensmith.cli import main

X = np.arange(6, dtype=np.float32).reshape(2, 3)
SUM = "(float[n, 3] x, int64[1] a, int64[1] b) => (y) { c = Add(a, b) y = ReduceSum(x, c) }"


@pytest.fixture
def compilations(monkeypatch):
    """The `values` argument of each successful compilation."""
    recorded_values, compile_model = [], tensmith.compile

    def record_compilation(*arguments, **options):
        model = compile_model(*arguments, **options)
        recorded_values.append({name: value.tolist() for name, value in options["values"].items()})
        return model

    monkeypatch.setattr(tensmith, "compile", record_compilation)
    return recorded_values


def test_error_lists_required_constant_inputs():
    with pytest.raises(NotImplementedError, match=r'values=\{"a": \.\.\., "b": \.\.\.\}') as raised:
        tensmith.compile(parse_model(SUM))
    assert raised.value.input_names == {"a", "b"}


def test_constant_inputs_are_removed_from_signature():
    model = tensmith.compile(parse_model(SUM), values={"a": [2], "b": np.array([-1], np.int8)})
    assert [spec.name for spec in model.inputs] == ["x"]
    assert model(X).tolist() == [[3], [12]]


@pytest.mark.parametrize(
    ("values", "error", "message"),
    [
        ({"z": 1}, ValueError, '"z", which is not an input'),
        ({"a": 1}, ValueError, r"has the shape \[\]"),
        ({"a": [0.5]}, ValueError, "has dtype int64, which cannot represent 0.5"),
        ({"a": ["one"]}, TypeError, "must be real numbers"),
    ],
)
def test_invalid_values_are_rejected(values, error, message):
    with pytest.raises(error, match=message):
        tensmith.compile(parse_model(SUM), values=values)


def test_tvmc_accepts_input_values(tmp_path):
    onnx.save(parse_model(SUM), tmp_path / "m.onnx")
    command = ["compile", str(tmp_path / "m.onnx"), "-o", str(tmp_path / "m.so"), "--input-values"]
    assert main([*command, "a:[ 0 ], b:[0]"]) == 0
    assert tensmith.load(tmp_path / "m.so")(X).tolist() == [[3, 5, 7]]


def test_backend_compiles_once_per_value(compilations):
    prepared = onnx_backend.prepare(parse_model(SUM))
    zero = np.array([0])
    for axis, x in [(0, X), (1, X), (0, X[:1]), (1, X[1:])]:
        outputs = prepared.run([x, np.array([axis]), zero])
        np.testing.assert_array_equal(outputs["y"], x.sum(axis, keepdims=True), strict=True)
    assert compilations == [{"a": [0], "b": [0]}, {"a": [1], "b": [0]}]


def test_backend_keeps_sizes_dynamic(compilations):
    prepared = onnx_backend.prepare(
        parse_model("(float[n, 3] x, int64[2] s) => (y) { y = Reshape(x, s) }")
    )
    for shape in [(3, 2), (1, 6)]:
        assert prepared.run({"x": X, "s": np.array(shape)})[0].shape == shape
    assert compilations == [{}]


def test_backend_traces_size_to_input():
    g = Graph()
    x, count = g.input([2, 3]), g.input([1], np.int64, 'a "quoted" näme')
    axis = g.Shape(g.ConstantOfShape(count))
    [y] = onnx_backend.run_model(g.model(g.ReduceSum(x, axis, keepdims=0)), [X, np.array([1])])
    assert y.tolist() == [3, 12]


def test_axis_in_branch_is_traced_to_model_input(compilations):
    model = parse_model("""(float[2, 3] x, bool flag, int64[1] a) => (y) {
        axis = Neg(a)
        y = If(flag) <
            then_branch = yes () => (s) { s = ReduceSum(x, axis) },
            else_branch = no () => (t) { t = Identity(x) }>
    }""")
    prepared = onnx_backend.prepare(model)
    assert prepared.run([X, np.array(True), np.array([1])])[0].tolist() == [[3], [12]]
    assert prepared.run([X, np.array(False), np.array([1])])[0].tolist() == X.tolist()
    assert compilations == [{"a": [1]}]


def test_backend_infers_ranks_from_inputs():
    prepared = onnx_backend.prepare(parse_model("(float[] x) => (y) { y = Neg(x) }"))
    for x in [X, X[0]]:
        np.testing.assert_array_equal(prepared.run(x)[0], -x, strict=True)


def test_run_node_and_devices():
    node = onnx.helper.make_node("Clip", ["x", "", "top"], ["y"])
    assert onnx_backend.run_node(node, [X, np.float32(2)])[0].tolist() == [[0, 1, 2], [2, 2, 2]]
    assert onnx_backend.supports_device("CPU")
    with pytest.raises(NotImplementedError, match="CUDA"):
        onnx_backend.prepare(parse_model(SUM), "CUDA")
    with pytest.raises(TypeError, match="but got 1"):
        onnx_backend.prepare(parse_model(SUM)).run([X])
