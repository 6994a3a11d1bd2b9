"""`tvmc compile`."""

import argparse
import collections
import logging
import os
from typing import Any

from tensmith._util.files import atomic_write
from tensmith._util.warnings import warn
from tensmith.cli import model_flags
from tensmith.cli.common import add_json_flag, print_json, print_table
from tensmith.cli.progress import show_spinner
from tensmith.cli.tvm_compat.parser import Commands, Parser
from tensmith.compiler import Compilation, compile_with_report

# Maps TVM's name for each IR dump to the compiler's stage.
_CODE_FORMATS = {"relay": "graph", "tir": "loops", "ll": "llvm", "asm": "assembly"}
_CODE_FORMATS |= {"source": "source", "registers": "registers"}  # For a GPU.


def _parse_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _check_assignment(text: str) -> str:
    if "=" not in text:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    return text


def add_parsers(commands: Commands) -> None:
    parser = commands.add_parser("compile", help="compile a model")
    parser.set_defaults(handler=compile_package)
    add = parser.add_argument
    add("-o", "--output", default="module.tar", help="a .so library, or else a tar package")
    model_flags.add_model_arguments(parser)
    help_text = "bind the input IN to the previous call's output OUT; * is a wildcard in both"
    add(
        "--state",
        action="append",
        type=_check_assignment,
        default=[],
        metavar="IN=OUT",
        help=help_text,
    )
    add("--tuning-records", metavar="FILE", help="the tuning records from `tune`")
    help_text = "the optimization level; 0 disables fusion"
    add("-O", "--opt-level", type=int, choices=range(4), default=3, help=help_text)
    help_text = "the only format"
    add("-f", "--output-format", choices=["so", "mlf"], default="so", metavar="so", help=help_text)
    add("--module-name", default="default", help="names the model and prefixes its symbols")
    add("--cross-compiler", metavar="CC", help="link with this compiler, not the built-in linker")
    add("--cross-compiler-options", default="", metavar="OPTIONS", help="flags for CC")
    parser.dash_value_flags.add("--cross-compiler-options")
    help_text = ", ".join(_CODE_FORMATS)
    add("--dump-code", type=_parse_names, default=[], metavar="FORMATS", help=help_text)
    help_text = "write the backend of each operator; - is for stdout"
    add("--dump-offloads", metavar="FILE", help=help_text)
    add("--print-pass-times", action="store_true", help="print the run time of each pass")
    help_text = "print the IR before these passes"
    add("--print-ir-before", type=_parse_names, default=[], metavar="PASSES", help=help_text)
    help_text = "print the IR after these passes"
    add("--print-ir-after", type=_parse_names, default=[], metavar="PASSES", help=help_text)
    add_json_flag(parser)
    _add_tvm_flags(parser)


def _add_tvm_flags(parser: Parser) -> None:
    internal = "it names TVM's internals"
    pass_api = "tensmith's pass API is C++: a function in src/passes that the pipeline calls"
    parser.add_ignored_flag("--disabled-pass", reason=internal)
    parser.add_ignored_flag(
        "--pass-config",
        action="append",
        type=_check_assignment,
        reason=internal,
        rejected_values={"tir.add_lower_pass": pass_api},
    )

    single_executor = "there is one executor, and the weights are always inside the library"
    bare_metal = "there are no bare-metal builds; deploy mod.so from C or C++ on Linux"
    parser.add_ignored_flag("--executor", choices=["graph", "aot"], reason=single_executor)
    for executor in ("graph", "aot"):
        parser.add_ignored_flag(f"--executor-{executor}-link-params", reason=single_executor)
    parser.add_ignored_flag(
        "--runtime",
        choices=["cpp", "crt"],
        reason="there is one runtime",
        rejected_values={"crt": bare_metal},
    )
    parser.reject_flag_pattern("--(runtime-|executor-aot-|workspace-pools)", bare_metal)


def compile_package(arguments: argparse.Namespace) -> None:
    if arguments.output_format != "so":
        raise NotImplementedError(f"the only output format is so, got {arguments.output_format}")
    _check_output_directory(arguments.output)
    options = model_flags.get_model_options(arguments)
    for name in arguments.dump_code:
        if name not in _CODE_FORMATS:
            warn(f"there is no {name} code to dump; the formats are {', '.join(_CODE_FORMATS)}")
    if arguments.cross_compiler_options and not arguments.cross_compiler:
        warn("--cross-compiler-options has no effect without --cross-compiler")

    dumps = {stage: name for name, stage in _CODE_FORMATS.items() if name in arguments.dump_code}
    printed = [f"before:{name}" for name in arguments.print_ir_before]
    printed += [f"after:{name}" for name in arguments.print_ir_after]
    linker = arguments.cross_compiler
    with show_spinner(f"Compiling {arguments.file}"):
        result = compile_with_report(
            model_flags.load_model_source(arguments),
            **options._asdict(),
            state=dict(pair.split("=", 1) for pair in arguments.state),
            opt_level=arguments.opt_level,
            name=arguments.module_name,
            link_command=[linker, *arguments.cross_compiler_options.split()] if linker else [],
            listings=[*dumps, *printed],
            tuning_records=arguments.tuning_records,
        )
        result.model.save(arguments.output)
    model_flags.print_precision(options)
    logging.info("Wrote %s for %s: %r", arguments.output, result.model.target, result.model)

    for title, text in result.listings:
        if title in dumps:
            with atomic_write(f"{arguments.output}.{dumps[title]}") as file:
                file.write(text.encode())
    passes = dict(result.pass_seconds)
    for name in (*arguments.print_ir_before, *arguments.print_ir_after):
        if name not in passes:
            warn(f"no pass {name} ran; the passes are {', '.join(passes)}")
    report = _build_report(arguments, result, printed)
    if arguments.dump_offloads not in (None, "", "-"):
        with atomic_write(arguments.dump_offloads) as file:
            file.write(_format_offloads(_list_offloads(result)).encode())
    (print_json if arguments.json else _print_report)(report)


def _check_output_directory(output: str) -> None:
    """Fails before the compilation rather than after it."""
    if not os.path.isdir(os.path.dirname(output) or "."):
        raise FileNotFoundError(f"cannot write {output}: its directory does not exist")


def _build_report(
    arguments: argparse.Namespace, result: Compilation, printed: list[str]
) -> dict[str, Any]:
    report: dict[str, Any] = {"output": arguments.output, "target": result.model.target}
    if printed:
        report["ir"] = [
            {"when": title.replace(":", " "), "text": text}
            for title, text in result.listings
            if title in printed
        ]
    if arguments.dump_offloads == "-":
        report["offloads"] = _list_offloads(result)
    if arguments.print_pass_times:
        report["passes"] = [{"name": name, "ms": 1000 * s} for name, s in result.pass_seconds]
    return report


def _list_offloads(result: Compilation) -> list[dict[str, str]]:
    return [
        {"operator": name, "backend": backend or "tensmith"} for name, backend in result.placements
    ]


def _format_offloads(rows: list[dict[str, str]]) -> str:
    counts = collections.Counter(row["backend"] for row in rows)
    width = max(map(len, counts), default=0)
    lines = [f"{len(rows)} operators:"]
    lines += [f"  {backend:<{width}}  {count}" for backend, count in counts.most_common()]
    lines += ["", *(f"{row['backend']:<{width}}  {row['operator']}" for row in rows), ""]
    return "\n".join(lines)


def _print_report(report: dict[str, Any]) -> None:
    if "offloads" in report:
        print(_format_offloads(report["offloads"]), end="")
    for listing in report.get("ir", []):
        print(f"# {listing['when']}\n{listing['text']}")
    if "passes" in report:
        rows = [(row["name"], f"{row['ms']:.1f}") for row in report["passes"]]
        total = ("Total", f"{sum(row['ms'] for row in report['passes']):.1f}")
        print_table([("Pass", "Time (ms)"), *rows, total], numeric_columns=[1])
