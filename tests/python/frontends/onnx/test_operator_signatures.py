"""Attributes, inputs and outputs outside an operator's schema are rejected."""

import runpy

import numpy as np
import onnx
import pytest
import tensmith
from onnx import helper
from support.models import Graph, parse_model
from tensmith.runtime import libraries

from support import ROOT


def test_generated_signature_table_is_current():
    script = runpy.run_path(next(ROOT.glob("src/**/update_signatures.py")))
    assert script["TABLE_PATH"].read_text() == script["generate_table"]()


def list_rejections(tvmc, opsets=None, **node_options):
    """Returns the `check` message for each operator, from a model that uses all of them."""
    g = Graph(opset=onnx.defs.onnx_opset_version())
    names = list(libraries.load_compiler().onnx_operators())
    x = g.input([1])
    operands = [x] * node_options.pop("input_count", 0)
    for name in names:
        domain, _, operator = name.rpartition(".")
        g.node(operator, *operands, domain=domain, **node_options)
    model = g.model(x)
    if opsets:
        del model.opset_import[:]
        model.opset_import.extend(helper.make_opsetid(*opset) for opset in opsets.items())
    onnx.save(model, "all.onnx")
    status, stdout, _ = tvmc("check", "all.onnx")
    assert status == 3
    rejections = {line.split()[0]: line for line in stdout.splitlines()[1:]}
    return {name: rejections.get(name, "") for name in names}


def test_every_operator_rejects_unknown_attribute(tvmc):
    for name, line in list_rejections(tvmc, novelty=1).items():
        assert 'unknown attribute "novelty"' in line, name


@pytest.mark.parametrize(
    "role, options", [("input", {"input_count": 20}), ("output", {"outputs": 9})]
)
def test_every_operator_rejects_extra_operands(tvmc, role, options):
    for name, line in list_rejections(tvmc, **options).items():
        if onnx.defs.has(name):
            max_count = getattr(onnx.defs.get_schema(name), f"max_{role}")
            assert (f"unknown {role} {max_count};" in line) == (max_count < 20), name
        elif (name, role) != ("com.microsoft.QLinearConcat", "input"):
            assert f"unknown {role}" in line, name


def test_every_domain_rejects_future_opset(tvmc):
    opsets = {"": 30, "com.microsoft": 2, "ai.onnx.preview": 2, "ai.onnx.ml": 6}
    for name, line in list_rejections(tvmc, opsets).items():
        assert f"opset {opsets[name.rpartition('.')[0]]} is too new" in line, name


def test_attribute_from_other_opset_is_rejected():
    text = "(float[2, 2] x) => (y) { y = Add<broadcast = 1, axis = 0>(x, x) }"
    tensmith.compile(parse_model(text, opset=6))
    with pytest.raises(NotImplementedError, match=r'Add .unknown attribute "axis".*opset 7.: "y"'):
        tensmith.compile(parse_model(text, opset=7))


@pytest.mark.parametrize(
    "node",
    ['BitShift <direction = "left"> (x, x)', 'DepthToSpace <blocksize = 2, mode = "crd"> (x)'],
)
def test_unknown_attribute_value_is_rejected(node):
    with pytest.raises(ValueError, match="but must be"):
        tensmith.compile(parse_model(f"(uint8[1, 4, 2, 2] x) => (y) {{ y = {node} }}"))


def test_duplicate_attribute_is_rejected():
    model = parse_model("(float[2] x) => (y) { y = Elu<alpha = 1.0, alpha = 2.0>(x) }")
    with pytest.raises(ValueError, match='Elu "y" has the attribute "alpha" twice'):
        tensmith.compile(model)


def test_annotations_and_unused_opsets_are_accepted():
    model = parse_model('(float[2] x) => (y) { y = Relu<__annotation = 1>(x, "") }')
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1000))
    assert tensmith.compile(model)(np.float32([-1, 2])).tolist() == [0, 2]


@pytest.mark.parametrize(
    "call, body, opset, message",
    [
        ("local.f<slope = 2.0, novelty = 1>(x)", "Relu(a)", 21, 'local.f .unknown attribute "nov'),
        ("local.f(x, x)", "Relu(a)", 21, "local.f .unknown input 1"),
        ("local.f(x)", "Relu<alpha: float = @slope>(a)", 21, 'Relu .unknown attribute "alpha"'),
        ("local.f(x)", "Relu(a)", 99, "Relu .opset 99 is too new.* in the function"),
    ],
)
def test_function_signatures_are_validated(call, body, opset, message):
    function = (
        f'<domain: "local", opset_import: ["": {opset}]> f <slope> (a) => (b) {{ b = {body} }}'
    )
    with pytest.raises(NotImplementedError, match=message):
        tensmith.compile(parse_model(f"(float[2] x) => (y) {{ y = {call} }} {function}"))
