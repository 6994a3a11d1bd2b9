"""Finds the inputs of an exported program whose memory layout affects a result.

Tracing fixes the strides and the storage offset of the example inputs, and records no guard.
"""

import torch
from torch import fx
from torch.export import ExportedProgram

from tensmith._util.torch_private import OpOverload, get_schema

_ATEN = torch.ops.aten
_STRIDED_OPERATORS = (
    _ATEN.as_strided,
    _ATEN.as_strided_,
    _ATEN.as_strided_copy,
    _ATEN.as_strided_scatter,
)


def _get_storage_offset(node: fx.Node, schema: torch.FunctionSchema) -> object:
    names = (argument.name for argument in schema.arguments)
    return {**dict(zip(names, node.args, strict=False)), **node.kwargs}.get("storage_offset")


def find_strided_inputs(program: ExportedProgram) -> dict[str, bool]:
    """Returns, for each input whose strides matter, whether its storage offset does too.

    `program` must not be decomposed yet, as decompositions use as_strided for any layout.
    """
    # Each entry is a tensor whose strides matter, and whether its storage offset does.
    pending = [
        (node.all_input_nodes[0], _get_storage_offset(node, get_schema(node.target)) is not None)
        for node in program.graph.nodes
        if getattr(node.target, "overloadpacket", None) in _STRIDED_OPERATORS
    ]
    visited = set()
    while pending:
        if (entry := pending.pop()) in visited:
            continue
        visited.add(entry)
        node, reads_offset = entry
        if not isinstance(node.target, OpOverload):
            continue
        if any(result.alias_info for result in get_schema(node.target).returns):
            pending.append((node.all_input_nodes[0], reads_offset))
        elif torch.Tag.pointwise in node.target.tags and "memory_format" not in node.kwargs:
            # The result has new storage, with the axes in the same order as the operands.
            pending += [(operand, False) for operand in node.all_input_nodes]
    inputs = set(program.graph_signature.user_inputs)
    return {node.name: (node, True) in visited for node, _ in visited if node.name in inputs}
