"""Optional inputs and size-1 broadcasting in a saved library."""

import numpy as np
import onnx
import pytest
import tensmith
from support.models import build_small_cnn, make_random_array, make_random_inputs, parse_model
from support.reference import (
    assert_outputs,
    check_library,
    check_model,
    compile_library,
    create_ort_reference,
)
from tensmith import onnx_backend

RNG = np.random.default_rng(0)
X = make_random_array(RNG, (2, 4))


def build_scaled_softmax():
    return parse_model(
        """(float temperature, float[n, 4] x, float[k] bias) => (y) {
          s = Div (x, temperature) b = Add (s, bias) y = Softmax (b) }""",
        temperature=np.float32(2),
        bias=np.float32([1, 2, 3, 4]),
    )


def list_initializers_as_inputs(model):
    for tensor in model.graph.initializer:
        declaration = onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        model.graph.input.append(declaration)
    return model


def test_input_overrides_initializer(compiler):
    overrides = [
        {},
        {"temperature": np.array(0.5, np.float32)},
        {"bias": np.float32([7])},
        {"temperature": np.float32([3]), "bias": X[0]},
    ]
    model = build_scaled_softmax()
    compiled = compiler(model)
    compiled.fallback = None
    for override in overrides:
        assert_outputs(
            compiled, {"x": X} | override, create_ort_reference(model)({"x": X} | override)
        )


def test_optional_inputs_follow_required_inputs():
    compiled = compile_library(build_scaled_softmax())
    assert [spec.name for spec in compiled.inputs] == ["x"]
    assert [spec.name for spec in compiled.optional_inputs] == ["temperature", "bias"]
    np.testing.assert_array_equal(compiled(X, 5), compiled(X, temperature=5, bias=None))
    np.testing.assert_array_equal(compiled(X), compiled(X, 2))
    assert "temperature" not in compiled.c_header
    with pytest.raises(TypeError, match="is missing 'x'"):
        compiled(temperature=1)
    with pytest.raises(TypeError, match='"bias" must be float32'):
        compiled(X, bias=np.ones(4))


def test_onnx_backend_overrides_initializer():
    model, inputs = build_scaled_softmax(), {"x": X, "bias": X[1]}
    actual = onnx_backend.prepare(model).run(inputs)
    np.testing.assert_allclose(actual[0], create_ort_reference(model)(inputs)[0], rtol=1e-5)


def test_tvmc_run_overrides_initializer(tvmc):
    model, inputs = build_scaled_softmax(), {"x": X, "temperature": np.float32([0.25])}
    onnx.save(model, "model.onnx")
    assert tvmc("compile", "model.onnx", "-o", "model.tar").status == 0
    for provided in (inputs, {"x": X}):
        np.savez("inputs.npz", **provided)
        assert tvmc("run", "model.tar", "-i", "inputs.npz", "-o", "outputs.npz").status == 0
        actual = np.load("outputs.npz")["output_0"]
        np.testing.assert_allclose(actual, create_ort_reference(model)(provided)[0], rtol=1e-5)


def test_initializers_stay_constant_until_overridden(tmp_path):
    model = list_initializers_as_inputs(build_small_cnn())
    compiled = tensmith.compile(model)
    compiled.save(tmp_path / "listed.so")
    tensmith.compile(build_small_cnn()).save(tmp_path / "unlisted.so")
    assert (tmp_path / "listed.so").stat().st_size == (tmp_path / "unlisted.so").stat().st_size

    name = model.graph.initializer[-1].name
    inputs = make_random_inputs(model, n=2) | {name: make_random_array(RNG, 10)}
    assert_outputs(compiled, inputs, create_ort_reference(model)(inputs))
    with pytest.raises(TypeError, match=f"unknown argument '{name}'"):
        tensmith.load(tmp_path / "listed.so").run(inputs)


def test_shapes_keep_weight_overridable_and_values_replace_it():
    weights = make_random_array(RNG, (4, 300))
    model = parse_model("(float[n, 4] x, float[4, 300] w) => (y) { y = MatMul (x, w) }", w=weights)
    compiled = compile_library(model, shapes={"w": [4, 300]})
    assert_outputs(compiled, {"x": X}, [X @ weights])
    assert_outputs(compiled, {"x": X, "w": -weights}, [X @ -weights])
    assert_outputs(compile_library(model, values={"w": -weights}), {"x": X}, [X @ -weights])


def test_overridden_axes_and_shapes():
    model = parse_model(
        "(float[n, 4] x, int64[1] axes) => (y) { y = ReduceSum (x, axes) }", axes=[0]
    )
    check_model(model, {"x": X}, {"x": X, "axes": np.array([1])}, reference=create_ort_reference)
    model = parse_model(
        "(float[n, 4] x, int64[2] shape) => (y) { y = Reshape (x, shape) }", shape=[1, 8]
    )
    check_library(model, {"x": X}, {"x": X, "shape": np.array([4, -1])})


def test_initializer_is_constant_before_ir_version_4():
    model = build_scaled_softmax()
    model.ir_version = 3
    with pytest.raises(TypeError, match="unknown argument 'temperature'"):
        tensmith.compile(model)(X, temperature=1)


@pytest.mark.parametrize(
    "nodes",
    [
        "f = Cast <to = 1> (k) r = Sqrt (f) y = Mul (x, r)",
        """y = Loop (k, "", x) <body = f (int64 i, bool go, float[2, 4] a) => (on, b) {
             on = Identity (go) b = Add (a, x) }>""",
    ],
)
def test_library_accepts_vector_for_scalar_input(nodes):
    model = parse_model(f"(float[2, 4] x, int64 k) => (y) {{ {nodes} }}")
    check_library(model, {"x": X, "k": np.array(2)}, {"x": X, "k": np.array([3])})


@pytest.mark.parametrize(
    "nodes", ["y = Neg (k)", "g = Gather (x, k) s = Softmax <axis = 0> (g) y = Reshape (s, flat)"]
)
def test_library_rejects_vector_that_changes_result(nodes):
    model = parse_model(f"(float[2, 4] x, int64 k) => (y) {{ {nodes} }}", flat=[-1])
    inputs = {"x": X, "k": np.array([1])}
    compiled = check_model(model, inputs, reference=create_ort_reference)
    compiled.fallback = None
    with pytest.raises(ValueError, match=r'"k" must be int64\[\]'):
        compiled.run(inputs)


@pytest.mark.parametrize(
    "nodes",
    [
        "e = Exp (b) y = Add (a, e)",
        "t = Transpose <perm = [0, 2, 1]> (b) s = MatMul (a, t) w = Softmax (s) y = MatMul (w, b)",
    ],
)
def test_library_broadcasts_shared_size_of_one(nodes):
    model = parse_model(f"(float[n, m, 4] a, float[n, m, 4] b) => (y) {{ {nodes} }}")
    shapes = [((3, 2), (1, 2)), ((1, 2), (3, 2)), ((1, 2), (3, 1)), ((3, 2), (1, 1))]
    check_library(
        model,
        *(
            {"a": make_random_array(RNG, (*a, 4)), "b": make_random_array(RNG, (*b, 4))}
            for a, b in shapes
        ),
    )
