"""Inputs that differ from their declarations in the ways that ONNX Runtime allows."""

import numpy as np
import onnx
import pytest
import tensmith
from support.models import make_random_array, parse_model
from support.reference import check_library, check_model, compile_library, create_ort_reference


def generate_inputs(**shapes):
    rng = np.random.default_rng(0)
    return {name: make_random_array(rng, shape) for name, shape in shapes.items()}


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Concat <axis = 0> (a, b)",
        "t = Transpose (b) y = MatMul (a, t)",
        "s = ReduceSum (b, zero) y = Mul (a, s)",
    ],
)
def test_shared_dim_param_allows_unrelated_sizes(nodes):
    model = parse_model(f"(float[n, k] a, float[n, k] b) => (y) {{ {nodes} }}", zero=[0])
    compiled = check_library(model, generate_inputs(a=(2, 3), b=(5, 3)))
    assert [spec.shape for spec in compiled.inputs] == [("n", "k")] * 2
    with pytest.raises(ValueError, match="k is 3 in an earlier dimension"):
        compiled.run(generate_inputs(a=(2, 3), b=(2, 4)))


def test_shared_dim_param_on_every_axis():
    model = parse_model(
        "(float[any, 2, any, any] x) => (y) { c = Conv (x, w) y = Relu (c) }",
        w=np.ones((3, 2, 3, 3), np.float32),
    )
    check_library(model, generate_inputs(x=(1, 2, 5, 7)))


def test_explicit_size_applies_to_all_uses_of_dim_param():
    model = parse_model("(float[n, 3] a, float[n, 3] b) => (y) { y = Concat <axis = 0> (a, b) }")
    assert tensmith.compile(model, shapes={"a": [2, 3]}).outputs[0].shape == (4, 3)


def test_related_sizes_are_unified():
    model = parse_model("(float[n, k] a, float[n, k] b) => (y) { y = Add (a, b) }")
    assert tensmith.compile(model).outputs[0].shape == ("n", "k")


@pytest.mark.parametrize(
    "nodes",
    [
        "s = ReduceSum (b) t = Add (a, b) y = Mul (t, s)",
        "s = Softmax <axis = 0> (b) y = Add (a, s)",
    ],
)
def test_size_one_is_reduced_and_broadcast(nodes):
    model = parse_model(f"(float[n, 3] a, float[n, 3] b) => (y) {{ {nodes} }}")
    inputs = generate_inputs(a=(4, 3), b=(1, 3))
    compiled = check_model(model, inputs, reference=create_ort_reference)
    with pytest.raises(ValueError, match="n is 4 in an earlier dimension"):
        compiled.run(generate_inputs(a=(4, 3), b=(2, 3)))
    with pytest.raises(ValueError, match="n is 4 in an earlier dimension"):
        compile_library(model).run(inputs)


@pytest.mark.parametrize("shape", [(), (1,), (3,), (1, 1, 1)])
def test_rank_zero_input_accepts_any_shape(shape):
    model = parse_model(
        "(float[n, 3] x, float gain) => (y, z) { y = Mul (x, gain) z = Neg (gain) }"
    )
    check_model(model, generate_inputs(x=(2, 3), gain=shape), reference=create_ort_reference)


def test_unranked_input_is_compiled_per_rank(tmp_path):
    model = parse_model("(float[] x, float[3] bias) => (y) { y = Add (x, bias) }")
    input_sets = [generate_inputs(x=shape, bias=3) for shape in [(2, 3), (), (5, 3), (2, 2, 1)]]
    compiled = check_model(model, *input_sets, reference=create_ort_reference)
    with pytest.raises(ValueError, match="cannot broadcast"):
        compiled.run(generate_inputs(x=4, bias=3))
    with pytest.raises(ValueError, match=r"'bias' must have the shape \[3\]"):
        compiled.run(generate_inputs(x=4, bias=4))
    with pytest.raises(ValueError, match=r'"x".*specify its shape'):
        compiled.save(tmp_path / "model.so")


def test_recompilation_rejects_modified_file(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(parse_model("(float x) => (y) { y = Neg (x) }"), path)
    compiled = tensmith.compile(path)
    onnx.save(parse_model("(float x) => (y) { y = Sigmoid (x) }"), path)
    with pytest.raises(ValueError, match="has changed"):
        compiled(np.ones(2, np.float32))


def test_incorrect_output_declarations_are_ignored():
    model = parse_model("""(float[1, 3] x, float[2] unused) => (float[5, 2] y, float[5, 2] y) {
      t = Neg (x) y = Abs (t) }""")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = -1
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("t", 1, [1, 3]))
    check_library(model, generate_inputs(x=(4, 3), unused=2))
