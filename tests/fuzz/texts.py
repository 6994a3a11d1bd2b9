"""Fuzzes the Python parsers of targets, shapes and values with Atheris."""

import argparse
import contextlib
import sys
import warnings

import atheris

with atheris.instrument_imports(include=["tensmith.compiler.targets", "tensmith.cli.model_flags"]):
    from tensmith.cli import model_flags
    from tensmith.compiler import targets


def parse_input(data):
    text = data.decode(errors="surrogateescape")
    for parser in (model_flags._parse_shapes, model_flags._parse_values):
        with contextlib.suppress(argparse.ArgumentTypeError):
            parser(text)
    try:
        target = targets.parse_target(text)
    except (ValueError, NotImplementedError, OSError):
        return
    assert str(targets.parse_target(str(target))) == str(target)


warnings.simplefilter("ignore")
atheris.Setup(sys.argv, parse_input)
atheris.Fuzz()
