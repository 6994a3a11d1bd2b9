"""Compiles a small convolutional network, loads the library, and classifies handwritten digits."""

import statistics
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import tensmith
from numpy.typing import NDArray

DEMO_DIRECTORY = Path(__file__).parent
PRINTED_IMAGE_COUNT = 4
SHADES = " .:*#"


def print_predictions(images: NDArray[np.float32], probabilities: NDArray[np.float32]) -> None:
    shades = np.rint(images[:, 0] * (len(SHADES) - 1)).astype(int)
    for row in shades.swapaxes(0, 1):
        print("  ".join("".join(SHADES[pixel] * 2 for pixel in line) for line in row).rstrip())
    captions = (f"{row.argmax()} ({row.max():.1%})".center(16) for row in probabilities)
    print("  ".join(captions).rstrip())


def measure_microseconds(model: tensmith.Model, images: NDArray[np.float32]) -> float:
    return statistics.median(timeit.repeat(lambda: model(images), number=1, repeat=200)) * 1e6


def main() -> None:
    with np.load(DEMO_DIRECTORY / "held_out.npz") as held_out:
        images, labels = held_out["images"], held_out["labels"]

    with tempfile.TemporaryDirectory() as directory:
        library = Path(directory) / "digits.so"
        start = time.perf_counter()
        tensmith.compile(DEMO_DIRECTORY / "digits.onnx").save(library)
        compiled = time.perf_counter()
        model = tensmith.load(library)
        loaded = time.perf_counter()
        print(f"Compiled digits.onnx in {compiled - start:.2f} s, for {model.target}")
        size = library.stat().st_size / 1000
        print(f"Loaded the {size:.0f} KB library in {(loaded - compiled) * 1000:.1f} ms")
    print(f"{model.inputs[0]} -> {model.outputs[0]}\n")

    probabilities = model(images)
    print_predictions(images[:PRINTED_IMAGE_COUNT], probabilities[:PRINTED_IMAGE_COUNT])
    correct_count = np.count_nonzero(probabilities.argmax(axis=1) == labels)
    print(f"\n{correct_count} of {len(labels)} held-out digits are classified correctly")
    for batch in (1, len(images)):
        microseconds = measure_microseconds(model, images[:batch])
        print(f"A batch of {batch} takes {microseconds:.1f} microseconds")


if __name__ == "__main__":
    main()
