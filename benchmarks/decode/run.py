"""Times prefill and decoding against ONNX Runtime and llama.cpp, at 32, 8 and 4 bits per weight.

llama.cpp is included when `llama-bench` is on PATH and the `gguf` package is installed.
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tensmith
from result_tables import Table, create_parser, publish_tables
from tensmith.runtime.libraries import load_runtime

sys.path.append(str(Path(__file__).resolve().parents[2] / "apps/generate"))
import generate
import peers
from llama import STATE, Decoder

WEIGHTS = {32: None, 8: "int8", 4: "int4"}


class Tensmith:
    def __init__(self, directory: Path, bits: int, threads: int, _work_directory: Path) -> None:
        graph = Decoder(directory, np.float32).build_model()
        self.model = tensmith.compile(graph, weights=WEIGHTS[bits], state=STATE, threads=threads)

    def create_decoder(self, _capacity: int) -> peers.Step:
        return self.model.session()

    def measure_weight_bytes(self) -> int:
        """Returns the bytes of weights that decoding one token reads."""
        empty = {
            spec.name: np.zeros([size if isinstance(size, int) else 0 for size in spec.shape], "f4")
            for spec in self.model.inputs
        }
        launches = self.model.profile(empty | {"tokens": [[0]]})
        return sum(launch.weight_bytes for launch in launches)


def run_round(engine: Tensmith, prompt: np.ndarray, steps: int) -> tuple[float, float, np.ndarray]:
    """Returns tokens per second in prefill and in decoding, and the logits of every step."""
    time.sleep(0.1)  # The previous engine's threads are still spin-waiting.
    step, logits, timestamps = engine.create_decoder(prompt.size), [], [time.perf_counter()]
    for tokens in [prompt[:, :-steps], *np.split(prompt[:, -steps:], steps, 1)]:
        logits.append(step(tokens))
        timestamps.append(time.perf_counter())
    prefill = (prompt.size - steps) / (timestamps[1] - timestamps[0])
    return prefill, steps / (timestamps[-1] - timestamps[1]), np.array(logits)


def main() -> None:
    parser = create_parser("decode", __doc__)
    add = parser.add_argument
    add("--model", default=generate.DEFAULT_MODEL)
    add("--bits", nargs="+", type=int, choices=[8, 4], default=[8, 4], help="besides float32")
    add("--prompt", type=int, default=128, help="tokens")
    add("--steps", type=int, default=64)
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    directory = generate.download_checkpoint(arguments.model)
    tokenizer = generate.Tokenizer.from_file(str(directory / "tokenizer.json"))
    text = Path(__file__).resolve().parents[2].joinpath("LICENSE").read_text()
    tokens = np.resize(
        tokenizer.encode(" ".join(text.split())).ids, (1, arguments.prompt + arguments.steps)
    )

    rows, expected = [], None
    for bits in [32, *arguments.bits]:
        with tempfile.TemporaryDirectory() as work_directory:
            options = directory, bits, arguments.threads, Path(work_directory)
            engines = {"tensmith": Tensmith(*options), "ONNX Runtime": peers.OnnxRuntime(*options)}
            llama_cpp = peers.LlamaCpp(*options) if peers.LlamaCpp.is_installed() else None
            rounds = {name: [] for name in engines} | ({"llama.cpp": []} if llama_cpp else {})
            for _ in range(arguments.rounds):
                for name, engine in engines.items():
                    rounds[name].append(run_round(engine, tokens, arguments.steps))
                if llama_cpp:
                    rounds["llama.cpp"].append(
                        (*llama_cpp.measure_rates(arguments.prompt, arguments.steps), None)
                    )
        expected = rounds["ONNX Runtime"][0][2] if expected is None else expected
        prefill, decoding = (
            [statistics.median(sample[index] for sample in samples) for samples in rounds.values()]
            for index in (0, 1)
        )
        error = np.linalg.norm(rounds["tensmith"][0][2] - expected) / np.linalg.norm(expected)
        size = engines["tensmith"].measure_weight_bytes()
        bound = load_runtime().peak_bytes_per_second(arguments.threads, size) / size
        rows.append([bits, prefill, decoding, bound, float(error)])
    caption = (
        f"Tokens per second of {arguments.model}, as {' / '.join(rounds)}, "
        f"for a prompt of {arguments.prompt} tokens and {arguments.steps} steps"
    )
    columns = {"Bits per weight": "", "Prefill": ".0f", "Decoding": ".0f"}
    columns |= {"Memory-bandwidth bound": ".0f", "Error": ".0e"}
    publish_tables({"speed": Table(caption, columns, rows)}, arguments, ["onnxruntime"])


if __name__ == "__main__":
    main()
