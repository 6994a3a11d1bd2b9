"""Orders a graph's nodes into stages that alternate between PyTorch and compiled partitions.

Even stages run in PyTorch and each odd stage is one partition. A node's stage is never below its
operands' stages, so there are no cycles, and the number of partitions is the smallest possible.
"""

import enum
import operator
from collections.abc import Container

from torch import fx

from tensmith.pytorch import nodes


class Placement(enum.Enum):
    PYTORCH = enum.auto()
    COMPILED = enum.auto()
    # Views and scalars cost nothing, so each stage that uses one recomputes it. PyTorch thus sees
    # the strides and the aliasing of eager mode, although a partition returns compact tensors.
    REPLICATED = enum.auto()


class Schedule:
    def __init__(
        self, graph: fx.Graph, fallbacks: Container[fx.Node], weights: Container[fx.Node]
    ) -> None:
        self.placements: dict[fx.Node, Placement] = {}
        for node in graph.nodes:
            self.placements[node] = self._choose_placement(node, fallbacks)
        self.stages: dict[fx.Node, int] = {}
        self._ordered = {
            node
            for node, placement in self.placements.items()
            if placement is Placement.PYTORCH
            and node.op == "call_function"
            and nodes.may_have_side_effects(node)
        }
        self._assign_earliest_stages()
        self._delay_constants(weights)

    def get_partitions(self) -> dict[int, list[fx.Node]]:
        """Returns the compiled nodes of each stage that has any, in graph order."""
        partitions: dict[int, list[fx.Node]] = {}
        for node, placement in self.placements.items():
            if placement is Placement.COMPILED:
                partitions.setdefault(self.stages[node], []).append(node)
        return dict(sorted(partitions.items()))

    def _choose_placement(self, node: fx.Node, fallbacks: Container[fx.Node]) -> Placement:
        if node.op != "call_function" or node in fallbacks or nodes.is_assertion(node):
            return Placement.PYTORCH
        if node.target is operator.getitem:
            return self.placements[node.all_input_nodes[0]]
        if nodes.is_view(node) or nodes.is_scalar(node):
            return Placement.REPLICATED
        return Placement.COMPILED

    def _is_valid_stage(self, node: fx.Node, stage: int) -> bool:
        placement = self.placements[node]
        return placement is Placement.REPLICATED or stage % 2 == (placement is Placement.COMPILED)

    def _get_operand_stage(self, node: fx.Node) -> int:
        return max((self.stages[operand] for operand in node.all_input_nodes), default=0)

    def _assign_earliest_stages(self) -> None:
        side_effect_stage = 0
        for node in self.placements:
            stage = self._get_operand_stage(node)
            stage += not self._is_valid_stage(node, stage)
            if node in self._ordered:
                stage = side_effect_stage = max(stage, side_effect_stage)
            self.stages[node] = stage

    def _delay_constants(self, weights: Container[fx.Node]) -> None:
        """Moves what depends only on weights and sizes to its first use, where it can be folded."""
        constants = set()
        for node in self.placements:
            if node.op == "placeholder":
                is_constant = node in weights or nodes.is_scalar(node)
            else:
                is_constant = node.op != "output" and node not in self._ordered
            if is_constant and all(operand in constants for operand in node.all_input_nodes):
                constants.add(node)
        for node in reversed(self.placements):
            is_movable = node in constants or self.placements[node] is Placement.REPLICATED
            if node.op == "call_function" and is_movable and node.users:
                stage = min(self.stages[user] for user in node.users)
                self.stages[node] = stage - (not self._is_valid_stage(node, stage))
        for node, placement in self.placements.items():
            if placement is Placement.REPLICATED or node.target is operator.getitem:
                self.stages[node] = self._get_operand_stage(node)
