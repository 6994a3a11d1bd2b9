"""Detects a model's format, and converts it to the input of a native frontend."""

import importlib.util
import os
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

# Formats by suffix. A file with any other suffix is read as ONNX.
_FORMATS = {
    ".onnx": "onnx",
    ".pt2": "pytorch",
    ".pt": "pytorch",
    ".pth": "pytorch",
    ".zip": "pytorch",
    ".h5": "keras",
    ".keras": "keras",
    ".pb": "pb",
    ".tflite": "tflite",
    ".pdmodel": "paddle",
    ".relay": "relay",
}
FORMAT_NAMES = tuple(dict.fromkeys(_FORMATS.values()))
FRONTEND_PACKAGES = ("torch",)


class Source(NamedTuple):
    format: Literal["onnx_file", "onnx", "aten", "kernel"]
    content: Any


def detect_format(path: str | os.PathLike[str]) -> str | None:
    return _FORMATS.get(os.path.splitext(os.fsdecode(path))[1].lower())


def load_source(
    model: Any, shapes: Mapping[str, Any] | None = None, format: str | None = None
) -> Source:
    """Dispatches on type names, to avoid importing onnx or torch.

    Only TorchScript needs `shapes`, since it does not record its inputs.
    """
    if isinstance(model, Source):
        return model
    if isinstance(model, str | os.PathLike):
        return _load_file(model, shapes, format or detect_format(model) or "onnx")
    if type(model).__name__ == "ModelProto":
        return Source("onnx", model.SerializeToString())
    if type(model).__name__ == "ExportedProgram":
        from tensmith.compiler.frontends.pytorch import exported

        return Source("aten", exported.describe_program(model))
    raise TypeError(
        f"cannot compile a {type(model).__name__}: pass a path, an onnx.ModelProto or the result "
        "of torch.export.export"
    )


def _load_file(
    path: str | os.PathLike[str], shapes: Mapping[str, Any] | None, format: str
) -> Source:
    if format == "onnx":
        return Source("onnx_file", os.fsencode(path))
    if format != "pytorch":
        raise NotImplementedError(f"{format} models cannot be read; convert the model to ONNX")
    require_package("torch", "reading a PyTorch model")
    from tensmith.compiler.frontends.pytorch import exported, torchscript

    records = _list_archive_records(path)
    if "constants.pkl" in records:
        is_traced = "traced_inputs.pkl" in records
        return Source("aten", torchscript.describe_file(path, shapes, is_traced))
    if "data.pkl" in records:
        raise ValueError(
            f"{os.fspath(path)} comes from torch.save, which keeps weights but not the "
            "computation; save the model with torch.export.save"
        )
    return load_source(exported.load_program(path))


def _list_archive_records(path: str | os.PathLike[str]) -> set[str]:
    """All PyTorch formats are zip archives of one directory, and differ in its entries."""
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            return {name.partition("/")[2] for name in archive.namelist()}
    except zipfile.BadZipFile:
        return set()


def require_package(name: str, purpose: str) -> None:
    if importlib.util.find_spec(name) is None:
        raise ModuleNotFoundError(
            f"{purpose} needs the {name} package, which is not installed", name=name
        )
