"""End-to-end models with dynamic sizes: their export to ONNX, and their inputs."""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from suite import export_once, load_timm_network

Inputs = dict[str, NDArray[Any]]
Size = tuple[int, ...]

GPT2_LAYERS = 12


@dataclass(frozen=True)
class Application:
    title: str
    repository: str
    # Takes a random generator and one of `sizes`.
    create_inputs: Callable[..., Inputs]
    # The first is the one that is timed, and the last the one that is traced for export.
    sizes: tuple[Size, ...]
    # Describes the first size.
    workload: str
    # Takes the repository. Without it, `published_file` of the repository is used as it is.
    load_network: Callable[[str], Any] | None = None
    published_file: str = ""
    # Tensors whose rounding errors the model amplifies so much that no two engines, and no two
    # configurations of one engine, agree on the outputs.
    ill_conditioned_tensors: tuple[str, ...] = ()

    @property
    def heading(self) -> str:
        return f"{self.title}, {self.workload}"


def _sample_normal(random: np.random.Generator, *shape: int) -> NDArray[np.float32]:
    return random.standard_normal(shape, np.float32)


def _create_gpt2_inputs(random: np.random.Generator, batch: int, tokens: int, past: int) -> Inputs:
    return {
        "input_ids": random.integers(0, 50000, (batch, tokens)),
        "attention_mask": np.ones((batch, past + tokens), np.int64),
        "position_ids": np.tile(np.arange(past, past + tokens), (batch, 1)),
        **{
            f"past.{layer}.{part}": _sample_normal(random, batch, 12, past, 64)
            for layer in range(GPT2_LAYERS)
            for part in ("key", "value")
        },
    }


def _create_t5_inputs(random: np.random.Generator, batch: int, source: int, target: int) -> Inputs:
    return {
        "input_ids": random.integers(2, 32000, (batch, source)),
        "attention_mask": np.ones((batch, source), np.int64),
        "decoder_input_ids": random.integers(2, 32000, (batch, target)),
    }


def _create_whisper_inputs(random: np.random.Generator, batch: int, tokens: int) -> Inputs:
    return {
        "input_features": _sample_normal(random, batch, 80, 3000),
        "decoder_input_ids": random.integers(0, 50000, (batch, tokens)),
        "decoder_attention_mask": np.ones((batch, tokens), np.int64),
    }


def _create_image_inputs(
    random: np.random.Generator, batch: int, height: int, width: int
) -> Inputs:
    return {"pixel_values": _sample_normal(random, batch, 3, height, width)}


def _create_audio_inputs(random: np.random.Generator, batch: int, samples: int) -> Inputs:
    return {"input_values": _sample_normal(random, batch, samples)}


def _create_lstm_inputs(random: np.random.Generator, batch: int, steps: int) -> Inputs:
    return {"tokens": random.integers(0, 10000, (batch, steps))}


def _create_piper_inputs(random: np.random.Generator, phonemes: int) -> Inputs:
    return {
        "input": random.integers(1, 120, (1, phonemes)),
        "input_lengths": np.array([phonemes]),
        # noise_scale, length_scale and noise_w.
        "scales": np.array([0, 1, 0], np.float32),
    }


def _create_kokoro_inputs(random: np.random.Generator, phonemes: int) -> Inputs:
    return {
        "input_ids": np.pad(random.integers(43, 69, (1, phonemes)), ((0, 0), (1, 1))),
        "style": _sample_normal(random, 1, 256) * np.float32(0.1),
        "speed": np.ones(1, np.float32),
    }


def _load_gpt2(repository: str) -> Any:
    import transformers

    def call_model(model: Any, inputs: dict[str, Any]) -> dict[str, Any]:
        cache: Any = transformers.DynamicCache()
        for layer in range(GPT2_LAYERS):
            cache.update(inputs.pop(f"past.{layer}.key"), inputs.pop(f"past.{layer}.value"), layer)
        outputs = {"logits": model(**inputs, past_key_values=cache).logits}
        for layer, layer_cache in enumerate(cache.layers):
            outputs |= {
                f"present.{layer}.key": layer_cache.keys,
                f"present.{layer}.value": layer_cache.values,
            }
        return outputs

    return transformers.GPT2LMHeadModel.from_pretrained(repository), call_model


def _make_loader(class_name: str, *outputs: str, **options: Any) -> Callable[[str], Any]:
    def load_network(repository: str) -> Any:
        import transformers

        def call_model(model: Any, inputs: dict[str, Any]) -> dict[str, Any]:
            results = model(**inputs, **options)
            return {name: results[name] for name in outputs}

        return getattr(transformers, class_name).from_pretrained(repository), call_model

    return load_network


def _load_swin(repository: str) -> Any:
    def call_model(model: Any, inputs: dict[str, Any]) -> dict[str, Any]:
        return {"logits": model(inputs["pixel_values"])}

    return load_timm_network(repository, image_size=224), call_model


def _build_lstm(_repository: str) -> Any:
    """A tagger with random weights: two bidirectional layers of 256 units."""
    from torch import nn

    def call_model(model: Any, inputs: dict[str, Any]) -> dict[str, Any]:
        embed, lstm, classify = model
        return {"logits": classify(lstm(embed(inputs["tokens"]))[0])}

    layers = nn.LSTM(256, 256, num_layers=2, bidirectional=True, batch_first=True)
    return nn.ModuleList([nn.Embedding(10000, 256), layers, nn.Linear(512, 32)]), call_model


APPLICATIONS = {
    "gpt2": Application(
        "GPT-2",
        "openai-community/gpt2",
        _create_gpt2_inputs,
        sizes=((1, 1, 127), (1, 9, 0), (2, 3, 5)),
        workload="1 token after 127",
        load_network=_load_gpt2,
    ),
    "t5": Application(
        "T5-small",
        "google-t5/t5-small",
        _create_t5_inputs,
        sizes=((1, 64, 32), (1, 5, 1), (2, 11, 7)),
        workload="64 tokens to 32",
        load_network=_make_loader("T5ForConditionalGeneration", "logits", use_cache=False),
    ),
    "whisper": Application(
        "Whisper-tiny",
        "openai/whisper-tiny",
        _create_whisper_inputs,
        sizes=((1, 32), (2, 5)),
        workload="30 s to 32 tokens",
        load_network=_make_loader("WhisperForConditionalGeneration", "logits", use_cache=False),
    ),
    "detr": Application(
        "DETR",
        "facebook/detr-resnet-50",
        _create_image_inputs,
        sizes=((1, 480, 640), (2, 130, 171)),
        workload="480 x 640",
        load_network=_make_loader("DetrForObjectDetection", "logits", "pred_boxes"),
    ),
    "wav2vec2": Application(
        "wav2vec2",
        "facebook/wav2vec2-base-960h",
        _create_audio_inputs,
        sizes=((1, 48000), (2, 5003)),
        workload="3 s",
        load_network=_make_loader("Wav2Vec2ForCTC", "logits"),
    ),
    "swin": Application(
        "Swin-T",
        "timm/swin_tiny_patch4_window7_224.ms_in1k",
        _create_image_inputs,
        sizes=((1, 224, 224), (2, 224, 224)),
        workload="224 x 224",
        load_network=_load_swin,
    ),
    "lstm": Application(
        "LSTM",
        "",
        _create_lstm_inputs,
        sizes=((1, 128), (1, 1), (3, 17)),
        workload="128 steps",
        load_network=_build_lstm,
    ),
    "piper": Application(
        "Piper",
        "rhasspy/piper-voices",
        _create_piper_inputs,
        sizes=((100,), (23,)),
        workload="100 phonemes",
        published_file="en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    ),
    "kokoro": Application(
        "Kokoro-82M",
        "onnx-community/Kokoro-82M-v1.0-ONNX",
        _create_kokoro_inputs,
        sizes=((30,), (9,)),
        workload="30 phonemes",
        published_file="onnx/model.onnx",
        # It computes sin() of arguments in the thousands, and the phase of zero or real bins.
        ill_conditioned_tensors=(
            "/decoder/decoder/generator/m_source/l_sin_gen/Transpose_3_output_0",
            "/decoder/decoder/generator/STFT_output_0",
        ),
    ),
}


def create_example_inputs(name: str, size: Size | None = None) -> Inputs:
    application = APPLICATIONS[name]
    return application.create_inputs(np.random.default_rng(0), *(size or application.sizes[0]))


def get_onnx_file(name: str) -> Path:
    """Downloads or exports the model on first use."""
    application = APPLICATIONS[name]
    if application.published_file:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(application.repository, application.published_file))
    return export_once(name, [__file__, name])


def _find_dynamic_axes(name: str) -> dict[str, dict[int, str]]:
    """Finds the axes that vary across `sizes`. Axes that are always equal share a name."""
    examples = [create_example_inputs(name, size) for size in APPLICATIONS[name].sizes]
    names: dict[Size, str] = {}
    axes: dict[str, dict[int, str]] = {}
    for key in examples[0]:
        for axis, extents in enumerate(zip(*(e[key].shape for e in examples), strict=True)):
            if len(set(extents)) > 1:
                axes.setdefault(key, {})[axis] = names.setdefault(extents, f"{key}_{axis}")
    return axes


def _export_model(name: str, path: str) -> None:
    import torch

    application = APPLICATIONS[name]
    assert application.load_network is not None
    torch.manual_seed(0)
    model, call_model = application.load_network(application.repository)
    inputs = create_example_inputs(name, application.sizes[-1])
    tensors = tuple(torch.from_numpy(array) for array in inputs.values())

    class PositionalWrapper(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *values: Any) -> Any:
            return call_model(self.model, dict(zip(inputs, values, strict=True)))

    network = PositionalWrapper().eval()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network,
            tensors,
            path,
            input_names=list(inputs),
            output_names=list(network(*tensors)),
            dynamic_axes=_find_dynamic_axes(name),
            dynamo=False,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Exports one application to ONNX.")
    parser.add_argument("name", choices=APPLICATIONS)
    parser.add_argument("path")
    _export_model(**vars(parser.parse_args()))
