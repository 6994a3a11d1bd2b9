"""Prevents a command from overwriting one of its inputs."""

import argparse
import os
from collections.abc import Iterator

from tensmith._util.files import check_not_overwritten
from tensmith.cli import arrays
from tensmith.compiler.frontends.onnx import list_external_files
from tensmith.compiler.frontends.sources import detect_format

# The arguments of any command that may name an input file, with their roles in error messages.
_INPUT_ROLES = {
    "file": "model",
    "package": "model",
    "model": "model",
    "config_path": "config",
    "target": "target",
    "target_host": "target",
    "cross_compiler": "compiler",
}
_OUTPUT_ARGUMENTS = ("output", "dump_offloads", "trace", "html")


def check_output_paths(arguments: argparse.Namespace) -> None:
    output_paths = list(filter(os.path.isfile, _list_output_paths(arguments)))
    # Listing the inputs parses the model, which only an existing output makes necessary.
    for input_path, role in _list_inputs(arguments) if output_paths else ():
        for output_path in output_paths:
            check_not_overwritten(output_path, input_path, role)


def _list_output_paths(arguments: argparse.Namespace) -> Iterator[str]:
    values = vars(arguments)
    yield from (values[name] for name in _OUTPUT_ARGUMENTS if values.get(name) not in (None, "-"))
    yield from (f"{arguments.output}.{suffix}" for suffix in values.get("dump_code", ()))
    if values.get("outputs"):
        yield arrays.get_output_path(arguments.outputs)


def _list_inputs(arguments: argparse.Namespace) -> Iterator[tuple[str, str]]:
    """Each path with its role."""
    values = vars(arguments)
    yield from ((values[name], role) for name, role in _INPUT_ROLES.items() if values.get(name))
    yield from ((path, "library") for path in values.get("custom_ops") or ())
    if isinstance(values.get("inputs"), str):
        yield arrays.get_input_path(arguments.inputs), "inputs"
    # `tune` may append to the records that it starts from.
    if values.get("tuning_records") and arguments.command != "tune":
        yield arguments.tuning_records, "tuning records"
    if "file" not in values:
        return
    if (arguments.model_format or detect_format(arguments.file) or "onnx") == "onnx":
        yield from ((path, "external data") for path in list_external_files(arguments.file))
