"""`tensmith new`."""

import argparse
import keyword
import os
import re
import sys
import tempfile
from pathlib import Path

from tensmith.cli.tvm_compat.parser import Commands
from tensmith.compiler import targets

# Each is a directory in templates/, merged with templates/common. In a file name, ".in" is removed
# and "dot-" becomes a dot. @NAME@ is substituted in names and contents.
TEMPLATES = {"op": "a package of custom ops in C++ and CUDA", "device": "a device plugin in C"}
_TEMPLATE_DIRECTORY = Path(__file__).resolve().parents[2] / "distribution" / "templates"
# A project's dependencies, and PyTorch's built-in op namespaces.
_RESERVED_NAMES = {
    "tensmith",
    "numpy",
    "torch",
    "pytest",
    "setuptools",
    "pip",
    "tests",
    "aten",
    "prims",
}


def add_parsers(commands: Commands) -> None:
    parser = commands.add_parser("new", help="start a project that extends tensmith")
    parser.set_defaults(handler=_create_project)
    kinds = "; ".join(f"{kind}: {description}" for kind, description in TEMPLATES.items())
    parser.add_argument("kind", choices=TEMPLATES, help=kinds)
    parser.add_argument("name", metavar="NAME", help="the directory and package name")


def _create_project(arguments: argparse.Namespace) -> None:
    directory = Path(os.path.abspath(arguments.name))
    name = directory.name
    if not re.fullmatch(r"[A-Za-z](\w*[A-Za-z0-9])?", name, re.ASCII) or keyword.iskeyword(name):
        raise ValueError(f"{name!r} cannot name a package; use a name such as my_{arguments.kind}s")
    if name in _RESERVED_NAMES or name in sys.stdlib_module_names:
        raise ValueError(f"{name!r} is the name of another package; choose another NAME")
    if arguments.kind == "device" and name in ("cpu", *targets.KINDS):
        raise ValueError(f"{name!r} is a target already; choose another NAME")
    if os.path.lexists(directory) and (not directory.is_dir() or any(directory.iterdir())):
        raise FileExistsError(f"{arguments.name} exists already")
    directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory.parent, prefix=".tensmith-") as temporary:
        staging = Path(temporary, name)
        for template in ("common", arguments.kind):
            _write_files(_TEMPLATE_DIRECTORY / template, staging, name)
        if directory.exists():
            # Keeps the directory itself, which may be a shell's working directory.
            for entry in staging.iterdir():
                entry.rename(directory / entry.name)
        else:
            staging.rename(directory)
    print(f"Wrote {arguments.name}. There, `pip install .` builds, tests and installs it.")


def _write_files(template: Path, directory: Path, name: str) -> None:
    for source in template.rglob("*.in"):
        relative = str(source.relative_to(template).with_suffix(""))
        path = directory / relative.replace("dot-", ".").replace("@NAME@", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source.read_text().replace("@NAME@", name))
