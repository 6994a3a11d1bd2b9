"""`tensmith config` and `tensmith stubs`, for building libraries against tensmith."""

import argparse
import shlex

from tensmith.cli.tvm_compat.parser import Commands
from tensmith.ffi import config


def add_parsers(commands: Commands) -> None:
    parser = commands.add_parser("config", help="print the flags that build against tensmith")
    parser.set_defaults(handler=_print_config, config_values=[])
    for flag, value, help_text in (
        ("--cflags", config.get_cflags(), "compiler flags for C++"),
        ("--ldflags", config.get_ldflags(), "linker flags"),
        ("--cmake-dir", config.get_cmake_dir(), "the value for tensmith_DIR"),
        ("--include-dir", config.get_include_dir(), "the header directory"),
        ("--lib-dir", config.get_lib_dir(), "the library directory"),
    ):
        text = shlex.join(value) if isinstance(value, list) else str(value)
        parser.add_argument(
            flag, action="append_const", const=text, dest="config_values", help=help_text
        )

    parser = commands.add_parser("stubs", help="write the .pyi stubs of a packed-function library")
    parser.set_defaults(handler=_write_stubs)
    parser.add_argument("library", metavar="LIBRARY")
    parser.add_argument("-o", "--output", help="the .pyi file; by default, next to the library")


def _print_config(arguments: argparse.Namespace) -> None:
    if not arguments.config_values:
        raise ValueError("pass at least one flag, such as --cflags, --ldflags or --cmake-dir")
    print(*arguments.config_values, sep="\n")


def _write_stubs(arguments: argparse.Namespace) -> None:
    from tensmith.ffi.stubs import write_stubs

    write_stubs(arguments.library, arguments.output)
