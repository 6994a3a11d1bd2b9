"""Graphs whose nodes are not in topological order."""

import numpy as np
import onnx
import pytest
import tensmith
from support.models import build_small_transformer, make_random_inputs, parse_model
from support.reference import check_model, create_ort_reference


def shuffle_nodes(body, rng):
    nodes = [body.node[index] for index in rng.permutation(len(body.node))]
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        if attribute.HasField("g"):
            shuffle_nodes(attribute.g, rng)
    del body.node[:]
    body.node.extend(nodes)


def check_shuffled(model, inputs, seed):
    expected = create_ort_reference(model)
    rng = np.random.default_rng(seed)
    for body in [model.graph, *model.functions]:
        shuffle_nodes(body, rng)
    check_model(model, inputs, reference=lambda _: expected)


def test_shuffled_transformer():
    model = build_small_transformer(width=8, heads=2)
    check_shuffled(model, make_random_inputs(model, n=5), seed=0)


@pytest.mark.parametrize("seed", range(3))
def test_shuffled_subgraphs_and_functions_with_captured_values(seed):
    model = parse_model("""(float[3] x, bool c, int64 trips) => (y) {
      a = Neg (x)
      b = local.F (a)
      y = Loop (trips, "", x) <body = f (int64 i, bool go, float[3] h) => (on, next) {
        on = Identity (go)
        d = Abs (h)
        next = If (c) <then_branch = t () => (q) { p = Mul (b, d) q = Add (p, a) },
                       else_branch = e () => (r) { r = Neg (d) }> }> }""")
    model.opset_import.append(onnx.helper.make_opsetid("local", 1))
    model.functions.append(
        onnx.parser.parse_function("""<domain: "local", opset_import: ["": 21]>
          F (x) => (y) { s = Exp (x) t = Add (s, x) y = Tanh (t) }""")
    )
    inputs = make_random_inputs(model) | {"c": np.array(True), "trips": np.array(2)}
    check_shuffled(model, inputs, seed)


def test_long_reversed_chain():
    count = 100_000
    nodes = " ".join(f"v{index + 1} = Identity (v{index})" for index in reversed(range(count)))
    compiled = tensmith.compile(
        parse_model(f"(float[2] v0) => (y) {{ y = Neg (v{count}) {nodes} }}")
    )
    assert compiled(np.float32([1, 2])).tolist() == [-1, -2]


@pytest.mark.parametrize(
    ("nodes", "cycle"),
    [
        ("y = Add (x, y)", 'Add "y", Add "y"'),
        ("y = Neg (a) a = Add (x, b) b = Abs (a)", 'Add "a", Abs "b", Add "a"'),
        (
            """y = If (c) <then_branch = t () => (p) { p = Neg (a) },
                           else_branch = e () => (q) { q = Neg (x) }>
               a = Abs (y)""",
            'If "y", Abs "a", If "y"',
        ),
    ],
)
def test_cycle_error_lists_nodes(nodes, cycle):
    with pytest.raises(ValueError, match=f"has a cycle.*: {cycle}$"):
        tensmith.compile(parse_model(f"(float[2] x, bool c) => (y) {{ {nodes} }}"))


def test_duplicate_constant_uses_last_definition():
    model = parse_model("""(float[3] x) => (y) {
      w = Constant <value_float = 2.0> () y = Add (x, w) w = Constant <value_float = 3.0> () }""")
    check_model(model, make_random_inputs(model), reference=create_ort_reference)


def test_duplicate_value_name_is_rejected():
    with pytest.raises(ValueError, match='"y" is defined twice'):
        tensmith.compile(parse_model("(float[3] x) => (y) { y = Neg (x) y = Abs (x) }"))
