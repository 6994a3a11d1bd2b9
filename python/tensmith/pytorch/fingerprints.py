"""Detects changes to weights, usually without reading them.

A write through `.data`, NumPy or a raw pointer does not increment PyTorch's version counter.
"""

from collections.abc import Sequence

import torch

from tensmith.runtime import libraries


class WeightTracker:
    """Tracks CPU tensors. Not thread-safe."""

    def __init__(self) -> None:
        self._native_tracker = libraries.load_compiler().create_weight_tracker(
            torch.get_num_threads()
        )
        self.hashed_byte_count = 0  # In the latest call.

    def compute_fingerprints(self, weights: Sequence[torch.Tensor]) -> tuple[bytes, set[int]]:
        """Returns a key that covers dtypes, shapes, strides and values, and the indices of the
        weights that cannot be tracked."""
        key, self.hashed_byte_count, has_armed_watch = self._native_tracker(*weights)
        if not has_armed_watch:
            return key, set()
        # A GPU writes to pinned memory without a page fault. Pinning itself counts as a write.
        return key, {index for index, weight in enumerate(weights) if weight.is_pinned()}


def find_differences(keys: Sequence[bytes]) -> set[int]:
    """Returns the indices of the weights whose fingerprints differ among `keys`."""
    columns = zip(*(memoryview(key).cast("Q") for key in keys), strict=True)
    return {index for index, column in enumerate(columns) if len(set(column)) > 1}
