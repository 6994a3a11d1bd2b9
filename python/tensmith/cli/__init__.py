"""The `tvmc` command, which is also installed as `tensmith`."""

import argparse
import importlib
import logging
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from tensmith._util import warnings
from tensmith.cli import paths
from tensmith.cli.commands import ops_command
from tensmith.cli.common import EXIT_DIAGNOSED, EXIT_NO_COMMAND, EXIT_NO_FRONTEND, MICRO_TVM_MESSAGE
from tensmith.cli.examples import format_examples
from tensmith.cli.tvm_compat import config
from tensmith.cli.tvm_compat.parser import Parser
from tensmith.compiler.frontends.sources import FRONTEND_PACKAGES

# In help order. Each module defines add_parsers(commands), and gives each of its parsers a
# `handler` that takes the arguments and may return an exit code.
_COMMAND_MODULES = (
    "compile_command",
    "run_command",
    "tune_command",
    "batch_command",
    "check_command",
    "verify_command",
    "inspect_command",
    "devices_command",
    "package_command",
    "new_command",
    "ops_command",
    "ffi_commands",
)
_DIAGNOSED_ERRORS = (
    OSError,
    ValueError,
    TypeError,
    NotImplementedError,
    MemoryError,
    OverflowError,
    ModuleNotFoundError,
)
_CONFIG_HELP = "a JSON file of default flags, or the name of an installed one"


class _VersionAction(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from tensmith.version import full_version

        print(full_version)
        parser.exit()


def _create_parsers(program: str | None) -> tuple[Parser, Mapping[str, Parser]]:
    parser = Parser(
        program,
        description="Compiles ONNX and PyTorch models to native code and runs them.",
        epilog=format_examples(""),
    )
    parser.add_argument(
        "--version", action=_VersionAction, nargs=0, help="print the version and exit"
    )
    parser.add_argument(
        "-v", "--verbose", action="count", default=0, help="increase verbosity; may repeat"
    )
    parser.add_argument("--config", metavar="NAME", help=_CONFIG_HELP)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command")
    for name in _COMMAND_MODULES:
        importlib.import_module(f"{__name__}.commands.{name}").add_parsers(commands)
    for name, command in commands.choices.items():
        command.epilog = format_examples(name)
        command.add_argument(
            "-v",
            "--verbose",
            action="count",
            default=0,
            dest="more_verbose",
            help="increase verbosity",
        )
        command.reject_flag_pattern("--(project-option|list-options)", MICRO_TVM_MESSAGE)
        if command.takes_config:
            command.add_argument(
                "--config", metavar="NAME", default=argparse.SUPPRESS, help=_CONFIG_HELP
            )
    return parser, commands.choices


def parse_settings(name: str, file: str, settings: Mapping[str, Any]) -> argparse.Namespace:
    """Parses `settings` as the long flags of the command `name`."""
    command = _create_parsers("tvmc")[1][name]
    arguments = command.parse_or_raise([*config.to_flags(settings, command), "--", file])
    command.check_tvm_flags(arguments)
    arguments.command = name
    return arguments


def _find_command_index(tokens: Sequence[str]) -> int:
    """Before the command, only --config takes a value."""
    index = 0
    while index < len(tokens) and tokens[index].startswith("-"):
        index += 2 if len(tokens[index]) > 2 and "--config".startswith(tokens[index]) else 1
    return index


def _dispatch_command(tokens: list[str], program: str | None) -> int:
    index = _find_command_index(tokens)
    if tokens[index : index + 1] == ["micro"]:
        raise NotImplementedError(MICRO_TVM_MESSAGE)
    parser, commands = _create_parsers(program)
    arguments = parser.parse_args(tokens)
    if arguments.command is None:
        parser.print_help(sys.stderr)
        return EXIT_NO_COMMAND
    command = commands[arguments.command]
    if command.takes_config and (path := config.find_config(arguments.config)):
        if arguments.config is None:
            warnings.warn(f"using default flags from {path}, in ${config.DIRECTORY_VARIABLE}")
        arguments.config_path = path
        settings = config.read_config(path)
        try:
            defaults = config.to_flags(settings, command, commands.values())
            vars(arguments).update(vars(command.parse_or_raise(defaults + tokens[index + 1 :])))
        except ValueError as error:
            raise ValueError(f"in the config {path}: {error}") from None
    verbosity = min(arguments.verbose + arguments.more_verbose, 3)
    logging.basicConfig(
        stream=sys.stdout, format="%(message)s", level=logging.ERROR - 10 * verbosity
    )
    command.check_tvm_flags(arguments)
    paths.check_output_paths(arguments)
    ops_command.load_named_libraries(arguments)
    status: int = arguments.handler(arguments) or 0
    sys.stdout.flush()
    return status


def main(argv: Sequence[str] | None = None, program: str | None = None) -> int:
    try:
        with warnings.deduplicate_warnings():
            return _dispatch_command(list(sys.argv[1:] if argv is None else argv), program)
    except BrokenPipeError:
        # Prevents a second BrokenPipeError when Python flushes stdout at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except _DIAGNOSED_ERRORS as error:
        logging.getLogger().debug("Traceback of the error:", exc_info=True)
        is_system = isinstance(error, OSError) and error.filename is not None
        cause = f"{error.filename}: {error.strerror}" if is_system else error  # type: ignore[union-attr]
        print(f"Error: {cause}", file=sys.stderr)
        is_frontend = isinstance(error, ModuleNotFoundError) and error.name in FRONTEND_PACKAGES
        return EXIT_NO_FRONTEND if is_frontend else EXIT_DIAGNOSED
