"""Published models against ONNX Runtime, and their CUDA kernels' use of registers."""

import pytest
import suite
from support.gpus import find_spilling_kernels
from support.reference import assert_outputs

pytestmark = pytest.mark.models


def load_resnet18():
    return suite.get_onnx_file("resnet18"), [suite.create_example_inputs("resnet18")]


def load_minilm():
    from huggingface_hub import hf_hub_download

    inputs = [
        suite.create_token_inputs(batch, tokens) for batch, tokens in [(1, 1), (2, 37), (1, 200)]
    ]
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), inputs


@pytest.mark.parametrize("source", [load_resnet18, load_minilm])
def test_outputs_match_onnx_runtime(gpu, source):
    import onnxruntime

    path, input_sets = source()
    model, reference = gpu.compile(path), onnxruntime.InferenceSession(path)
    for inputs in input_sets:
        assert_outputs(model, inputs, reference.run(None, inputs))
    assert not find_spilling_kernels(path)
    assert not find_spilling_kernels(path, precision="float16")


@pytest.mark.parametrize("name", [name for name in suite.SUITE if name != "resnet18"])
def test_suite_kernels_do_not_spill_registers(name):
    assert not find_spilling_kernels(suite.get_onnx_file(name))
