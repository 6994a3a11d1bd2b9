"""`tensmith inspect`."""

import argparse
import textwrap
from typing import Any

from tensmith.cli.common import add_json_flag, escape_unprintable, format_byte_size, print_json
from tensmith.cli.tvm_compat.parser import Commands
from tensmith.tools import inspection


def add_parsers(commands: Commands) -> None:
    parser = commands.add_parser("inspect", help="describe a compiled model, without running it")
    parser.set_defaults(handler=_run_inspect)
    parser.add_argument("package", metavar="PACKAGE", help="a library or a package from `compile`")
    add_json_flag(parser)


def _run_inspect(arguments: argparse.Namespace) -> None:
    with inspection.map_library(arguments.package) as library:
        report = inspection.describe_library(library, arguments.package)
    del report["c_header"], report["versions_needed"]
    (print_json if arguments.json else _print_report)(report)


def _print_report(report: dict[str, Any]) -> None:
    weights = format_byte_size(report["weight_bytes"])
    total = format_byte_size(report["library_bytes"])
    sections = {
        "Name": [report["name"]],
        "Target": [report["target"]],
        "Format": [f"version {report['format_version']}"],
        "Checksum": ["verified" if report["checksums_verified"] else "not verified"],
        "Size": [f"{total}, of which {weights} are weights"],
        "Inputs": [_format_tensor_spec(spec) for spec in report["inputs"]],
        "Outputs": [_format_tensor_spec(spec) for spec in report["outputs"]],
        "State": [_format_state_binding(binding) for binding in report["state"]],
        "Code": [_format_variant(v, report["architecture"]) for v in report["variants"]],
    }
    for title, lines in sections.items():
        text = textwrap.indent("\n".join(map(escape_unprintable, lines or ["none"])), " " * 9)
        print(f"{title:<9}{text[9:]}".rstrip())


def _format_tensor_spec(spec: dict[str, Any]) -> str:
    return f"{spec['name']}: {spec['dtype']}[{', '.join(map(str, spec['shape']))}]"


def _format_state_binding(binding: dict[str, Any]) -> str:
    growth = ", which grows in place" if binding["grows"] else ""
    return f"{binding['input']} from {binding['output']}{growth}"


def _format_variant(variant: dict[str, Any], architecture: str) -> str:
    features = " ".join(variant["cpu_features"])
    cpus = f"{architecture} with {features}" if features else f"any {architecture}"
    return f"{variant['kernels']} kernels in {variant['launches']} launches, for {cpus}"
