"""Parses device names."""

from tensmith.runtime import libraries


def get_target_device(target: str) -> str:
    """Returns "cpu" or the device kind, for a target in the canonical form of `Model.target`."""
    for entry in target.split(", "):
        kind = entry.partition(" ")[0]
        if kind in ("native", "llvm"):
            break
        if kind in ("cuda", "opencl") or libraries.load_runtime().is_device(kind):
            return kind
    return "cpu"


def parse_device_name(device: str) -> tuple[str, int]:
    if not isinstance(device, str):
        raise TypeError(f"device must be a name such as 'cuda' or 'cuda:1', not {device!r}")
    name, colon, index = device.partition(":")
    if colon and not (index.isdecimal() and len(index) < 9):
        raise ValueError(f"device must be a name such as 'cuda' or 'cuda:1', not {device!r}")
    return name, int(index or 0)
