"""Calls custom ops on PyTorch tensors, and registers them as traceable `torch.library` ops."""

import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from tensmith._util.torch_private import (
    check_value,
    from_dlpack,
    get_dispatch_mode_count,
    is_tracing,
)
from tensmith.runtime import libraries
from tensmith.runtime.custom_ops import schema
from tensmith.runtime.custom_ops.schema import OpSchema, Type

_BASE_TENSOR_TYPES = (torch.Tensor, torch.nn.Parameter)


def call_op(op: OpSchema, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
    if not torch.compiler.is_compiling() and _may_skip_dispatch(inputs):
        outputs = op.run(attributes, schema.thread_count or torch.get_num_threads(), None, *inputs)
        return _pack_results(op, [from_dlpack(y.__dlpack__()) for y in outputs])
    inputs = [x if x is None or isinstance(x, torch.Tensor) else torch.tensor(x) for x in inputs]
    if torch.onnx.is_in_onnx_export() and not torch.jit.is_tracing():
        return _emit_onnx_node(op, inputs, attributes)
    traceable = getattr(getattr(torch.ops, op.namespace), op.__name__)
    return traceable(*op.group_inputs(inputs).values(), **attributes)


def _may_skip_dispatch(inputs: Sequence[Any]) -> bool:
    """Whether all inputs are base CPU tensors, with no autograd, dispatch mode or tracer."""
    for x in inputs:
        if x is not None and (
            type(x) not in _BASE_TENSOR_TYPES
            or not x.is_cpu
            or (x.requires_grad and torch.is_grad_enabled())
        ):
            return False
    return not (get_dispatch_mode_count() or is_tracing())


def _run_op(op: OpSchema, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
    device = _get_device(inputs)
    allocations = []

    def allocate_tensor(shape: Sequence[int], dtype: str) -> torch.Tensor:
        allocations.append(torch.empty(shape, dtype=getattr(torch, dtype), device=device))
        return allocations[-1]

    dense = [None if x is None else x.detach().contiguous() for x in inputs]
    threads = schema.thread_count or torch.get_num_threads()
    if device.type == "cuda":
        with torch.cuda.device(device):
            op.run(attributes, threads, allocate_tensor, *dense)
    else:
        op.run(attributes, threads, allocate_tensor, *dense)
    return _pack_results(op, allocations)


def _pack_results(op: OpSchema, tensors: Sequence[torch.Tensor]) -> Any:
    return tensors[0] if len(op.outputs) == 1 else tuple(tensors[: len(op.outputs)])


def _infer_output_types(
    op: OpSchema, inputs: Sequence[Any], attributes: Mapping[str, Any]
) -> list[Type]:
    symbols = [s for x in inputs if x is not None for s in x.shape if not isinstance(s, int)]
    types = [
        None if x is None else (x.dtype, [s if isinstance(s, int) else None for s in x.shape])
        for x in inputs
    ]
    outputs, conditions = op.infer_types(types, attributes, symbols, (torch.sym_min, torch.sym_max))
    for holds, message in conditions:
        check_value(holds, lambda message=message: f"{op.name}: {message}")
    return [(getattr(torch, dtype), shape) for dtype, shape in outputs]


def _create_fake_outputs(op: OpSchema, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
    types, device = _infer_output_types(op, inputs, attributes), _get_device(inputs)
    return _pack_results(
        op, [torch.empty(shape, dtype=dtype, device=device) for dtype, shape in types]
    )


def _emit_onnx_node(op: OpSchema, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
    dtypes, shapes = zip(*_infer_output_types(op, inputs, attributes), strict=True)
    outputs = torch.onnx.ops.symbolic_multi_out(
        op.name, inputs, dict(attributes), dtypes=dtypes, shapes=shapes, version=op.version
    )
    return _pack_results(op, outputs)


def _get_device(inputs: Sequence[Any]) -> Any:
    return next((x.device for x in inputs if x is not None), torch.device("cpu"))


def _format_schema(op: OpSchema) -> str:
    """A default that a schema cannot express becomes None, which also selects the default."""
    parts = []
    declared = op.__signature__.parameters.values()
    for (name, kind, _), parameter in zip(op.parameters, declared, strict=True):
        if parameter.kind is inspect.Parameter.KEYWORD_ONLY and "*" not in parts:
            parts.append("*")
        default = parameter.default
        if default is inspect.Parameter.empty:
            parts.append(f"{kind} {name}")
        elif isinstance(default, int | float) and math.isfinite(default):
            parts.append(f"{kind} {name}={default!r}")
        else:
            parts.append(f"{kind.rstrip('?')}? {name}=None")
    results = ", ".join(["Tensor"] * len(op.outputs))
    return f"({', '.join(parts)}) -> {results if len(op.outputs) == 1 else f'({results})'}"


def register_op(op: OpSchema) -> None:
    """Skips an op that PyTorch already defines; compiled models still use `op` for it."""
    op.call_on_torch = call_op
    if hasattr(getattr(torch.ops, op.namespace), op.__name__):
        return

    def run_kernel(*arguments: Any, **keywords: Any) -> Any:
        return _run_op(op, *op.bind_arguments(arguments, keywords))

    def run_fake_kernel(*arguments: Any, **keywords: Any) -> Any:
        return _create_fake_outputs(op, *op.bind_arguments(arguments, keywords))

    name = f"{op.namespace}::{op.__name__}"
    torch.library.custom_op(
        name, run_kernel, mutates_args=(), schema=_format_schema(op)
    ).register_fake(run_fake_kernel)


# The first call on tensors imports this module, even while torch.compile is tracing it.
for _name in libraries.load_runtime().loaded_ops():
    register_op(schema.op_cache.get(_name) or OpSchema(libraries.load_runtime().describe_op(_name)))
