"""Extracts one partition as a separate graph, and emits the call to it."""

from collections.abc import Callable, Collection, Container
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_symbols, statically_known_true

from tensmith.pytorch import nodes
from tensmith.pytorch.schedule import Placement, Schedule

aten = torch.ops.aten

_SIZE_QUERIES = (aten.sym_size.int, aten.sym_numel.default)


class Partition:
    """The compiled nodes of one stage, with the views and scalars that they recompute.

    A size that is passed as a number is data to the compiler. So a size is read from an input
    that has it as an extent, or else is passed as the first extent of an empty tensor.
    """

    def __init__(self, schedule: Schedule, stage: int, members: Collection[fx.Node]) -> None:
        self.stage = stage
        self.inputs: list[fx.Node] = []
        self._members = members
        self._extents: dict[Any, tuple[fx.Node, int]] = {}
        self._sizes_from_extents: dict[fx.Node, tuple[fx.Node, int]] = {}
        body = self._collect_operands(schedule)
        self.body = [node for node in schedule.placements if node in body]
        tensors = [nodes.get_value(node) for node in self.body if nodes.is_tensor(node)]
        self._size_inputs = _find_sizes(self.inputs, tensors)
        devices = (tensor.device for tensor in tensors if tensor.device.type != "cpu")
        self.device: torch.device = next(devices, torch.device("cpu"))
        self.outputs: list[fx.Node] = []

    def _collect_operands(self, schedule: Schedule) -> set[fx.Node]:
        body, visited = set(self._members), set(self._members)
        # Scalars are visited last, when the extents of the inputs are known.
        scalars: list[fx.Node] = []
        others: list[fx.Node] = []

        def enqueue_operands(node: fx.Node) -> None:
            for operand in node.all_input_nodes:
                if operand not in visited:
                    visited.add(operand)
                    (scalars if nodes.is_scalar(operand) else others).append(operand)

        for member in self._members:
            enqueue_operands(member)
        while others or scalars:
            node = (others or scalars).pop()
            value = nodes.get_value(node)
            if isinstance(value, torch.SymInt) and value.node.expr in self._extents:
                self._sizes_from_extents[node] = self._extents[value.node.expr]
            elif self._is_recomputed(node, schedule):
                body.add(node)
                enqueue_operands(node)
            else:
                self.inputs.append(node)
                for axis, extent in enumerate(getattr(value, "shape", ())):
                    if isinstance(extent, torch.SymInt):
                        self._extents.setdefault(extent.node.expr, (node, axis))
        return body

    def _is_recomputed(self, node: fx.Node, schedule: Schedule) -> bool:
        if node.op == "get_attr":
            is_literal = all(user.target is aten.lift_fresh_copy.default for user in node.users)
            return is_literal or nodes.get_subgraph(node) is not None
        is_earlier_size = node.target in _SIZE_QUERIES and schedule.stages[node] < self.stage
        return schedule.placements[node] is Placement.REPLICATED and not is_earlier_size

    def select_outputs(self, used_outside: Container[fx.Node]) -> None:
        self.outputs = [node for node in self._members if node in used_outside]

    def extract_module(self, root: fx.GraphModule) -> tuple[fx.GraphModule, dict[str, fx.Node]]:
        """Returns the partition's graph, and the original of each of its nodes by name.

        A compiled model returns row-major tensors, so each output has its axes in memory order.
        """
        graph = fx.Graph()
        copies = {node: graph.placeholder(f"input_{i}") for i, node in enumerate(self.inputs)}
        for node in self.inputs:
            value = copies[node].meta["val"] = nodes.get_value(node)
            if node in self._size_inputs:
                with nodes.get_value(self.outputs[0]).fake_mode:
                    copies[node].meta["val"] = torch.empty((value, 0), dtype=torch.uint8)
                copies[node] = _add_node(graph, value, aten.sym_size.int, copies[node], 0)
        for node, (tensor, axis) in self._sizes_from_extents.items():
            value = nodes.get_value(node)
            copies[node] = _add_node(graph, value, aten.sym_size.int, copies[tensor], axis)
        for node in self.body:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        results = []
        for node in self.outputs:
            value, result = nodes.get_value(node), copies[node]
            if (order := nodes.get_memory_order(value)) != sorted(order):
                result = _add_node(graph, value.permute(order), aten.permute.default, result, order)
            results.append(result)
        graph.output(tuple(results))
        return fx.GraphModule(root, graph), {copies[node].name: node for node in self.body}

    def emit_call(
        self, graph: fx.Graph, function: Callable[..., Any], values: dict[fx.Node, fx.Node]
    ) -> None:
        """Appends a call of `function` to `graph`, and adds the outputs to `values`."""
        options = {"dtype": torch.uint8, "device": self.device}
        arguments = [
            graph.call_function(torch.empty, ((values[node], 0),), options)
            if node in self._size_inputs
            else values[node]
            for node in self.inputs
        ]
        results = fx.Proxy(graph.call_function(function, tuple(arguments)))
        for index, node in enumerate(self.outputs):
            result = results[index]
            if (order := nodes.get_memory_order(nodes.get_value(node))) != sorted(order):
                result = result.permute([order.index(axis) for axis in range(len(order))])
            values[node] = result.node


def _find_sizes(inputs: list[fx.Node], tensors: list[torch.Tensor]) -> set[fx.Node]:
    """Returns the scalar `inputs` that are non-negative and occur in the shapes of `tensors`."""
    integers = [node for node in inputs if isinstance(nodes.get_value(node), torch.SymInt)]
    symbols = set(free_symbols([tensor.shape for tensor in tensors])) if integers else set()
    return {
        node
        for node in integers
        if set(free_symbols(value := nodes.get_value(node))) <= symbols
        and statically_known_true(value >= 0)
    }


def _add_node(graph: fx.Graph, value: Any, target: Any, *arguments: Any) -> fx.Node:
    node = graph.call_function(target, arguments)
    node.meta["val"] = value
    return node
