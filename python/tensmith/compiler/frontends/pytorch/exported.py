"""`torch.export` programs and their .pt2 files."""

import importlib
import os
import re
import zipfile
from collections.abc import Sequence
from itertools import compress
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind, OutputSpec
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from tensmith._util.torch_private import copy_without_guards
from tensmith.compiler.frontends.pytorch import mutations
from tensmith.compiler.frontends.pytorch.decompositions import get_export_decompositions
from tensmith.compiler.frontends.pytorch.describe import Description, describe_graph
from tensmith.compiler.frontends.pytorch.guards import (
    compile_guards,
    remove_nms_size_assertions,
    restore_tracing_ranges,
)
from tensmith.compiler.frontends.pytorch.input_layouts import find_strided_inputs
from tensmith.compiler.frontends.pytorch.output_names import get_output_names
from tensmith.runtime.custom_ops import registry

_WEIGHT_KINDS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)

# PyTorch marks only the overload with a message, and removes this one as dead code.
torch.fx.node.has_side_effect(torch.ops.aten._assert_async.default)


def load_program(path: str | os.PathLike[str]) -> ExportedProgram:
    with open(path, "rb") as file:
        try:
            if not zipfile.is_zipfile(file):
                raise ValueError("it is not a zip archive")
            _register_operators_and_types(zipfile.ZipFile(file))
            file.seek(0)
            return torch.export.load(file)
        except Exception as error:
            raise ValueError(
                f"cannot read {os.fspath(path)}, which should come from torch.export.save: {error}"
            ) from error


def _register_operators_and_types(archive: zipfile.ZipFile) -> None:
    """PyTorch cannot read a graph unless it knows all of its ops and its container types."""
    graphs = b"".join(archive.read(name) for name in archive.namelist() if name.endswith(".json"))
    if b'"torch.ops.torchvision.' in graphs:
        importlib.import_module("torchvision")
    for module in set(re.findall(rb'"type\\": \\"(transformers(?:\.\w+)*)\.\w+\\"', graphs)):
        importlib.import_module(module.decode())
    for namespace, name in set(re.findall(rb'"torch\.ops\.(\w+)\.(\w+)\.default"', graphs)):
        if not hasattr(getattr(torch.ops, namespace.decode()), name.decode()):
            registry.get(f"{namespace.decode()}::{name.decode()}")


def _decompose_copy(destination: torch.Tensor, source: torch.Tensor, *_options: Any) -> Any:
    """PyTorch replaces the last copy into a buffer by its source, which must match its type."""
    has_same_shape = statically_known_true(sym_eq(destination.shape, source.shape))
    if has_same_shape and destination.dtype == source.dtype:
        return NotImplemented
    return torch.ops.aten.copy(destination, source.to(destination.dtype).expand(destination.shape))


def _decompose_program(program: ExportedProgram) -> ExportedProgram:
    # PyTorch fails if a mutated tensor has an alias, even an unused one, as in a StaticCache.
    placeholders = program.graph.find_nodes(op="placeholder")
    buffers = program.graph_signature.inputs_to_buffers
    unused = {buffers.get(node.name) for node in placeholders if not node.users}
    state_dict, constants = (
        {name: x.clone() if name in unused else x for name, x in tensors.items()}
        for tensors in (program.state_dict, program.constants)
    )
    signature = mutations.declare_mutated_constants_as_buffers(program)
    # It also runs the guards while it traces, and fails on those of an input that is a view.
    unguarded = copy_without_guards(program, signature, state_dict, constants)
    restore_tracing_ranges(program)
    table = {**get_export_decompositions(), torch.ops.aten.copy.default: _decompose_copy}
    return unguarded.run_decompositions(table)


def _get_weights(program: ExportedProgram) -> dict[str, torch.Tensor]:
    """Returns the parameters, buffers and constants by placeholder name."""
    tensors: dict[str, Any] = {**program.state_dict, **program.constants}
    return {
        spec.arg.name: tensors[str(spec.target)]
        for spec in program.graph_signature.input_specs
        if spec.kind in _WEIGHT_KINDS
    }


def describe_program(program: ExportedProgram, input_names: Sequence[str] = ()) -> Description:
    """`input_names` replace the names of the first arguments of `forward`."""
    mutations.reject_shared_state(program, _get_weights(program))
    decomposed = _decompose_program(program)
    remove_nms_size_assertions(decomposed.graph_module)
    signature = decomposed.graph_signature
    weights = _get_weights(decomposed)
    initial_values = {name: weights[name] for name in mutations.find_state(decomposed)}
    constants = {name: tensor for name, tensor in weights.items() if name not in initial_values}
    # Tracing has already written these arguments' values into the graph.
    fixed = [s.arg.name for s in signature.input_specs if isinstance(s.arg, ConstantArgument)]
    description = describe_graph(decomposed.graph_module, constants, fixed)
    description["nodes"][:0] = compile_guards(program, decomposed, description["parameters"])
    arguments = [name for name in description["parameters"] if name not in initial_values]
    description["input_names"] = dict(zip(arguments, input_names, strict=False))
    description["strided_inputs"] = {
        description["input_names"].get(name, name): reads_offset
        for name, reads_offset in find_strided_inputs(program).items()
    }
    updates = _name_results(description, decomposed)
    mutations.add_updated_values(description, decomposed, updates, initial_values)
    return description


def _name_results(
    description: Description, program: ExportedProgram
) -> list[tuple[OutputSpec, Description]]:
    """Keeps the results that `forward` returns, under their names. Returns the others."""
    specs = program.graph_signature.output_specs
    values = program.graph.output_node().args[0]
    assert isinstance(values, Sequence)
    is_described = [isinstance(value, torch.fx.Node | int | float) for value in values]
    results = list(zip(compress(specs, is_described), description["results"].values(), strict=True))
    is_returned = [spec.kind == OutputKind.USER_OUTPUT for spec in specs]
    names = get_output_names(program.call_spec.out_spec, list(compress(is_described, is_returned)))
    returned = [value for spec, value in results if spec.kind == OutputKind.USER_OUTPUT]
    description["results"] = dict(zip(names, returned, strict=True))
    return [(spec, value) for spec, value in results if spec.kind != OutputKind.USER_OUTPUT]
