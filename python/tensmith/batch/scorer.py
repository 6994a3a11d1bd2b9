"""Decodes, runs and encodes one batch on a single worker."""

import itertools

import numpy as np

from tensmith.batch.encoder import EncodedRows, Encoder
from tensmith.batch.runner import Runner
from tensmith.batch.sources import Batch


class Scorer:
    """Thread-safe."""

    def __init__(self, runner: Runner, encoder: Encoder) -> None:
        self._runner, self._encoder = runner, encoder

    def encode_empty_result(self, has_header: bool = False) -> EncodedRows:
        """Encodes zero rows, which is not an empty file in every format."""
        return self._encoder.encode_outputs(self._runner.make_empty_outputs(), None, has_header)

    def score_batch(self, batch: Batch) -> list[EncodedRows]:
        if not batch.row_count:
            return [self.encode_empty_result(batch.has_header)]
        columns, passthrough = batch.decode_columns()
        results = []
        try:
            for outputs in self._runner.run_rows(columns):
                results.append(outputs)
        except ValueError as error:
            location = batch.describe_row(sum(len(outputs[0]) for outputs in results))
            raise ValueError(f"{location}, or a later one in its batch: {error}") from None
        encoded, start = [], 0
        for _, group in itertools.groupby(results, lambda outputs: [y.shape[1:] for y in outputs]):
            outputs = [
                parts[0] if len(parts) == 1 else np.concatenate(parts)
                for parts in zip(*group, strict=True)
            ]
            copied = None if passthrough is None else passthrough.slice(start, len(outputs[0]))
            encoded.append(self._encoder.encode_outputs(outputs, copied, batch.has_header))
            start += len(outputs[0])
        return encoded
