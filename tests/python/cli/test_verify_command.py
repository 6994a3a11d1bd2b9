"""`tensmith verify`."""

import importlib.util
import json

import numpy as np
import onnx
import pytest
from support.models import Graph, parse_model
from tensmith.cli import main
from tensmith.tools.verify import compare

REFERENCES = ["unoptimised", "onnxruntime"]
MISMATCH_STATUS = 3


@pytest.fixture
def verify(tmp_path, capsys):
    def run_verify_command(model, *options, **inputs):
        onnx.save(model, tmp_path / "model.onnx")
        np.savez(tmp_path / "inputs.npz", **inputs)
        options += ("-i", str(tmp_path / "inputs.npz"))
        status = main(["verify", str(tmp_path / "model.onnx"), *options])
        return status, capsys.readouterr().out

    return run_verify_command


@pytest.mark.parametrize("against", REFERENCES)
def test_correct_model_passes_on_generated_inputs(verify, against):
    g = Graph()
    rows = g.Gather(g.random([9, 32]), g.input(["n"], np.int64))
    status, report = verify(
        g.model(g.Softmax(g.MatMul(rows, g.random([32, 5])))), "--against", against
    )
    assert status == 0
    assert "agrees" in report


@pytest.mark.parametrize("against", REFERENCES)
def test_fusion_dependent_divergence_is_traced_to_node(verify, against):
    # Both squares round identically, so their difference is zero until a fused multiply-add skips
    # one rounding. Making every value an output would prevent that fusion.
    model = parse_model(
        """(float[n, 64] x) => (y) {
            a = Tanh(x)
            twice = Add(a, a)
            doubled_square = Mul(twice, a)
            minus_square = Div(doubled_square, minus_two)
            square = Mul(a, a)
            residue = Add(square, minus_square)
            scaled = Mul(residue, large)
            shifted = Add(scaled, x)
            y = Sigmoid(shifted)
        }""",
        minus_two=np.float32(-2),
        large=np.float32(1e7),
    )
    status, report = verify(model, "--against", against)
    assert status == MISMATCH_STATUS
    assert 'The first node that diverges is Add "residue"' in report


def test_provided_inputs_determine_result(verify):
    # The separate multiplication overflows; the fused multiply-add does not.
    model = parse_model(
        "(float[2] x, float[2] z) => (y) { p = Mul(x, x) s = Add(p, z) y = Neg(s) }",
    )
    assert verify(model)[0] == 0
    status, report = verify(model, x=np.float32([1, 2e19]), z=np.float32([1, -3e38]))
    assert status == MISMATCH_STATUS
    assert 'is Add "s": after it, "s" has its NaNs or infinities at other indices' in report


def test_ill_conditioned_output_uses_reference_error(verify):
    model = parse_model("(float[999] x, float[999] z) => (y) { p = Mul(x, x) y = Add(p, z) }")
    x = np.linspace(1, 2, 999, dtype=np.float32)
    status, report = verify(model, x=x, z=-x * x * np.float32(1.00002))
    assert status == 0
    assert "relative error of 0.00" in report


def test_onnx_runtime_is_default_reference(tvmc, monkeypatch):
    def run_verify(path):
        status, stdout, stderr = tvmc("verify", path, "--json")
        assert status == 0
        return json.loads(stdout)["reference"], stderr

    assert run_verify("model.onnx")[0] == "onnxruntime"
    onnx.save(
        parse_model("(int8[4] x) => (y) { c = Cast<to = 16>(x) y = Exp(c) }"), "bfloat16.onnx"
    )
    reference, stderr = run_verify("bfloat16.onnx")
    assert (reference, "ONNX Runtime cannot run" in stderr) == ("unoptimised", True)
    assert tvmc("verify", "bfloat16.onnx", "--against", "onnxruntime").status == 4
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    reference, stderr = run_verify("model.onnx")
    assert (reference, "install onnxruntime" in stderr) == ("unoptimised", True)


def test_output_tolerance_depends_on_intermediate_dtypes(verify):
    g = Graph()
    x = g.input([16, 64])
    half, quantized = g.Cast(x, to=onnx.TensorProto.FLOAT16), x
    for _ in range(4):
        half = g.Tanh(g.MatMul(half, g.random([64, 64], np.float16) / 4))
        values = g.QuantizeLinear(g.Tanh(g.MatMul(quantized, g.random([64, 64]) / 4)), 0.01)
        quantized = g.DequantizeLinear(values, 0.01)
    outputs = g.Tanh(x), g.Cast(half, to=onnx.TensorProto.FLOAT), quantized, values
    status, stdout = verify(g.model(*outputs), "--json")
    assert status == 0
    assert [output["allowed"] for output in json.loads(stdout)["outputs"]] == [
        1e-4,
        1e-2,
        5e-2,
        5e-2,
    ]


def test_reduced_precision_has_separate_tolerance(verify, monkeypatch):
    g = Graph()
    model = g.model(g.MatMul(g.input([16, 256]), g.random([256, 64])))
    assert verify(model, "--weights", "int4")[0] == 0
    monkeypatch.setitem(compare.OPTION_TOLERANCES, "int4", 1e-3)
    status, report = verify(model, "--weights", "int4")
    assert (status, "reduced precision diverges" in report) == (MISMATCH_STATUS, True)


@pytest.mark.parametrize("attributes", [{}, {"seed": 3.0}])
def test_random_outputs_are_not_divergences(verify, attributes):
    g = Graph()
    x = g.input([8, 5])
    outputs = g.Add(x, g.RandomNormalLike(x, **attributes)), g.Multinomial(x, **attributes)
    status, report = verify(g.model(*outputs, g.Tanh(x)))
    assert (status, report.count("is random")) == (0, 2)


def test_divergence_is_found_with_random_outputs_and_unsorted_nodes(verify):
    model = parse_model(
        """(float[2] x, float[2] z) => (y, noise) {
            y = Neg(s) noise = RandomUniformLike(x) s = Add(p, z) p = Mul(x, x)
        }"""
    )
    status, report = verify(model, x=np.float32([1, 2e19]), z=np.float32([1, -3e38]))
    assert status == MISMATCH_STATUS
    assert 'diverges is Add "s"' in report


def test_pytorch_divergence_is_traced_to_node(tmp_path, capsys):
    torch = pytest.importorskip("torch")
    from support.torch_reference import export_program, randn

    def forward(x):
        return ((x * x + (x + x) * x / -2) * 1e7 + x).sigmoid()

    torch.export.save(export_program(forward, randn(64)), tmp_path / "model.pt2")
    assert main(["verify", str(tmp_path / "model.pt2")]) == MISMATCH_STATUS
    assert 'diverges is aten.add.Tensor "add_1"' in capsys.readouterr().out
