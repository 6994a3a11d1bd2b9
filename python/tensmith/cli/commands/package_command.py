"""`tensmith package`."""

import argparse

from tensmith.cli.progress import show_spinner
from tensmith.cli.tvm_compat.parser import Commands


def add_parsers(commands: Commands) -> None:
    parser = commands.add_parser("package", help="make a wheel of a compiled model")
    parser.set_defaults(handler=_run_package)
    add = parser.add_argument
    add("package", metavar="PACKAGE", help="a library or a package from `compile`")
    add(
        "-o", "--output", default=".", metavar="DIRECTORY", help="by default, the current directory"
    )
    add("--name", help="the distribution and module name; by default, the file's stem")
    add("--version", default="0.1.0", help="the wheel's version; by default, 0.1.0")


def _run_package(arguments: argparse.Namespace) -> None:
    from tensmith.distribution.model_wheel import write_wheel

    with show_spinner(f"Packaging {arguments.package}"):
        wheel = write_wheel(arguments.package, arguments.output, arguments.name, arguments.version)
    print(wheel)
