"""In-place updates in an exported program: a buffer becomes state, and an input gets an output."""

import dataclasses
import operator
from collections.abc import Mapping, Sequence

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import ExportGraphSignature, InputKind, OutputKind, OutputSpec

from tensmith._util.torch_private import OpOverload, get_schema
from tensmith.compiler.frontends.pytorch.describe import Description, make_dense_weight
from tensmith.compiler.frontends.pytorch.output_names import make_unique_name

_STATE_KINDS = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)


def _get_address_range(tensor: torch.Tensor) -> tuple[int, int]:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    byte_count = (last + 1) * tensor.element_size() if tensor.numel() else 0
    return tensor.data_ptr(), tensor.data_ptr() + byte_count


def find_state(program: ExportedProgram) -> list[str]:
    """Returns the placeholder names of the buffers that a functional program updates."""
    signature = program.graph_signature
    mutated = {spec.target for spec in signature.output_specs if spec.kind in _STATE_KINDS}
    return [spec.arg.name for spec in signature.input_specs if spec.target in mutated]


def _find_written_nodes(graph: fx.Graph) -> set[str]:
    """Returns the names of the tensors that in-place operators write, directly or through views."""
    written: set[str] = set()
    for node in reversed(graph.nodes):
        schema = get_schema(node.target) if isinstance(node.target, OpOverload) else None
        alias = schema.arguments[0].alias_info if schema and schema.arguments else None
        is_view = alias is not None or node.target is operator.getitem
        if (alias and alias.is_write) or (is_view and node.name in written):
            written.update(operand.name for operand in node.all_input_nodes[:1])
    return written


def declare_mutated_constants_as_buffers(program: ExportedProgram) -> ExportGraphSignature:
    """A buffer that forward reaches through another object, such as a cache, is traced as a
    constant, and PyTorch cannot decompose an update of a constant."""
    written = _find_written_nodes(program.graph)
    input_specs = [
        dataclasses.replace(spec, kind=InputKind.BUFFER, persistent=False)
        if spec.kind == InputKind.CONSTANT_TENSOR and spec.arg.name in written
        else spec
        for spec in program.graph_signature.input_specs
    ]
    return ExportGraphSignature(input_specs, program.graph_signature.output_specs)


def reject_shared_state(program: ExportedProgram, weights: Mapping[str, torch.Tensor]) -> None:
    """Each state has separate memory, so an update would not reach an overlapping buffer."""
    states = weights.keys() & {*find_state(program), *_find_written_nodes(program.graph)}
    if not states:
        return
    targets = {spec.arg.name: spec.target for spec in program.graph_signature.input_specs}
    used = {node.name for node in program.graph.find_nodes(op="placeholder") if node.users}
    ranges = {name: _get_address_range(weights[name]) for name in weights.keys() & used | states}
    for state in sorted(states):
        for other, (start, end) in ranges.items():
            if other != state and max(start, ranges[state][0]) < min(end, ranges[state][1]):
                raise NotImplementedError(
                    f"the model updates {targets[state]!r} in place, which shares memory with "
                    f"{targets[other]!r}; register one buffer, and take views of it in forward"
                )


def add_updated_values(
    description: Description,
    program: ExportedProgram,
    updates: Sequence[tuple[OutputSpec, Description]],
    initial_values: Mapping[str, torch.Tensor],
) -> None:
    """Appends an output `NAME.next` for each of `updates`, and declares the buffers as state.

    `initial_values` holds the mutated buffers by placeholder name.
    """
    parameters, results = description["parameters"], description["results"]
    input_names = description["input_names"]
    specs = program.graph_signature.input_specs
    placeholders = {spec.target: spec.arg.name for spec in specs}

    def add_output(input_name: str, value: Description) -> str:
        name = make_unique_name(f"{input_name}.next", results)
        results[name] = value
        return name

    description["state_buffers"] = []
    for spec, value in sorted(updates, key=lambda update: update[0].kind in _STATE_KINDS):
        if spec.kind == OutputKind.USER_INPUT_MUTATION:
            if value not in results.values():
                add_output(input_names.get(spec.target, spec.target), value)
            continue
        if spec.kind not in _STATE_KINDS:
            raise NotImplementedError(f"an output of kind {spec.kind.name} is not supported")
        placeholder = placeholders[spec.target]
        parameter_type = parameters.pop(placeholder)
        name = make_unique_name(str(spec.target), {input_names.get(key, key) for key in parameters})
        # State comes last, so that the arguments of forward keep their indices.
        parameters[placeholder], input_names[placeholder] = parameter_type, name
        description["state_buffers"].append(
            {
                "input_name": name,
                "output_name": add_output(name, value),
                "initial_value": make_dense_weight(name, initial_values[placeholder]),
            }
        )
