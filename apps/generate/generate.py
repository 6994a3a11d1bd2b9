"""Streams a chat model's greedily decoded response to a prompt."""

import argparse
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import tensmith
from huggingface_hub import snapshot_download
from llama import STATE, Decoder
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"


def download_checkpoint(model: str) -> Path:
    files = ["config.json", "model.safetensors", "tokenizer.json"]
    return Path(model if Path(model).is_dir() else snapshot_download(model, allow_patterns=files))


def generate_greedy(model: tensmith.Model, prompt: list[int]) -> Iterator[int]:
    session, tokens = model.session(), prompt
    while True:
        tokens = [int(session([tokens]).argmax())]
        yield tokens[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a name on the hub, or a directory")
    parser.add_argument("--weights", choices=["int8", "int4"])
    parser.add_argument("--tokens", type=int, default=256, help="the maximum number to generate")
    parser.add_argument("--raw", action="store_true", help="skip the chat template")
    arguments = parser.parse_args()

    directory = download_checkpoint(arguments.model)
    decoder, tokenizer = Decoder(directory), Tokenizer.from_file(str(directory / "tokenizer.json"))
    prompt = tokenizer.encode(
        arguments.prompt if arguments.raw else CHAT.format(arguments.prompt)
    ).ids
    capacity = decoder.config["max_position_embeddings"] - len(prompt)
    if not prompt or capacity < 0:
        parser.error(
            f"the prompt must have 1 to {capacity + len(prompt)} tokens, got {len(prompt)}"
        )
    model = tensmith.compile(decoder.build_model(), weights=arguments.weights, state=STATE)

    stream, timestamps = DecodeStream(skip_special_tokens=True), []
    for _, token in zip(
        range(min(arguments.tokens, capacity)), generate_greedy(model, prompt), strict=False
    ):
        timestamps.append(time.perf_counter())
        if token == decoder.config["eos_token_id"]:
            break
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    print()
    if len(timestamps) > 1:
        print(
            f"{(len(timestamps) - 1) / (timestamps[-1] - timestamps[0]):.0f} tokens/s",
            file=sys.stderr,
        )


if __name__ == "__main__":
    main()
