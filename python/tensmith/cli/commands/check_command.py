"""`tensmith check`."""

import argparse
import textwrap
from collections.abc import Sequence
from typing import Any

from tensmith.cli import model_flags
from tensmith.cli.common import EXIT_CHECK_FAILED, add_json_flag, format_byte_size, print_json
from tensmith.cli.progress import show_spinner
from tensmith.cli.tvm_compat.parser import Commands
from tensmith.compiler.options import build_compiler_options
from tensmith.runtime import libraries


def add_parsers(commands: Commands) -> None:
    parser = commands.add_parser(
        "check", help="list a model's unsupported and slow nodes, and its peak memory"
    )
    parser.set_defaults(handler=_run_check)
    model_flags.add_model_arguments(parser)
    add_json_flag(parser)


def _run_check(arguments: argparse.Namespace) -> int:
    options = build_compiler_options(**model_flags.get_model_options(arguments)._asdict())
    with show_spinner(f"Checking {arguments.file}"):
        result = libraries.load_compiler().check_model(
            *model_flags.load_model_source(arguments), options
        )
    report: dict[str, Any] = {"unsupported": _to_dicts(result["unsupported"], "operator", "name")}
    if not report["unsupported"]:
        report["slow_paths"] = _to_dicts(result["slow_paths"], "nodes", "shapes", "reason", "share")
        report["left_in_float"] = list(result["left_in_float"])
        report["memory"] = {
            part: _to_dicts(formula, "bytes", "times") for part, formula in result["memory"].items()
        }
    (print_json if arguments.json else _print_report)(report)
    return EXIT_CHECK_FAILED if report["unsupported"] else 0


def _to_dicts(rows: Sequence[Sequence[Any]], *keys: str) -> list[dict[str, Any]]:
    return [dict(zip(keys, row, strict=True)) for row in rows]


def _print_report(report: dict[str, Any]) -> None:
    if report["unsupported"]:
        print(f"Unsupported nodes: {len(report['unsupported'])}")
        for node in report["unsupported"]:
            print(f"  {node['operator']} {node['name']}")
        return
    print("Unsupported nodes: none")

    suffix = ", by estimated share of the run time:" if report["slow_paths"] else ": none"
    print(f"Slow paths{suffix}")
    for path in report["slow_paths"]:
        print(f"  {path['share']:6.1%}  {path['reason']}")
        print(textwrap.indent(f"{path['nodes']}\n{path['shapes']}", " " * 12))

    if nodes := report["left_in_float"]:
        print(f"Matmuls and convolutions of this quantized model left in float: {len(nodes)}")
        print(textwrap.indent("\n".join(nodes), "  "))

    is_dynamic = any(term["times"] for term in report["memory"]["total"])
    suffix = ", at most (--input-shapes gives exact figures)" if is_dynamic else ""
    print(f"Peak memory{suffix}:")
    for part, formula in report["memory"].items():
        print(f"  {part:<10} {_format_size_formula(formula)}")


def _format_size_formula(terms: Sequence[dict[str, Any]]) -> str:
    ordered = sorted((term for term in terms if term["bytes"]), key=lambda term: len(term["times"]))
    formatted = [" * ".join([format_byte_size(term["bytes"]), *term["times"]]) for term in ordered]
    return " + ".join(formatted) or "0 B"
