"""Serializes an FX graph of ATen operators as the lists and dicts that the ATen frontend reads."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any

import sympy
import torch
from torch import fx

from tensmith._util.torch_private import (
    HigherOrderOperator,
    OpOverload,
    get_schema,
    is_channels_last_contiguous_or_false,
    is_view_tensor,
    pytree,
)

Description = dict[str, Any]

_NUMBER_TYPES = (
    ((bool, torch.SymBool), torch.bool),
    ((int, torch.SymInt), torch.int64),
    ((float, torch.SymFloat), torch.float64),
    ((complex,), torch.complex128),
)
_POSITIONAL_NAMES = ("self", "other", "third", "fourth")
_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge", "searchsorted", "bucketize"}


def make_reference(name: str, result: int = 0) -> Description:
    return {"value": name, "result": result}


def make_number_node(name: str, target: str, dtype: str, /, **arguments: Any) -> Description:
    """Creates a node that is not in the FX graph, with a scalar result or none."""
    return {
        "name": name,
        "target": target,
        "arguments": arguments,
        "results": [(dtype, [])] if dtype else [],
        "working_dtype": "int64",
    }


def get_reference(node: fx.Node) -> Description:
    if node.target is operator.getitem:
        source, index = node.args
        assert isinstance(source, fx.Node) and isinstance(index, int)
        return make_reference(source.name, index % len(source.meta["val"]))
    return make_reference(node.name)


def describe_graph(
    module: fx.GraphModule, weights: Mapping[str, torch.Tensor], skipped: Iterable[str] = ()
) -> Description:
    """Placeholders become parameters, except for those in `weights` and `skipped`."""
    tensors = dict(weights)
    absent = {*weights, *skipped}
    parameters, nodes = {}, []
    results: Description = {}
    for node in module.graph.nodes:
        if node.op == "placeholder":
            if node.name not in absent:
                parameters[node.name] = _describe_type(node.meta["val"])
        elif node.op == "get_attr":
            if isinstance(attribute := _get_attribute(node), torch.Tensor):
                tensors[node.name] = attribute
        elif node.op == "output":
            for value in pytree.tree_leaves(node.args[0]):
                name = f"output_{len(results)}"
                if isinstance(value, fx.Node):
                    results[name] = get_reference(value)
                elif isinstance(value, int | float):
                    dtype = _format_name(_get_dtype(value))
                    nodes.append(make_number_node(name, "python.pos.number", dtype, self=value))
                    results[name] = make_reference(name)
        elif node.target is not operator.getitem:
            nodes.append(_describe_node(node))
    return {
        "parameters": parameters,
        "weights": {name: make_dense_weight(name, tensor) for name, tensor in tensors.items()},
        "nodes": nodes,
        "results": results,
    }


def _get_attribute(node: fx.Node) -> Any:
    return operator.attrgetter(str(node.target))(node.graph.owning_module)


def make_dense_weight(name: str, tensor: torch.Tensor) -> torch.Tensor:
    """Copies `tensor` only if its storage is not its values in row-major order."""
    if tensor.is_meta or tensor.layout != torch.strided or tensor.is_quantized:
        raise NotImplementedError(f"the weight {name!r} is not a dense tensor with values")
    return tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()


def _format_name(value: object) -> str:
    return str(value).removeprefix("torch.")


def _get_dtype(value: Any) -> torch.dtype:
    if isinstance(value, torch.Tensor):
        return value.dtype
    for kinds, dtype in _NUMBER_TYPES:
        if isinstance(value, kinds):
            return dtype
    raise NotImplementedError(f"a value of type {type(value).__name__} is not supported")


def _to_polynomial(extent: int | torch.SymInt) -> list[tuple[int, list[str]]] | None:
    expression = extent.node.expr if isinstance(extent, torch.SymInt) else sympy.Integer(extent)
    terms = []
    for term in sympy.Add.make_args(expression):
        coefficient, factors = term.as_coeff_mul()
        powers = [factor.as_base_exp() for factor in factors]
        if not coefficient.is_Integer or not all(b.is_Symbol and e.is_Integer for b, e in powers):
            return None
        terms.append((int(coefficient), [str(b) for b, e in powers for _ in range(e)]))
    return terms


def _describe_type(value: Any) -> tuple[str, list[Any]]:
    return _format_name(_get_dtype(value)), [
        _to_polynomial(extent) for extent in getattr(value, "shape", ())
    ]


def _describe_argument(value: Any) -> Any:
    if isinstance(value, fx.Node):
        if value.op == "get_attr" and isinstance(body := _get_attribute(value), fx.GraphModule):
            return describe_graph(body, {})
        return get_reference(value)
    if isinstance(value, list | tuple):
        return [_describe_argument(item) for item in value]
    if isinstance(value, complex):
        return {"real": value.real, "imaginary": value.imag}
    return value if value is None or isinstance(value, int | float | str) else _format_name(value)


def _get_argument_names(target: Any) -> list[str]:
    names = [argument.name for argument in get_schema(target).arguments]
    return names if "self" in names else ["self" if name == "input" else name for name in names]


def _get_named_arguments(node: fx.Node) -> dict[str, Any]:
    if not isinstance(node.target, OpOverload):
        return dict(zip(_POSITIONAL_NAMES, node.args, strict=False))
    schema = get_schema(node.target).arguments
    values = {a.name: a.default_value for a in schema}
    values.update(zip(list(values), node.args, strict=False), **node.kwargs)
    named = dict(zip(_get_argument_names(node.target), values.values(), strict=True))
    if str(node.target).startswith("aten.upsample_nearest"):  # Its result depends on the layout.
        named["is_channels_last"] = is_channels_last_contiguous_or_false(
            _get_traced_value(named["self"])
        )
    return named


def _get_tensor_arguments(node: fx.Node) -> list[str]:
    if not isinstance(node.target, OpOverload):
        return []
    named = zip(_get_argument_names(node.target), get_schema(node.target).arguments, strict=True)
    return [name for name, argument in named if "Tensor" in str(argument.type)]


def _get_target_name(node: fx.Node) -> str:
    if node.target is torch.ops.aten.as_strided.default:
        base = _get_traced_value(node.args[0])
        if not base.is_contiguous() or base.storage_offset() != 0 or is_view_tensor(base):
            return "aten.as_strided.default of a view"
    if isinstance(node.target, OpOverload):
        return str(node.target)
    name = getattr(node.target, "__name__", str(node.target))
    if isinstance(node.target, HigherOrderOperator):
        return f"higher_order.{name}.default"
    return f"python.{name.removeprefix('_sym_').rstrip('_')}.number"


def _get_traced_value(value: Any) -> Any:
    return value.meta.get("val") if isinstance(value, fx.Node) else value


def _get_compute_dtype(node: fx.Node, target: str, results: list[Any]) -> str:
    if target.split(".")[1] not in _COMPARISONS:
        return next((_format_name(_get_dtype(value)) for value in results if value is not None), "")
    operands = [_get_traced_value(value) for value in node.args[:2]]
    if not any(isinstance(value, torch.Tensor) for value in operands):
        return _format_name(torch.promote_types(*map(_get_dtype, operands)))
    # Promotion looks only at each operand's type, and at whether it is a number or has axes.
    meta_operands = [
        torch.empty((1,) * value.ndim, dtype=value.dtype, device="meta")
        if isinstance(value, torch.Tensor)
        else {torch.bool: False, torch.int64: 0, torch.float64: 0.0}.get(_get_dtype(value), 0j)
        for value in operands
    ]
    return _format_name(torch.result_type(*meta_operands))


def _describe_node(node: fx.Node) -> Description:
    value = _get_traced_value(node)
    if isinstance(value, list | tuple):
        results = list(value)
        used = {get_reference(user)["result"] for user in node.users if user.users}
    else:
        results, used = [value], {0}
    target = _get_target_name(node)
    return {
        "name": node.name,
        "target": target,
        "arguments": {
            name: _describe_argument(item) for name, item in _get_named_arguments(node).items()
        },
        "tensor_arguments": _get_tensor_arguments(node),
        "results": [
            _describe_type(result) if index in used and result is not None else None
            for index, result in enumerate(results)
        ],
        "working_dtype": _get_compute_dtype(node, target, results),
    }
