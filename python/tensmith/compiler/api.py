"""The Python API of the compiler."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from tensmith.compiler.frontends.sources import Source, load_source
from tensmith.compiler.options import Shapes, build_compiler_options, encode_shape, encode_value
from tensmith.runtime import libraries
from tensmith.runtime.model import Model, load_library
from tensmith.runtime.typed_function import check_name_mapping


class Compilation(NamedTuple):
    model: Model
    pass_seconds: list[tuple[str, float]]
    listings: list[tuple[str, str]]
    tuning_key: str  # The target and the thread count, as stored in tuning records.
    workloads: list[Any]
    placements: list[tuple[str, str]]  # Each operator, and its backend or "".


def compile(
    source: Any,
    target: str = "native",
    shapes: Shapes | None = None,
    precision: str = "float32",
    threads: int | None = None,
    *,
    weights: str | None = None,
    state: Mapping[str, str] | None = None,
    values: Mapping[str, ArrayLike] | None = None,
    tuning_records: str | os.PathLike[str] | None = None,
) -> Model:
    """Compiles an ONNX or .pt2 file, an `onnx.ModelProto` or a `torch.export.ExportedProgram`.

    `shapes` fixes the dimensions of inputs by name; None or -1 leaves one dynamic. `precision` is
    the compute type of matmuls and convolutions, and `weights` is "int8" or "int4" to quantize
    their weights. `state` maps inputs to the outputs that update them in a session. `values` makes
    inputs constant, which those that determine a rank or an axis must be. A model for another CPU
    can be saved, but not run. `tuning_records` is a file from `tvmc tune`.
    """
    return compile_with_report(
        source,
        target,
        shapes,
        threads,
        values=values,
        precision=precision,
        weights=weights,
        state=state,
        tuning_records=tuning_records,
        may_defer=True,
    ).model


class InputValuesRequiredError(NotImplementedError):
    """The model compiles only if `values` has an entry for each of `input_names`."""

    def __init__(self, message: str, input_names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.input_names = frozenset(input_names)


def compile_with_report(
    source: Any,
    target: str = "native",
    shapes: Shapes | None = None,
    threads: int | None = None,
    *,
    values: Mapping[str, ArrayLike] | None = None,
    precision: str = "float32",
    weights: str | None = None,
    state: Mapping[str, str] | None = None,
    opt_level: int = 3,
    name: str = "default",
    link_command: Sequence[str] = (),
    listings: Sequence[str] = (),
    tuning_records: str | os.PathLike[str] | None = None,
    tuning: Mapping[str, Mapping[str, Any]] | None = None,
    may_defer: bool = False,
) -> Compilation:
    """Compiles a model, and also returns pass times, IR dumps and tuning workloads.

    `listings` may contain "graph", "loops", "llvm", "assembly", "before:PASS" and "after:PASS", and
    for a GPU "source" and "registers". `tuning` gives configs by tuning key, and overrides
    `tuning_records`. With `may_defer`, a model with an input of unknown rank is compiled when it is
    called.
    """
    from tensmith.compiler.specialization import attach_fallback
    from tensmith.compiler.tuning_records import (
        get_configs_by_target,
        read_optional_records,
        warn_if_unused,
    )

    measured = [] if tuning_records is None else read_optional_records(tuning_records)
    options = {
        **build_compiler_options(target, shapes, threads, values, precision, weights),
        "state": dict(check_name_mapping(state or {}, "state")),
        "opt_level": opt_level,
        "name": name,
        "link_command": list(link_command),
        "listings": list(listings),
        "tuning": tuning or get_configs_by_target(measured),
    }
    native_source = load_source(source, shapes)
    may_specialize = native_source.format in ("onnx", "onnx_file") and not state
    compile_specialized = functools.partial(_compile_specialized, options, threads)
    try:
        model, report = _build_model(native_source, options, threads)
    except ValueError as error:
        deferred = may_defer and may_specialize and _defer_model(native_source, options, str(error))
        if not deferred:
            raise
        attach_fallback(*deferred, native_source, compile_specialized)
        return Compilation(deferred[0], [], [], "", [], [])
    if may_specialize:
        attach_fallback(model, report, native_source, compile_specialized)
    key, workloads = report["tuning_key"], report["workloads"]
    warn_if_unused(measured, key, (name for name, *_ in workloads))
    return Compilation(
        model, report["pass_seconds"], report["listings"], key, workloads, report["placements"]
    )


def _build_model(
    source: Source, options: Mapping[str, Any], threads: int | None
) -> tuple[Model, Mapping[str, Any]]:
    import tempfile

    with tempfile.TemporaryDirectory(prefix="tensmith-") as directory:
        library = os.path.join(directory, "model.so")
        report = libraries.load_compiler().compile_model(*source, options, os.fsencode(library))
        if "required_values" in report:
            raise InputValuesRequiredError(report["error"], report["required_values"])
        try:
            return load_library(library, threads, verify=False, action="run this model"), report
        except OSError as error:
            functions = _create_failing_functions(OSError, str(error))
            return Model(library, {**report, **functions, "name": options["name"]}), report


def _compile_specialized(
    options: Mapping[str, Any],
    threads: int | None,
    source: Source,
    shapes: Shapes,
    values: Mapping[str, ArrayLike],
) -> Model:
    overrides = {
        "shapes": {name: encode_shape(name, shape) for name, shape in shapes.items()},
        "values": options["values"] | {name: encode_value(name, x) for name, x in values.items()},
    }
    return _build_model(source, {**options, **overrides}, threads)[0]


class _DeferredModel(Model):
    """Has no library, since the rank of an input is unknown until a call."""

    def save(self, path: str | os.PathLike[str]) -> None:
        self.function()  # Raises the error that names the input.

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("cannot pickle a model with an input of unknown rank; pass its `shapes`")


def _defer_model(
    source: Source, options: Mapping[str, Any], reason: str
) -> tuple[Model, Mapping[str, Any]] | None:
    """None if every input has a rank, so that the compilation failed for another reason."""
    declared = libraries.load_compiler().describe_signature(*source, options)
    shapes = {name: shape for name, _, shape in declared["inputs"]}
    if options["shapes"].keys() - shapes.keys() - {x[0] for x in declared["overridable_inputs"]}:
        return None
    shapes |= {
        name: [size if size >= 0 else "" for size in sizes]
        for name, sizes in options["shapes"].items()
    }
    if all(shape is not None for shape in shapes.values()):
        return None
    report = {
        **_create_failing_functions(ValueError, reason),
        "inputs": [(name, dtype, shapes[name] or ()) for name, dtype, _ in declared["inputs"]],
        "overridable_inputs": declared["overridable_inputs"],
        "has_library": False,
        "has_case_splits": True,  # Unknown, so assumed.
        "name": options["name"],
        "target": options["target_kind"],
        "c_header": "",
        # The first call replaces these placeholders.
        "outputs": [(name, "void", ()) for name in declared["output_names"]],
        "optional_inputs": [],
        "states": [],
    }
    return _DeferredModel(os.devnull, report), report


def _create_failing_functions(error_type: type[Exception], reason: str) -> dict[str, Any]:
    def raise_error(*_inputs: Any) -> None:
        raise error_type(reason)

    functions = dict.fromkeys(("run", "run_into", "profile", "new_session"), raise_error)
    return {**functions, "threads": 0}
