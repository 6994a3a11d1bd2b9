"""Properties of the nodes of an ATen graph that decide where each can run."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tensmith._util.torch_private import HigherOrderOperator, OpOverload, get_schema, pytree
from tensmith.pytorch.reports import FallbackReason

aten = torch.ops.aten

_DTYPE_NAMES = """
    bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64
    float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz
"""
_DTYPES = frozenset(getattr(torch, name) for name in _DTYPE_NAMES.split())
_SCALAR_TYPES = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)
_LITERAL_TYPES = (float, str, torch.dtype, torch.device, torch.layout, torch.memory_format)
# Their result depends on the strides or the storage of the first operand, not only on its values.
_STORAGE_OPERATOR_NAMES = """
    as_strided as_strided_copy as_strided_scatter resize resize_as set sym_stride
    sym_storage_offset _reshape_alias _reshape_alias_copy
"""
_STORAGE_OPERATORS = frozenset(getattr(aten, name) for name in _STORAGE_OPERATOR_NAMES.split())


def get_value(node: fx.Node) -> Any:
    """Returns the fake tensor or symbolic scalar that tracing recorded for the result."""
    return node.meta.get("val")


def is_tensor(node: fx.Node) -> bool:
    return isinstance(get_value(node), torch.Tensor)


def is_scalar(node: fx.Node) -> bool:
    return isinstance(get_value(node), _SCALAR_TYPES)


def is_view(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.all_input_nodes[0])
    return isinstance(node.target, OpOverload) and node.target.is_view


def is_assertion(node: fx.Node) -> bool:
    target = node.target
    return isinstance(target, OpOverload) and _is_builtin(target) and not get_schema(target).returns


def _is_builtin(target: OpOverload) -> bool:
    return target.namespace in ("aten", "prims")


def may_have_side_effects(node: fx.Node) -> bool:
    """Custom and higher-order operators are opaque: they may draw random numbers or do I/O."""
    if isinstance(node.target, OpOverload):
        is_opaque = not _is_builtin(node.target)
        return is_opaque or is_assertion(node) or is_random(node.target, node.args, node.kwargs)
    return isinstance(node.target, HigherOrderOperator) or node.is_impure()


def is_random(target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Returns whether the call advances PyTorch's random number generator."""
    if not isinstance(target, OpOverload) or torch.Tag.nondeterministic_seeded not in target.tags:
        return False
    arguments = {argument.name: argument.default_value for argument in get_schema(target).arguments}
    arguments.update(zip(list(arguments), args, strict=False), **kwargs)
    has_zero_dropout = isinstance(rate := arguments.get("dropout_p"), int | float) and rate == 0
    is_inference = arguments.get("train") is False or arguments.get("training") is False
    return not (has_zero_dropout or is_inference)


def get_operator_name(node: fx.Node) -> str:
    """Looks through the wrappers that functionalization puts around operators with effects."""
    if isinstance(node.target, HigherOrderOperator):
        wrapped = [argument for argument in node.args[:2] if isinstance(argument, OpOverload)]
        return str(wrapped[0]) if wrapped else f"higher_order.{node.target.name()}"
    if isinstance(node.target, OpOverload):
        return str(node.target)
    return str(getattr(node.target, "__name__", node.target))


def has_supported_type(tensor: torch.Tensor) -> bool:
    return bool(
        tensor.dtype in _DTYPES
        and tensor.layout == torch.strided
        and tensor.device.type in ("cpu", "cuda")
        and not (tensor.is_nested or tensor.is_neg())
    )


def get_subgraph(node: fx.Node) -> fx.GraphModule | None:
    """Returns the body of a higher-order operator, if `node` is the attribute that holds one."""
    if node.op != "get_attr":
        return None
    attribute = operator.attrgetter(str(node.target))(node.graph.owning_module)
    return attribute if isinstance(attribute, fx.GraphModule) else None


def find_fallback_reasons(graph: fx.Graph) -> dict[fx.Node, FallbackReason]:
    """Finds the nodes that must run in PyTorch whether or not they have a converter."""
    reasons: dict[fx.Node, FallbackReason] = {}
    for node in graph.nodes:
        is_operator = node.op == "call_function" and node.target is not operator.getitem
        if is_operator and not is_assertion(node) and (reason := _find_reason(node, reasons)):
            reasons[node] = reason
    for node in reversed(graph.nodes):
        if _addresses_storage(node) or reasons.get(node) is FallbackReason.STORAGE_ACCESS:
            # A compiled result is compact, whereas operators such as slice_scatter keep the
            # strides and the whole storage of their operand.
            base = _get_view_base(node.all_input_nodes[0]) if node.all_input_nodes else node
            if base.op == "call_function" and is_tensor(base) and not _is_compact(get_value(base)):
                reasons.setdefault(base, FallbackReason.STORAGE_ACCESS)
    return reasons


def _find_reason(node: fx.Node, reasons: Mapping[fx.Node, FallbackReason]) -> FallbackReason | None:
    if is_random(node.target, node.args, node.kwargs):
        return FallbackReason.RANDOM
    for operand in node.all_input_nodes:
        if (body := get_subgraph(operand)) is not None:
            for reason in find_fallback_reasons(body.graph).values():
                return reason
        elif not _has_supported_value(operand):
            return FallbackReason.TENSOR_TYPE if is_tensor(operand) else FallbackReason.NO_CONVERTER
    for result in _iterate_used_results(node):
        if not _has_supported_value(result) or (result is not node and is_scalar(result)):
            return FallbackReason.TENSOR_TYPE if is_tensor(result) else FallbackReason.NO_CONVERTER
    if _addresses_storage(node) and not _reads_compiled_storage(node, reasons):
        return FallbackReason.STORAGE_ACCESS
    if _uses_integer_topk_indices(node):
        return FallbackReason.ARGUMENTS
    if not all(map(_is_supported_argument, pytree.tree_leaves((node.args, node.kwargs)))):
        is_wrapper = isinstance(node.target, HigherOrderOperator)
        return FallbackReason.NO_CONVERTER if is_wrapper else FallbackReason.ARGUMENTS
    return FallbackReason.ARGUMENTS if node.kwargs.get("pin_memory") else None


def _uses_integer_topk_indices(node: fx.Node) -> bool:
    """Ties are common among integers, and eager mode's order of them is its C++ library's."""
    if node.target is not aten.topk.default or get_value(node)[0].is_floating_point():
        return False
    return any(result.args[1] == 1 for result in _iterate_used_results(node))


def _iterate_used_results(node: fx.Node) -> Iterator[fx.Node]:
    if not isinstance(get_value(node), list | tuple):
        yield node
        return
    for user in node.users:
        if user.target is not operator.getitem:
            yield node
        elif user.users:
            yield user


def _has_supported_value(node: fx.Node) -> bool:
    return has_supported_type(get_value(node)) if is_tensor(node) else is_scalar(node)


def _is_supported_argument(argument: Any) -> bool:
    if isinstance(argument, int):
        return -(2**63) <= argument < 2**63
    return argument is None or isinstance(argument, (fx.Node, *_LITERAL_TYPES))


def _addresses_storage(node: fx.Node) -> bool:
    return getattr(node.target, "overloadpacket", None) in _STORAGE_OPERATORS


def _reads_compiled_storage(node: fx.Node, reasons: Mapping[fx.Node, FallbackReason]) -> bool:
    """Only a compiled, row-major result has a storage that is known at compile time. Dynamo does
    not guard on the storage offset of an input."""
    base = node.all_input_nodes[0]
    if node.target is not aten.as_strided.default or base.op != "call_function" or is_view(base):
        return False
    producer = base.all_input_nodes[0] if base.target is operator.getitem else base
    value = get_value(base)
    is_row_major = get_memory_order(value) == list(range(value.ndim))
    return producer not in reasons and is_row_major and _is_compact(value)


def _get_view_base(node: fx.Node) -> fx.Node:
    while is_view(node) or node.target is aten._unsafe_view.default:
        node = node.all_input_nodes[0]
    return node


def _is_compact(tensor: torch.Tensor) -> bool:
    """Returns whether the storage holds exactly the tensor's elements."""
    if tensor.layout != torch.strided:
        return False
    byte_count = tensor.numel() * tensor.element_size()
    return bool(statically_known_true(tensor.untyped_storage().nbytes() == byte_count))


def get_memory_order(tensor: torch.Tensor) -> list[int]:
    """Returns the axes from the largest stride to the smallest."""

    def get_hint(stride: int | torch.SymInt) -> float:
        hint = stride.node.hint if isinstance(stride, torch.SymInt) else stride
        return float("inf") if hint is None else hint

    return sorted(range(tensor.ndim), key=lambda axis: -get_hint(tensor.stride(axis)))
