"""All use of PyTorch's private API. A missing name raises an error that names the version."""

import copy
import functools
import importlib
from typing import Any

import torch

_SUPPORTED_VERSION = "2.16"  # Keep in sync with pyproject.toml.
# Imported on first use, since Dynamo and Inductor take seconds to import.
_LOCATIONS = {
    "HigherOrderOperator": "_ops:HigherOrderOperator",
    "OpOverload": "_ops:OpOverload",
    "PythonPrinter": "utils._sympy.printers:PythonPrinter",
    "RestartAnalysis": "_dynamo.exc:RestartAnalysis",
    "TS2EPConverter": "_export.converter:TS2EPConverter",
    "TracingContext": "_guards:TracingContext",
    "aot_autograd": "_dynamo.backends.common:aot_autograd",
    "check_value": ":_check_value",
    "core_aten_decompositions": "_decomp:core_aten_decompositions",
    "from_dlpack": "_C:_from_dlpack",
    "get_decompositions": "_decomp:get_decompositions",
    "get_dispatch_mode_count": "_C:_len_torch_dispatch_stack",
    "get_storage_id": "_C:_storage_id",
    "has_storage": "_C:_has_storage",
    "inductor_config": "_inductor.config:",
    "is_channels_last_contiguous_or_false": "_prims_common:is_channels_last_contiguous_or_false",
    "is_traceable_wrapper_subclass": "utils._python_dispatch:is_traceable_wrapper_subclass",
    "is_tracing": "_C:_is_tracing",
    "list_mode_options": "_inductor:list_mode_options",
    "list_options": "_inductor:list_options",
    "load_torchscript": "jit._serialization:load",
    "make_boxed_func": "_functorch.aot_autograd:make_boxed_func",
    "pytree": "utils._pytree:",
    "unset_fake_temporarily": "_subclasses.fake_tensor:unset_fake_temporarily",
    "upsample_compute_output_size": "_decomp.decompositions:upsample_compute_output_size",
}


def _create_version_error(error: Exception) -> NotImplementedError:
    return NotImplementedError(
        f"tensmith needs the API of PyTorch {_SUPPORTED_VERSION}, got {torch.__version__}: {error}"
    )


def _get_attribute(owner: Any, *path: str) -> Any:
    try:
        return functools.reduce(getattr, path, owner)
    except AttributeError as error:
        raise _create_version_error(error) from error


def __getattr__(name: str) -> Any:
    if name not in _LOCATIONS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module_name, _, attribute = _LOCATIONS[name].partition(":")
    try:
        module = importlib.import_module(f"torch.{module_name}".rstrip("."))
    except ImportError as error:
        raise _create_version_error(error) from error
    return _get_attribute(module, attribute) if attribute else module


def get_schema(op: Any) -> Any:
    return _get_attribute(op, "_schema")


def clear_dispatch_cache(op: Any) -> None:
    _get_attribute(op, "_dispatch_cache").clear()


def is_view_tensor(tensor: torch.Tensor) -> bool:
    return bool(_get_attribute(tensor, "_is_view")())


def has_method(script_module: Any, name: str) -> bool:
    return bool(_get_attribute(script_module, "_c", "_has_method")(name))


def get_guard_code(program: Any) -> list[str]:
    return list(_get_attribute(program, "_guards_code"))


def copy_without_guards(program: Any, signature: Any, state_dict: Any, constants: Any) -> Any:
    """Returns a shallow copy of an ExportedProgram, with the other arguments substituted."""
    result = copy.copy(program)
    fields = ("_guards_code", "_graph_signature", "_state_dict", "_constants")
    values: list[Any] = [[], signature, state_dict, constants]
    for name, value in zip(fields, values, strict=True):
        _get_attribute(program, name)  # Assigning a removed field would silently do nothing.
        setattr(result, name, value)
    return result
