"""Turns an ATen graph into a function that calls compiled partitions and PyTorch operators."""

import contextlib
import functools
import operator
from collections.abc import Callable, Container, Iterable
from typing import Any, NamedTuple

from torch import fx

from tensmith._util.torch_private import HigherOrderOperator, unset_fake_temporarily
from tensmith.compiler.frontends.pytorch.describe import describe_graph
from tensmith.pytorch import nodes
from tensmith.pytorch.boundary import Partition
from tensmith.pytorch.compiled_partition import CompiledPartition, CompileFunction
from tensmith.pytorch.eager import create_eager_function
from tensmith.pytorch.reports import Fallback, FallbackReason, GraphReport
from tensmith.pytorch.schedule import Placement, Schedule
from tensmith.runtime import libraries

# Indexed by RejectedNode::Cause.
_REJECTION_REASONS = (
    FallbackReason.NO_CONVERTER,
    FallbackReason.ARGUMENTS,
    FallbackReason.COMPILER_ERROR,
)
_CONTROL_FLOW_OPERATORS = ("cond", "invoke_subgraph", "map_impl", "scan", "while_loop")


class _Plan(NamedTuple):
    schedule: Schedule
    pytorch_nodes: set[fx.Node]  # Includes the partitions' outputs.
    modules: dict[Partition, fx.GraphModule]


def partition_graph(
    module: fx.GraphModule,
    weights: Container[fx.Node],
    compile_source: CompileFunction,
    report: GraphReport,
) -> Callable[..., Any]:
    """`weights` are the placeholders and attributes that may be compiled as constants."""
    fallbacks = {
        node: Fallback(nodes.get_operator_name(node), reason)
        for node, reason in nodes.find_fallback_reasons(module.graph).items()
    }
    plan = _create_plan(module, weights, fallbacks)
    report.fallbacks += [
        fallbacks[node] for node in module.graph.nodes if node in fallbacks and _is_reported(node)
    ]
    functions = {}
    for partition, submodule in plan.modules.items():
        operators = [nodes.get_operator_name(node) for node in filter(_is_reported, partition.body)]
        weight_indices = [index for index, node in enumerate(partition.inputs) if node in weights]
        compiled = CompiledPartition(
            submodule, partition.device, weight_indices, compile_source, report, operators
        )
        functions[partition] = compiled.run_partition
        report.compiled_operators += operators
    report.partition_count += len(functions)
    partition_body = functools.cache(lambda body: partition_graph(body, (), compile_source, report))
    bodies = {
        node: partition_body(body)
        for node in module.graph.find_nodes(op="get_attr")
        if (body := nodes.get_subgraph(node)) is not None
        and all(user in fallbacks and _calls_body_directly(user) for user in node.users)
    }
    return create_eager_function(module, _emit_graph(plan, functions, bodies))


def _calls_body_directly(node: fx.Node) -> bool:
    """Other higher-order operators, such as flex_attention, transform their bodies."""
    target = node.target
    return isinstance(target, HigherOrderOperator) and target.name() in _CONTROL_FLOW_OPERATORS


def _create_plan(
    module: fx.GraphModule, weights: Container[fx.Node], fallbacks: dict[fx.Node, Fallback]
) -> _Plan:
    """Adds to `fallbacks` the nodes that the importer rejects, until it accepts every partition.

    This is a fixed point, because a value that is constant inside one partition is an input of
    the next.
    """
    while True:
        schedule = Schedule(module.graph, fallbacks, weights)
        partitions = [Partition(schedule, *item) for item in schedule.get_partitions().items()]
        plan = _Plan(schedule, _find_pytorch_nodes(schedule, partitions), {})
        fallback_count = len(fallbacks)
        for partition in partitions:
            partition.select_outputs(plan.pytorch_nodes)
            if partition.outputs:
                plan.modules[partition], originals = partition.extract_module(module)
                for name, cause, message in _find_rejected_nodes(plan.modules[partition]):
                    if node := originals.get(name):
                        reason = _REJECTION_REASONS[cause]
                        fallbacks[node] = Fallback(nodes.get_operator_name(node), reason, message)
        if len(fallbacks) == fallback_count:
            return plan


def _find_rejected_nodes(module: fx.GraphModule) -> Iterable[tuple[str, int, str]]:
    # An error that belongs to no node recurs when the partition is compiled, and is logged then.
    with contextlib.suppress(Exception), unset_fake_temporarily():
        return list(libraries.load_compiler().find_rejected_aten_nodes(describe_graph(module, {})))
    return []


def _find_pytorch_nodes(schedule: Schedule, partitions: Iterable[Partition]) -> set[fx.Node]:
    """Returns the nodes whose values exist outside the partitions."""
    pending = [node for node, value in schedule.placements.items() if value is Placement.PYTORCH]
    pending += [node for partition in partitions for node in partition.inputs]
    visited = set()
    while pending:
        if (node := pending.pop()) not in visited:
            visited.add(node)
            if schedule.placements[node] is not Placement.COMPILED:
                pending += node.all_input_nodes
    return visited


def _emit_graph(
    plan: _Plan,
    functions: dict[Partition, Callable[..., Any]],
    bodies: dict[fx.Node, Callable[..., Any]],
) -> fx.Graph:
    stages, placements = plan.schedule.stages, plan.schedule.placements

    def get_order(step: fx.Node | Partition) -> tuple[bool, int]:
        if isinstance(step, Partition):
            return False, step.stage
        return step.op == "output", stages[step] + stages[step] % 2

    steps: list[fx.Node | Partition] = [
        node
        for node, placement in placements.items()
        if node in plan.pytorch_nodes and placement is not Placement.COMPILED
    ]
    graph = fx.Graph()
    values: dict[fx.Node, fx.Node] = {}
    for step in sorted([*steps, *functions], key=get_order):
        if isinstance(step, Partition):
            step.emit_call(graph, functions[step], values)
        elif step in bodies:
            values[step] = _emit_constant(graph, bodies[step])
        else:
            values[step] = graph.node_copy(step, values.__getitem__)
    return graph


def _emit_constant(graph: fx.Graph, value: Any) -> fx.Node:
    def get_constant() -> Any:
        return value

    return graph.call_function(get_constant)


def _is_reported(node: fx.Node) -> bool:
    is_operator = node.op == "call_function" and node.target is not operator.getitem
    return is_operator and not nodes.is_scalar(node) and not _is_trailing_view(node)


def _is_trailing_view(node: fx.Node) -> bool:
    pending = [node]
    while pending:
        if (user := pending.pop()).op != "output":
            if not nodes.is_view(user):
                return False
            pending += user.users
    return True
