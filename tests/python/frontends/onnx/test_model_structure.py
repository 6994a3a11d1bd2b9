"""Functions, sparse tensors, opset 6, and import errors."""

import numpy as np
import onnx
import pytest
import tensmith
from onnx import helper, numpy_helper
from support.models import make_random_inputs, parse_model
from support.reference import check_model, create_ort_reference


def build_with_functions(graph, *functions):
    model = parse_model(graph)
    model.opset_import.append(helper.make_opsetid("local", 1))
    model.functions.extend(functions)
    return model


def parse_function(text, opset=21):
    header = f'<domain: "local", opset_import: ["": {opset}, "local": 1]> '
    return onnx.parser.parse_function(header + text)


def test_function_attributes_propagate_with_defaults():
    model = build_with_functions(
        """(float[n] x, bool c) => (a, b, d) {
          a = local.Outer <slope = 0.5> (x, c)
          b = local.Outer (x, c)
          d = local.Leak (x) }""",
        parse_function("Leak <by> (x) => (y) { y = LeakyRelu <alpha: float = @by> (x) }"),
        parse_function("""Outer <slope: float = 3.0> (x, c) => (y) {
          y = If (c) <then_branch = t () => (p) { p = local.Leak <by: float = @slope> (x) },
                      else_branch = e () => (q) { q = Neg (x) }> }"""),
    )
    x = np.array([-2, 4], np.float32)
    outputs = tensmith.compile(model).run({"x": x, "c": np.array(True)})
    np.testing.assert_allclose(outputs, [[-1, 4], [-6, 4], [-0.02, 4]], rtol=1e-6)


def test_function_uses_separate_opset():
    model = build_with_functions(
        "(float[2, 3, 4] x) => (y) { y = local.Old (x) }",
        parse_function("Old (x) => (y) { y = Softmax (x) }", opset=11),
    )
    baseline = parse_model("(float[2, 3, 4] x) => (y) { y = Softmax (x) }", opset=11)
    check_model(
        model, make_random_inputs(model), reference=lambda _: create_ort_reference(baseline)
    )


def test_function_overloads_and_omitted_inputs():
    low = parse_function("Bound (x, limit) => (y) { y = Clip (x, limit) }")
    high = parse_function('Bound (x, limit) => (y) { y = Clip (x, "", limit) }')
    high.overload = "high"
    model = build_with_functions(
        """(float[2] x, float k) => (a, b, c) {
          a = local.Bound (x, k) b = local.Bound (x, k) c = local.Bound (x) }""",
        low,
        high,
    )
    model.graph.node[1].overload = "high"
    outputs = tensmith.compile(model)(np.float32([1, 3]), np.array(2, np.float32))
    np.testing.assert_array_equal(outputs, [[2, 3], [1, 2], [1, 3]])


def test_function_cannot_access_caller_scope():
    model = build_with_functions(
        "(float[2] x) => (y) { y = local.F (x) }", parse_function("F (a) => (b) { b = Add (a, x) }")
    )
    with pytest.raises(ValueError, match='"x" is used before it is defined'):
        tensmith.compile(model)


def test_recursive_function_is_rejected():
    model = build_with_functions(
        "(float[2] x) => (y) { y = local.F (x) }",
        parse_function("F (x) => (y) { y = local.G (x) }"),
        parse_function("G (x) => (y) { y = local.F (x) }"),
    )
    with pytest.raises(ValueError, match=r'"local\.F" calls itself'):
        tensmith.compile(model)


@pytest.mark.parametrize(
    ("levels", "body", "message"),
    [
        (5000, "y = local.F{0} (x)", "maximum nesting depth of 100"),
        (40, "t = local.F{0} (x) y = local.F{0} (t)", "expand to more than"),
    ],
)
def test_function_nesting_and_expansion_are_bounded(levels, body, message):
    chain = [parse_function(f"F{i} (x) => (y) {{ {body.format(i + 1)} }}") for i in range(levels)]
    last = parse_function(f"F{levels} (x) => (y) {{ y = Identity (x) }}")
    with pytest.raises(NotImplementedError, match=message):
        tensmith.compile(
            build_with_functions("(float[2] x) => (y) { y = local.F0 (x) }", *chain, last)
        )


def test_error_lists_all_unsupported_nodes():
    model = build_with_functions(
        """(float[2] x, bool c) => (y) {
          a = First (x)
          words = StringNormalizer (x)
          text = Constant <value_string = "a"> ()
          step = ai.onnx.preview.training.Adam (x)
          y = If (c) <then_branch = t () => (p) { p = Second (x) },
                      else_branch = e () => (q) { q = local.F (x) }> }""",
        parse_function("F (x) => (r) { r = Third (x) }"),
        parse_function("Unused (x) => (r) { r = Fourth (x) }"),
    )
    with pytest.raises(NotImplementedError) as raised:
        tensmith.compile(model)
    assert str(raised.value).splitlines()[1:] == [
        '  Constant (string tensors are not supported): "text"',
        '  First: "a"',
        '  Second: "p" in If "y"',
        '  StringNormalizer (string tensors are not supported): "words"',
        '  Third: "r" in the function "local.F"',
        '  ai.onnx.preview.training.Adam (training is not supported): "step"',
    ]


def build_with_sparse_tensor(indices, shape, as_initializer):
    values = numpy_helper.from_array(np.float32([5, 7]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), shape)
    model = parse_model("(float x) => (y) { y = Add (x, w) }")
    if as_initializer:
        model.graph.sparse_initializer.append(sparse)
    else:
        model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], sparse_value=sparse))
    return model


@pytest.mark.parametrize("as_initializer", [True, False])
@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_tensors(indices, as_initializer):
    compiled = tensmith.compile(build_with_sparse_tensor(indices, [2, 3], as_initializer))
    np.testing.assert_array_equal(compiled(np.ones((), np.float32)), [[1, 6, 1], [1, 1, 8]])


@pytest.mark.parametrize(
    ("indices", "shape", "error", "message"),
    [
        ([1, 6], [2, 3], ValueError, "out of range"),
        ([[0, 1], [0, 3]], [2, 3], ValueError, "out of range"),
        ([1], [2, 3], ValueError, "indices must be integers of shape"),
        ([0, 1], [-2, -3], ValueError, "dimensions must be non-negative"),
        ([0, 1], [2**30, 2**30], NotImplementedError, "exceeds the 4 GB limit"),
    ],
)
def test_invalid_sparse_tensors_are_rejected(indices, shape, error, message):
    with pytest.raises(error, match=f'sparse tensor "w": .*{message}'):
        tensmith.compile(build_with_sparse_tensor(indices, shape, True))


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ("Sub <broadcast = 1, axis = 0>", lambda x, z: x - z[:, None, None]),
        ("Mul <broadcast = 1, axis = 1>", lambda x, z: x * z[:, None]),
        ("Add <broadcast = 1>", lambda x, z: x + z),
        ("PRelu", lambda x, z: np.where(x < 0, x * z[:, None], x)),
    ],
)
def test_opset_6_broadcasts_from_axis(node, expected):
    model = parse_model(f"(float[3, 3, 3] x, float[3] z) => (y) {{ y = {node} (x, z) }}", opset=6)
    check_model(
        model, make_random_inputs(model), reference=lambda _: lambda inputs: [expected(**inputs)]
    )


def test_obsolete_opset_is_rejected():
    with pytest.raises(NotImplementedError, match="opset 5 is too old"):
        tensmith.compile(parse_model("(float[2] x) => (y) { y = Selu (x) }", opset=5))
