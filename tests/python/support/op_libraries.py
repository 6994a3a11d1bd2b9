"""Builds the libraries of ops/libraries, which depend only on tensmith's headers."""

import json

from onnx import helper
from tensmith.ffi.config import get_include_dir

from support import TESTS
from support.commands import run_command

SOURCES = TESTS / "ops/libraries"
FLAGS = ["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", f"-I{get_include_dir()}", "-Wl,-z,defs"]


def build_samples(path):
    run_command("c++", "-std=c++20", *FLAGS, SOURCES / "samples.cpp", "-o", path)
    return path


def build_c_library(path, entry=None, **macros):
    path.parent.mkdir(exist_ok=True)
    defined = [f"-D{name.upper()}={json.dumps(value)}" for name, value in macros.items()]
    defined += [f"-DENTRY={entry}"] if entry else []
    run_command("cc", "-std=c11", *FLAGS, *defined, SOURCES / "plain.c", "-o", path)
    return path


def build_op_model(graph, *outputs):
    """As Graph.model, and imports each domain that a node names."""
    model = graph.model(*outputs)
    for domain in {node.domain for node in graph.nodes} - {""}:
        model.opset_import.append(helper.make_opsetid(domain, 1))
    return model
