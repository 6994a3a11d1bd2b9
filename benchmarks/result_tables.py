"""Result tables, which are printed as Markdown and saved as JSON for docs/generate.py."""

import argparse
import dataclasses
import importlib.metadata
import json
import math
import os
import platform
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

RESULTS_DIRECTORY = Path(__file__).resolve().with_name("results")
_SAVE_PARSER = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
_SAVE_PARSER.add_argument("--save", metavar="NAME", help="write benchmarks/results/NAME.json")


@dataclasses.dataclass
class Table:
    caption: str
    columns: dict[str, str]  # The format specification of each column's numbers, by title.
    rows: list[list[Any]]  # A cell is a string, a number, a list of numbers, or None.

    def format_markdown(self) -> str:
        specs = self.columns.values()
        lines = [list(self.columns), ["---:" if spec else "---" for spec in specs]]
        lines += [[_format_cell(*x) for x in zip(row, specs, strict=True)] for row in self.rows]
        return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _format_cell(cell: Any, spec: str) -> str:
    if isinstance(cell, list):
        return " / ".join(_format_cell(item, spec) for item in cell)
    if cell is None or isinstance(cell, str):
        return cell or ""
    return "-" if math.isnan(cell) else format(cell, spec)


def create_parser(benchmark: str, description: str) -> argparse.ArgumentParser:
    program = f"./dev bench {benchmark}".strip()
    parser = argparse.ArgumentParser(program, description=description, parents=[_SAVE_PARSER])
    parser.set_defaults(program=program)
    return parser


def get_cpu_name() -> str:
    fields = dict(re.findall(r"(.+?)\s*: (.*)", Path("/proc/cpuinfo").read_text()))
    if "cpu family" not in fields:
        return platform.machine()
    return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"


def publish_tables(
    tables: dict[str, Table],
    arguments: argparse.Namespace,
    packages: Sequence[str] = (),
    hardware: str = "",
) -> None:
    """Prints `tables` with the versions of `packages`, and saves them if --save was given."""
    results = {
        "command": shlex.join([*arguments.program.split(), *_SAVE_PARSER.parse_known_args()[1]]),
        "hardware": hardware or f"{len(os.sched_getaffinity(0))} CPUs of {get_cpu_name()}",
        "software": ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages),
        "tables": {name: dataclasses.asdict(table) for name, table in tables.items()},
    }
    print(results["hardware"], results["software"], sep="\n")
    for table in tables.values():
        print(f"\n{table.caption}:\n\n{table.format_markdown()}", end="")
    if arguments.save:
        path = RESULTS_DIRECTORY / f"{arguments.save}.json"
        path.parent.mkdir(exist_ok=True)
        path.write_text(format_json(results))
        print(f"Wrote {path}", file=sys.stderr)


def format_json(results: dict[str, Any]) -> str:
    """Puts each row on one line, so that a diff shows the rows that changed."""
    text = json.dumps(results, indent=1, ensure_ascii=False)
    row_pattern = re.compile(r"(?<=^ {4})\[$.*?^ {4}\]", re.S | re.M)
    return row_pattern.sub(lambda row: json.dumps(json.loads(row[0])), text) + "\n"
