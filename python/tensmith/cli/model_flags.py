"""The model and target flags that several commands share."""

import argparse
import json
import re
import sys
from typing import Any, NamedTuple

from tensmith.cli.common import parse_positive_integer
from tensmith.cli.tvm_compat.parser import Parser
from tensmith.compiler import targets
from tensmith.compiler.frontends.sources import FORMAT_NAMES, Source, load_source
from tensmith.runtime.device_names import get_target_device

_SHAPE_ITEM = re.compile(r"[\s,]*(\S.*?):\s*\[\s*((?:-?\d+\s*(?:,\s*|(?=\])))*)\]\s*")
_VALUE_ITEM = re.compile(r"[\s,]*(\S.*?):\s*(\[[^:]*\]|[^\s,:]+)(?:[\s,]+|$)")


class ModelOptions(NamedTuple):
    """The field names are the parameter names of `compile_with_report`."""

    target: str
    shapes: dict[str, list[int]] | None
    threads: int | None
    values: dict[str, Any] | None
    precision: str
    weights: str | None


def add_model_arguments(parser: Parser) -> None:
    parser.takes_config = True
    parser.usage = "%(prog)s [options] FILE"
    add = parser.add_argument
    add("file", metavar="FILE", help="an ONNX model, a .pt2 file or a TorchScript file")
    add("--model-format", choices=FORMAT_NAMES, metavar="FORMAT", help="onnx or pytorch")
    add("--input-shapes", type=_parse_shapes, help="such as 'data:[1,3,224,224]'; -1 stays dynamic")
    help_text = "inputs to make constant, such as 'axes:[0,2] k:3'"
    add("--input-values", type=_parse_values, help=help_text)
    add("--threads", type=parse_positive_integer, help="the thread count to schedule for")
    _add_target_arguments(parser)

    add(
        "--precision",
        help="the matmul precision: float32 or bfloat16; on a GPU also tf32 or float16",
    )
    add("--weights", choices=["int8", "int4"], help="quantize matmul and convolution weights")
    help_text = "compute matmuls in the target's native 16-bit type"
    add("--mixed-precision", action="store_true", help=help_text)
    reason = "--mixed-precision multiplies in 16 bits and accumulates in float32"
    parser.add_ignored_flag("--mixed-precision-ops", nargs="+", reason=reason)
    for part in ("calculation", "acc"):
        flag = f"--mixed-precision-{part}-type"
        parser.add_ignored_flag(flag, choices=["float16", "float32"], reason=reason)
    for flag in ("--desired-layout", "--desired-layout-ops"):
        parser.add_ignored_flag(flag, nargs="+", reason="the compiler selects layouts")


def _add_target_arguments(parser: Parser) -> None:
    kinds = ", ".join(targets.KINDS)
    parser.add_argument(
        "--target", help=f"text, JSON or a JSON file; native by default. The kinds are {kinds}"
    )
    parser.add_argument("--target-host", metavar="TARGET", help="the host CPU of a device target")
    for name, kind in targets.KINDS.items():
        for option in targets.get_option_names(name):
            flag = f"--target-{name}-{option}"
            help_text = f"sets -{option}" if option in kind.options else argparse.SUPPRESS
            parser.add_argument(flag, dest=flag, metavar="VALUE", help=help_text)
            parser.dash_value_flags.add(flag)
    parser.reject_flag_pattern("--target-", f"it is not an option of any target kind: {kinds}")


def get_model_options(arguments: argparse.Namespace) -> ModelOptions:
    target, precision = _resolve_target(arguments), "float32"
    if arguments.mixed_precision:
        precision = "bfloat16" if get_target_device(target) == "cpu" else "float16"
    return ModelOptions(
        target=target,
        shapes=arguments.input_shapes,
        threads=arguments.threads,
        values=arguments.input_values,
        precision=arguments.precision or precision,
        weights=arguments.weights,
    )


def load_model_source(arguments: argparse.Namespace) -> Source:
    return load_source(arguments.file, arguments.input_shapes, arguments.model_format)


def print_precision(options: ModelOptions) -> None:
    if options.precision != "float32":
        print(
            f"Mixed precision: matmuls and convolutions are computed in {options.precision}",
            file=sys.stderr,
        )


def _resolve_target(arguments: argparse.Namespace) -> str:
    overrides: dict[str, dict[str, str]] = {}
    for kind in targets.KINDS:
        for option in targets.get_option_names(kind):
            if (value := getattr(arguments, f"--target-{kind}-{option}")) is not None:
                overrides.setdefault(kind, {})[option] = value
    default = "llvm" if "llvm" in overrides else "native"
    target = default if arguments.target is None else arguments.target
    return str(targets.parse_target(target, overrides, arguments.target_host))


def _parse_shapes(text: str) -> dict[str, list[int]]:
    shapes: dict[str, list[int]] = {}
    offset = 0
    while offset < len(text) or not shapes:
        item = _SHAPE_ITEM.match(text, offset)
        if item is None:
            raise argparse.ArgumentTypeError(
                f"cannot read {text[offset:]!r}; write shapes as 'data:[1,3,224,224] mask:[1,-1]'"
            )
        shape = [int(size) if int(size) > 0 else -1 for size in item[2].replace(",", " ").split()]
        if shapes.setdefault(item[1], shape) != shape:
            raise argparse.ArgumentTypeError(
                f"{item[1]!r} has two shapes: {shapes[item[1]]} and {shape}"
            )
        offset = item.end()
    return shapes


def _parse_values(text: str) -> dict[str, Any]:
    values: dict[str, Any] = {}
    offset = 0
    while offset < len(text) or not values:
        item = _VALUE_ITEM.match(text, offset)
        try:
            if item is None:
                raise ValueError
            values[item[1]] = json.loads(item[2])
        except ValueError:
            raise argparse.ArgumentTypeError(
                f"cannot read {text[offset:]!r}; write values as 'axes:[0,2] ratio:0.5'"
            ) from None
        offset = item.end()
    return values
