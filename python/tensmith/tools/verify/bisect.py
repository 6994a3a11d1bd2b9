"""Extracts the prefixes of a model that `tensmith verify` bisects over.

A prefix outputs only the values that the rest of the model reads, so its intermediates are fused
and rewritten as in the full model.
"""

import graphlib
import os
from collections.abc import Callable, Collection, Hashable, Iterator
from typing import Any, NamedTuple

from tensmith.compiler.frontends.onnx import load_model_proto
from tensmith.compiler.frontends.sources import Source, require_package


class _Node(NamedTuple):
    label: str
    reads: set[Hashable]
    writes: list[Any]


class Prefixes(NamedTuple):
    nodes: list[_Node]
    inputs: Collection[Hashable]
    outputs: Collection[Hashable]
    build: Callable[[int, list[Any]], Source | None]

    def extract_prefix(self, count: int) -> Source | None:
        """The first `count` nodes as a model, or None if nothing that they compute is needed."""
        varying = set(self.inputs)
        for node in self.nodes[:count]:
            if node.reads & varying:
                varying.update(node.writes)
        later = {value for node in self.nodes[count:] for value in node.reads}
        needed = (varying & later) | set(self.outputs)
        outputs = [value for node in self.nodes[:count] for value in node.writes if value in needed]
        return self.build(count, outputs) if outputs else None


def get_prefixes(source: Source) -> Prefixes:
    if source.format == "aten":
        return _get_aten_prefixes(source.content)
    return _get_onnx_prefixes(source)


def _iterate_input_names(node: Any) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for graph in (attribute.g, *attribute.graphs):
            yield from (output.name for output in graph.output)
            for inner in graph.node:
                yield from _iterate_input_names(inner)


def _sort_nodes(graph: Any) -> None:
    """Sorts topologically, so that each prefix is closed. A sorted graph keeps its order."""
    producers = {name: i for i, node in enumerate(graph.node) for name in node.output if name}
    dependencies = {
        i: {producers[name] for name in _iterate_input_names(node) if name in producers} - {i}
        for i, node in enumerate(graph.node)
    }
    if any(producer > i for i in dependencies for producer in dependencies[i]):
        order = graphlib.TopologicalSorter(dependencies).static_order()
        graph.node.extend([graph.node[i] for i in order])
        del graph.node[: len(dependencies)]


def _get_onnx_prefixes(source: Source) -> Prefixes:
    require_package("onnx", "finding the node that diverges")
    import onnx

    if source.format == "onnx_file":
        model = load_model_proto(os.fsdecode(source.content))
    else:
        model = onnx.load_from_string(source.content)
    graph = model.graph
    _sort_nodes(graph)
    # Sequences and optionals cannot be outputs, so they are compared at their consumers.
    inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
    containers = {
        v.name for v in inferred if v.type.WhichOneof("value") not in ("tensor_type", None)
    }

    def build_prefix(count: int, outputs: list[str]) -> Source | None:
        prefix = onnx.ModelProto()
        prefix.CopyFrom(model)
        del prefix.graph.node[count:], prefix.graph.output[:], prefix.graph.value_info[:]
        prefix.graph.output.extend(
            onnx.ValueInfoProto(name=name) for name in outputs if name not in containers
        )
        return Source("onnx", prefix.SerializeToString()) if prefix.graph.output else None

    nodes = [
        _Node(
            f'{node.op_type} "{node.name or next(iter(node.output), "")}"',
            set(_iterate_input_names(node)),
            list(filter(None, node.output)),
        )
        for node in graph.node
    ]
    inputs = {value.name for value in graph.input} - {value.name for value in graph.initializer}
    return Prefixes(nodes, inputs, {value.name for value in graph.output}, build_prefix)


def _iterate_references(argument: Any) -> Iterator[tuple[str, int]]:
    if isinstance(argument, list):
        for item in argument:
            yield from _iterate_references(item)
    elif isinstance(argument, dict) and "value" in argument:
        yield argument["value"], argument["result"]


def _get_aten_prefixes(description: dict[str, Any]) -> Prefixes:
    def build_prefix(count: int, outputs: list[tuple[str, int]]) -> Source:
        results = {
            f"{name}:{i}" if i else name: {"value": name, "result": i} for name, i in outputs
        }
        return Source(
            "aten", {**description, "nodes": description["nodes"][:count], "results": results}
        )

    nodes = [
        _Node(
            f'{node["target"]} "{node["name"]}"',
            set(_iterate_references(list(node["arguments"].values()))),
            [(node["name"], i) for i, result in enumerate(node["results"]) if result],
        )
        for node in description["nodes"]
    ]
    inputs = {(name, 0) for name in description["parameters"]}
    outputs = set(_iterate_references(list(description["results"].values())))
    return Prefixes(nodes, inputs, outputs, build_prefix)
