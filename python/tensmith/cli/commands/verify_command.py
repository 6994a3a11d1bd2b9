"""`tensmith verify`."""

import argparse
import importlib.util
from typing import Any

from tensmith._util.warnings import warn
from tensmith.cli import arrays, model_flags
from tensmith.cli.common import EXIT_CHECK_FAILED, add_json_flag, print_json
from tensmith.cli.progress import show_spinner
from tensmith.cli.tvm_compat.parser import Commands
from tensmith.compiler import compile_with_report
from tensmith.compiler.frontends.sources import Source
from tensmith.compiler.options import build_compiler_options
from tensmith.runtime import libraries
from tensmith.runtime.model import Model
from tensmith.tools.verify import compare

# Odd, so that loops have remainders, and not 1, which broadcasts.
_DYNAMIC_SIZE = 7
_REFERENCES = {"unoptimised": "the unoptimised build", "onnxruntime": "ONNX Runtime"}


def add_parsers(commands: Commands) -> None:
    parser = commands.add_parser("verify", help="compare a model's results with a reference")
    parser.set_defaults(handler=_run_verify)
    model_flags.add_model_arguments(parser)
    arrays.add_input_arguments(parser)
    help_text = "by default, ONNX Runtime if it is installed and runs the model"
    parser.add_argument("--against", choices=_REFERENCES, help=help_text)
    add_json_flag(parser)


def _run_verify(arguments: argparse.Namespace) -> int:
    options = model_flags.get_model_options(arguments)

    # Requested reduced precision would mask other errors, so it is measured separately.
    exact = options._replace(precision="float32", weights=None)

    def print_line(line: str) -> None:
        if not arguments.json:
            print(line, flush=True)

    with show_spinner(f"Verifying {arguments.file}"):
        source = model_flags.load_model_source(arguments)
        model = compile_with_report(source, **exact._asdict()).model
        provided = arrays.read_inputs(arguments, model.inputs, allows_missing=True)
        fill_mode = arguments.fill_mode or "repeatable"
        inputs = arrays.fill_missing_inputs(provided, model.inputs, fill_mode, _DYNAMIC_SIZE)
        against = arguments.against or _choose_reference(source)
        verifier = _create_verifier(against, exact, inputs)
        try:
            differences = verifier.compare_source(source, model)
        except compare.UnsupportedByReferenceError as error:
            if arguments.against:
                raise
            warn(f"comparing with the unoptimised build, since {error}")
            against = "unoptimised"
            verifier = _create_verifier(against, exact, inputs)
            differences = verifier.compare_source(source, model)

    for difference in differences:
        print_line(f"Output {_format_difference(difference)}")
    mismatches = [difference for difference in differences if difference.is_mismatch]
    verdict = "diverges from" if mismatches else "agrees with"
    print_line(f"The optimised build {verdict} {_REFERENCES[against]}.")
    report: dict[str, Any] = {
        "agrees": not mismatches,
        "reference": against,
        "outputs": [difference._asdict() for difference in differences],
    }
    if options != exact:
        with show_spinner("Measuring the error of reduced precision"):
            errors = _measure_reduced_precision(source, options, model, verifier)
        for difference in errors:
            print_line(f"In reduced precision, output {_format_difference(difference)}")
        report["reduced_precision"] = [difference._asdict() for difference in errors]
        if any(difference.is_mismatch for difference in errors):
            print_line("The build in reduced precision diverges from the float32 build.")
            report["agrees"] = False
    if mismatches:
        with show_spinner("Bisecting for the first node that diverges"):
            node, mismatch = verifier.find_first_divergence(source, mismatches)
        print_line(
            f"The first node that diverges is {node}: after it, {_format_difference(mismatch)}"
        )
        report["first_divergence"] = {"node": node, **mismatch._asdict()}
    if arguments.json:
        print_json(report)
    return 0 if report["agrees"] else EXIT_CHECK_FAILED


def _choose_reference(source: Source) -> str:
    if source.format == "aten":
        return "unoptimised"
    if importlib.util.find_spec("onnxruntime") is None:
        warn("comparing with the unoptimised build; install onnxruntime for an independent check")
        return "unoptimised"
    return "onnxruntime"


def _create_verifier(
    against: str, options: model_flags.ModelOptions, inputs: arrays.NamedArrays
) -> compare.Verifier:
    def build_model(source: Source, opt_level: int = 3) -> Model:
        return compile_with_report(source, **options._asdict(), opt_level=opt_level).model

    def get_tolerances(source: Source) -> list[float]:
        native_options = build_compiler_options(**options._asdict())
        types = libraries.load_compiler().get_rounding_types(*source, native_options)
        return list(map(compare.get_tolerance, types))

    reference: compare.Reference = (
        compare.create_onnx_runtime_reference(options.values or {})
        if against == "onnxruntime"
        else lambda source: build_model(source, 0).run
    )
    return compare.Verifier(build_model, reference, get_tolerances, inputs)


def _measure_reduced_precision(
    source: Source,
    options: model_flags.ModelOptions,
    float32_model: Model,
    verifier: compare.Verifier,
) -> list[compare.Difference]:
    model = compile_with_report(source, **options._asdict()).model
    requested = (options.precision, options.weights or "")
    tolerance = sum(compare.OPTION_TOLERANCES.get(name, 0) for name in requested)
    # Rounding may change any label or index whose scores are close, so those are only reported.
    tolerances = [
        base + tolerance if "float" in spec.dtype.name else 1
        for spec, base in zip(model.outputs, verifier.get_tolerances(source), strict=True)
    ]
    return compare.compare_outputs(model, float32_model.run, verifier.inputs, tolerances)


def _format_difference(difference: compare.Difference) -> str:
    limit = f" ({difference.allowed:.2g} is allowed)" if 0 < difference.error < float("inf") else ""
    return f'"{difference.output}" {difference.text}{limit}.'
