"""Loads TorchScript files, and converts them to exported programs."""

import os
import warnings
from collections.abc import Mapping
from typing import Any

import torch

from tensmith._util import torch_private
from tensmith.compiler.frontends.pytorch.describe import Description
from tensmith.compiler.frontends.pytorch.exported import describe_program

# The converter runs the model once, so a dynamic size needs a value that most models can take.
_SAMPLE_BATCH, _SAMPLE_SIZE = 2, 64


def describe_file(
    path: str | os.PathLike[str], shapes: Mapping[str, Any] | None, is_traced: bool
) -> Description:
    """The inputs take the names in `shapes`: by position, unless they match the model's."""
    name = os.fspath(path)
    module = _load_module(name, is_traced)
    parameters = module.forward.schema.arguments[1:]
    names = [parameter.name for parameter in parameters]
    required_count = sum(not parameter.has_default_value() for parameter in parameters)
    shapes = shapes or {}
    if not required_count <= len(shapes) <= len(names):
        raise ValueError(
            f"{name} is TorchScript, which needs a shape (--input-shapes) for each of its "
            f"inputs: {', '.join(names)}"
        )
    names = names[: len(shapes)]
    if set(shapes) != set(names):
        names = list(shapes)
    types = [value.type() for value in module.forward.graph.inputs()][1:]
    samples = tuple(
        _create_sample_input(shapes[n], kind) for n, kind in zip(names, types, strict=False)
    )
    description = describe_program(_convert_module(module, samples, name), names)
    for input_name, (_, sizes) in zip(names, description["parameters"].values(), strict=False):
        for axis, (size, terms) in enumerate(zip(shapes[input_name], sizes, strict=True)):
            if _is_dynamic(size) and not any(symbols for _, symbols in terms):
                raise ValueError(f"{name} works for only one size of axis {axis} of {input_name!r}")
    return description


def _is_dynamic(size: Any) -> bool:
    return size is None or isinstance(size, str) or size < 0


def _create_sample_input(shape: Any, recorded: Any) -> torch.Tensor:
    """A traced model records its input dtypes and sizes. A scripted one gets float32."""
    is_tensor = isinstance(recorded, torch.TensorType)
    traced = (recorded.sizes() if is_tensor else None) or []
    sizes = []
    for axis, size in enumerate(shape):
        if _is_dynamic(size):
            # The converter would specialize on a size of 0 or 1.
            is_usable = axis < len(traced) and traced[axis] > 1
            size = traced[axis] if is_usable else _SAMPLE_SIZE if axis else _SAMPLE_BATCH
        sizes.append(size)
    return torch.zeros(sizes, dtype=(recorded.dtype() if is_tensor else None) or torch.float32)


def _load_module(path: str, is_traced: bool) -> Any:
    load = torch_private.load_torchscript

    with warnings.catch_warnings(), open(path, "rb") as file:
        warnings.simplefilter("ignore")
        try:
            module = load(file, map_location="cpu", _restore_shapes=is_traced).eval()
        except Exception as error:
            raise ValueError(f"cannot read {path} as TorchScript: {error}") from error
    if not torch_private.has_method(module, "forward"):
        raise ValueError(f"{path} has no forward method")
    return module


def _convert_module(module: Any, samples: tuple[torch.Tensor, ...], path: str) -> Any:
    converter_class = torch_private.TS2EPConverter

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return converter_class(module, samples, {}).convert()
    except Exception as error:
        input_types = ", ".join(f"{x.dtype}{list(x.shape)}" for x in samples).replace("torch.", "")
        reason = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise ValueError(
            f"PyTorch cannot convert {path} for the inputs {input_types}: {reason}. "
            "Check the shapes, or save the model with torch.export.save"
        ) from error
