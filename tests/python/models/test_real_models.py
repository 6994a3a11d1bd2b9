"""Published models against ONNX Runtime. They are downloaded, and exported on first use."""

import json
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import suite
import tensmith
from support.commands import TVMC, build_cpp_deploy, run_command, run_in_cpp, run_in_tvmc
from support.reference import assert_close, assert_outputs, check_model, create_ort_reference

from support import ROOT

pytestmark = pytest.mark.models


@pytest.fixture(scope="module")
def run_model(tmp_path_factory):
    return build_cpp_deploy(tmp_path_factory.mktemp("cpp_deploy"))


def load_resnet50():
    inputs = [suite.create_example_inputs("resnet50", batch) for batch in (1, 2, 5)]
    return suite.get_onnx_file("resnet50", batch=suite.DYNAMIC_BATCH), inputs


def load_minilm():
    from huggingface_hub import hf_hub_download

    sizes = [(1, 1), (1, 16), (2, 37), (5, 128), (1, 512)]
    inputs = [suite.create_token_inputs(batch, tokens) for batch, tokens in sizes]
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), inputs


@pytest.mark.parametrize("source", [load_resnet50, load_minilm])
def test_one_library_runs_from_python_tvmc_and_cpp(source, run_model, tmp_path):
    path, input_sets = source()
    library = tmp_path / "model.so"
    run_command(*TVMC, "compile", path, "-o", library)
    model, reference = tensmith.load(library), onnxruntime.InferenceSession(path)
    for i, inputs in enumerate(input_sets):
        in_order = [inputs[spec.name] for spec in model.inputs]
        expected = reference.run(None, inputs)
        for interface, outputs in {
            "Python": model.run(inputs),
            "tvmc": run_in_tvmc(library, inputs, tmp_path / f"tvmc-{i}"),
            "C++": run_in_cpp(run_model, library, in_order, tmp_path / f"cpp-{i}"),
        }.items():
            for output, expected_output in zip(outputs, expected, strict=True):
                assert_close(
                    output, expected_output, f"the output for {in_order[0].shape} in {interface}"
                )


@pytest.mark.parametrize("exporter", suite.EXPORTERS)
@pytest.mark.parametrize("name", suite.SUITE)
def test_suite_models_match_from_both_exporters(name, exporter):
    path, inputs = suite.get_onnx_file(name, exporter), suite.create_example_inputs(name)
    expected = onnxruntime.InferenceSession(path).run(None, inputs)
    assert_outputs(tensmith.compile(path), inputs, expected)


def test_benchmark_accepts_any_onnx_file(tmp_path):
    digits, figures = ROOT / "apps/demo/digits.onnx", tmp_path / "figures.json"
    options = ["--batch=3", "--rounds=2", "--seconds=0.01", "--json", figures]
    printed = run_command(sys.executable, ROOT / "benchmarks/run.py", digits, *options)
    assert "Geometric mean" in printed
    results = json.loads(figures.read_text())["tables"]["chosen"][str(digits)]["results"]
    assert list(results) == ["tensmith", "onnxruntime", "openvino"]
    for result in results.values():
        assert len(result["round_ms"]) == 2
        assert result["error"] < 1e-4


def test_minilm_fused_by_onnx_runtime():
    from onnxruntime.transformers.optimizer import optimize_model

    path, input_sets = load_minilm()
    fused = optimize_model(path, "bert", num_heads=12, hidden_size=384, opt_level=0).model
    operators = {node.op_type for node in fused.graph.node if node.domain == "com.microsoft"}
    assert operators >= {"Attention", "EmbedLayerNormalization", "SkipLayerNormalization"}
    check_model(fused, *input_sets[:3], reference=create_ort_reference)


def export_distilgpt2(directory):
    """Opset 14 decomposes layer normalization, and its squares exceed float16's range."""
    import torch
    import transformers

    class Logits(transformers.GPT2LMHeadModel):
        def forward(self, input_ids):
            # Without a mask, Transformers uses an operator that the exporter lacks.
            mask = torch.ones_like(input_ids)
            return super().forward(input_ids, attention_mask=mask, use_cache=False).logits

    input_ids = np.random.default_rng(0).integers(0, 50000, (1, 24))
    network = Logits.from_pretrained("distilbert/distilgpt2", attn_implementation="eager").eval()
    path = directory / "distilgpt2.onnx"
    options = {"input_names": ["input_ids"], "opset_version": 14, "dynamo": False}
    torch.onnx.export(network, (torch.from_numpy(input_ids),), path, **options)
    return path, {"input_ids": input_ids}


def download_minilm(_directory):
    path, input_sets = load_minilm()
    return path, input_sets[2]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("source", [export_distilgpt2, download_minilm])
def test_float16_model_matches_onnx_runtime_accuracy(source, tmp_path):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    path, inputs = source(tmp_path)
    expected = onnxruntime.InferenceSession(path).run(None, inputs)[0].astype(np.float64)
    converted = convert_float_to_float16(onnx.load(path), keep_io_types=True)
    peer = onnxruntime.InferenceSession(converted.SerializeToString()).run(None, inputs)[0]
    actual = tensmith.compile(converted).run(inputs)[0]
    error, peer_error = (np.linalg.norm(y - expected) for y in (actual, peer))
    print(f"relative errors: {error / np.linalg.norm(expected):.3e} and", end=" ")
    print(f"{peer_error / np.linalg.norm(expected):.3e} for ONNX Runtime")
    # Weight rounding dominates both errors; the margin covers the summation order.
    assert error <= 1.05 * peer_error
