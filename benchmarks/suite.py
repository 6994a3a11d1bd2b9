"""The benchmark suite: its models, and their export to ONNX."""

import argparse
import fcntl
import os
import shutil
import subprocess
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

EXPORTERS = ("torchscript", "dynamo")
MODEL_DIR = Path(os.environ.get("TENSMITH_MODEL_DIR", Path.home() / ".cache/tensmith/models"))


@dataclass(frozen=True)
class SuiteModel:
    title: str
    repository: str
    image_size: int = 0
    tokens: int = 0
    has_segments: bool = True

    @property
    def token_names(self) -> list[str]:
        return ["input_ids", "attention_mask", *["token_type_ids"] * self.has_segments]


SUITE = {
    "resnet18": SuiteModel("ResNet-18", "timm/resnet18.a1_in1k", image_size=224),
    "resnet50": SuiteModel("ResNet-50", "microsoft/resnet-50", image_size=224),
    "mobilenetv2": SuiteModel("MobileNetV2", "timm/mobilenetv2_100.ra_in1k", image_size=224),
    "efficientnet": SuiteModel("EfficientNet-B0", "timm/efficientnet_b0.ra_in1k", image_size=224),
    "convnext": SuiteModel("ConvNeXt-T", "timm/convnext_tiny.fb_in1k", image_size=224),
    "vit": SuiteModel(
        "ViT-S/16", "timm/vit_small_patch16_224.augreg_in21k_ft_in1k", image_size=224
    ),
    "minilm": SuiteModel("MiniLM-L6", "sentence-transformers/all-MiniLM-L6-v2", tokens=128),
    "bert": SuiteModel("BERT-base", "google-bert/bert-base-uncased", tokens=128),
}
# Other families at odd sizes, which the cost models were not fitted to.
HELD_OUT = {
    "densenet": SuiteModel("DenseNet-121, 201 px", "timm/densenet121.ra_in1k", image_size=201),
    "inception": SuiteModel("Inception-v3, 299 px", "timm/inception_v3.tv_in1k", image_size=299),
    "regnet": SuiteModel("RegNetY-1.6GF, 250 px", "timm/regnety_016.pycls_in1k", image_size=250),
    "mobilenetv3": SuiteModel(
        "MobileNetV3-L, 191 px", "timm/mobilenetv3_large_100.ra_in1k", image_size=191
    ),
    "distilbert": SuiteModel(
        "DistilBERT, 93 tokens", "distilbert/distilbert-base-uncased", tokens=93, has_segments=False
    ),
    "mpnet": SuiteModel(
        "MPNet, 211 tokens",
        "sentence-transformers/all-mpnet-base-v2",
        tokens=211,
        has_segments=False,
    ),
}
MODELS = SUITE | HELD_OUT

DYNAMIC_BATCH = 0


def create_token_inputs(batch: int, tokens: int) -> dict[str, NDArray[Any]]:
    """Random token IDs; the last eighth of every row is masked out as padding."""
    random = np.random.default_rng(batch * 1000 + tokens)
    mask = np.ones((batch, tokens), np.int64)
    mask[:, tokens - tokens // 8 :] = 0
    return {
        "input_ids": random.integers(1000, 30000, (batch, tokens)),
        "attention_mask": mask,
        "token_type_ids": random.integers(0, 2, (batch, tokens)),
    }


def create_example_inputs(name: str, batch: int = 1) -> dict[str, NDArray[Any]]:
    model = MODELS[name]
    if model.tokens:
        inputs = create_token_inputs(batch, model.tokens)
        return {key: inputs[key] for key in model.token_names}
    shape = (batch, 3, model.image_size, model.image_size)
    return {"image": np.random.default_rng(0).standard_normal(shape, np.float32)}


def export_once(cache_key: str, exporter: list[str]) -> Path:
    """Runs the `exporter` script unless its output is cached. This process imports no PyTorch."""
    path = MODEL_DIR / cache_key / "model.onnx"
    MODEL_DIR.mkdir(parents=True, exist_ok=True)
    with open(path.parent.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            staging = path.parent.with_suffix(".partial")
            staging.mkdir(exist_ok=True)
            command = [sys.executable, *exporter, str(staging / path.name)]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            shutil.move(staging, path.parent)
    return path


def get_onnx_file(name: str, exporter: str = "torchscript", batch: int = 1) -> Path:
    """Exports the model on first use."""
    return export_once(f"{name}-{exporter}-{batch}", [__file__, name, exporter, str(batch)])


def _calibrate_batch_norm(network: Any, image_size: int) -> Any:
    """Fits BatchNorm statistics to random weights; otherwise activations vanish."""
    import torch

    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
            torch.nn.init.uniform_(layer.weight, 0.5, 1.5)
            torch.nn.init.normal_(layer.bias, std=0.1)
        if hasattr(layer, "gamma") and layer.gamma is not None:
            torch.nn.init.uniform_(layer.gamma, 0.1, 0.5)
    with torch.no_grad():
        network.train()(torch.randn(16, 3, image_size, image_size))
    return network


def load_timm_network(repository: str, image_size: int) -> Any:
    import timm
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

    architecture = repository.removeprefix("timm/")
    try:
        return timm.create_model(architecture, pretrained=True)
    except (HfHubHTTPError, LocalEntryNotFoundError):
        print(f"{repository} is not available: using random weights", file=sys.stderr)
        return _calibrate_batch_norm(timm.create_model(architecture), image_size)


def load_pytorch_module(model: SuiteModel) -> Any:
    import torch
    import transformers

    torch.manual_seed(0)
    if model.repository.startswith("timm/"):
        return load_timm_network(model.repository, model.image_size)

    class FirstOutput(torch.nn.Module):
        def __init__(self, inner: Any, names: list[str]) -> None:
            super().__init__()
            self.inner, self.names = inner, names

        def forward(self, *inputs: Any) -> Any:
            return self.inner(**dict(zip(self.names, inputs, strict=True)))[0]

    if model.tokens:
        encoder = transformers.AutoModel.from_pretrained(model.repository)
        return FirstOutput(encoder, model.token_names)
    classifier = transformers.AutoModelForImageClassification.from_pretrained(model.repository)
    return FirstOutput(classifier, ["pixel_values"])


def _export_model(name: str, exporter: str, batch: int, path: str) -> None:
    import torch

    is_dynamic = batch == DYNAMIC_BATCH
    # An exporter may specialize a size of 1 to a constant.
    inputs = create_example_inputs(name, 2 if is_dynamic else batch)
    dynamic_axes = {key: {0: "batch"} for key in [*inputs, "output"]} if is_dynamic else None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            load_pytorch_module(MODELS[name]).eval(),
            tuple(torch.from_numpy(array) for array in inputs.values()),
            path,
            input_names=list(inputs),
            output_names=["output"],
            dynamic_axes=dynamic_axes,
            dynamo=exporter == "dynamo",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Exports one model of the suite to ONNX.")
    parser.add_argument("name", choices=MODELS)
    parser.add_argument("exporter", choices=EXPORTERS)
    parser.add_argument("batch", type=int)
    parser.add_argument("path")
    _export_model(**vars(parser.parse_args()))
