"""Types for annotations, which generated stubs use too."""

from typing import Protocol


class SupportsDLPack(Protocol):
    """What a tensor parameter accepts: a NumPy, PyTorch or JAX array, a Tensor and the like."""

    # Producers agree on this name, but not on how to annotate it.
    @property
    def __dlpack__(self) -> object: ...
