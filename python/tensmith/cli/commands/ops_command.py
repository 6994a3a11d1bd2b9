"""`tensmith ops`, and the flag that names libraries of custom ops."""

import argparse
import os
import textwrap
from typing import Any

from tensmith.cli.common import EXIT_CHECK_FAILED, add_json_flag, print_json
from tensmith.cli.tvm_compat.parser import Commands
from tensmith.runtime import libraries, plugins

_COMMANDS_WITH_MODELS = ("compile", "run", "tune", "batch", "check", "verify")


def add_parsers(commands: Commands) -> None:
    for name in _COMMANDS_WITH_MODELS:
        commands.choices[name].add_argument(
            "--custom-ops",
            action="append",
            metavar="LIBRARY",
            help="a library of custom ops that is not installed as a package; may repeat",
        )
    parser = commands.add_parser("ops", help="list custom ops")
    parser.set_defaults(handler=_list_ops)
    parser.add_argument(
        "custom_ops", nargs="*", metavar="LIBRARY", help="by default, the installed packages"
    )
    add_json_flag(parser)


def load_named_libraries(arguments: argparse.Namespace) -> None:
    """Loads --custom-ops in this process, and exports it to worker processes."""
    for path in getattr(arguments, "custom_ops", None) or ():
        libraries.load_runtime().load_ops(os.fsencode(path))
        listed = [os.path.abspath(path), os.environ.get("TENSMITH_OP_PATH")]
        os.environ["TENSMITH_OP_PATH"] = ":".join(filter(None, listed))


def _list_ops(arguments: argparse.Namespace) -> int:
    from tensmith.runtime.custom_ops import registry

    errors = []

    if arguments.custom_ops:
        ops = [op for path in arguments.custom_ops for op in registry.load(path)]
    else:
        for namespace in sorted(plugins.list_op_namespaces()):
            try:
                plugins.load_op_package(namespace)
            except OSError as error:
                errors.append(str(error))
        ops = registry.loaded()
    if arguments.json:
        print_json({"ops": [_describe_op(op) for op in ops], "faults": errors})
    else:
        for op in ops:
            print(f"{op} -> {', '.join(op.outputs)}")
            summary = (op.__doc__ or "").partition("\n\n")[0]
            location = f"For {', '.join(op.devices)}; from {op.library}"
            print(textwrap.indent(f"{summary}\n{location}".strip(), "  "))
        for line in errors or ([] if ops else ["No package of custom ops is installed."]):
            print(line)
    return EXIT_CHECK_FAILED if errors else 0


def _describe_op(op: Any) -> dict[str, Any]:
    fields = {key: getattr(op, key) for key in ("name", "library", "version", "outputs", "devices")}
    return {**fields, "parameters": [p._asdict() for p in op.parameters], "doc": op.__doc__}
