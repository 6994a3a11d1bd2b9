"""Flags, exit codes and output formatting shared by the commands."""

import argparse
import json
import math
from collections.abc import Sequence
from typing import Any

from tensmith.cli.tvm_compat.parser import Parser

EXIT_NO_COMMAND = 1
EXIT_CHECK_FAILED = 3
EXIT_DIAGNOSED = 4
EXIT_NO_FRONTEND = 5

MICRO_TVM_MESSAGE = (
    "there is no microTVM; cross-compile for a Linux target with --target 'llvm -mtriple=...'"
)


def parse_positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def add_json_flag(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print the reports as one JSON object")


def add_ray_flag(parser: Parser) -> None:
    help_text = "run on the Ray cluster at ADDRESS; by default, start a local one"
    parser.add_argument("--ray", metavar="ADDRESS", nargs="?", const="local", help=help_text)


def print_json(report: Any) -> None:
    # JSON has no NaN or infinity, so those become null.
    finite = json.loads(json.dumps(report), parse_constant=lambda _: None)
    print(json.dumps(finite, indent=2))


def print_table(rows: Sequence[Sequence[str]], numeric_columns: Sequence[int]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.rjust(width) if i in numeric_columns else cell.ljust(width)
            for i, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        print("  ".join(cells).rstrip())


def format_byte_size(count: float) -> str:
    """Rounds up, so that an upper bound remains valid."""
    for power, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if count >= 2**power:
            return f"{math.ceil(count / 2**power * 100) / 100:g} {unit}"
    return f"{math.ceil(count * 100) / 100:g} B"


def escape_unprintable(text: str) -> str:
    """Escapes terminal control characters in text from an untrusted model."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
