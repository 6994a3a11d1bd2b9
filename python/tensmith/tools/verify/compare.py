"""Compares a compiled model with a reference, and bisects for the first node that diverges."""

import contextlib
import logging
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensmith.compiler.frontends.sources import Source, require_package
from tensmith.runtime.model import Model
from tensmith.tools.verify.bisect import get_prefixes

Inputs = Mapping[str, NDArray[Any]]
Runner = Callable[[Inputs], list[NDArray[Any]]]
Reference = Callable[[Source], Runner]

RELATIVE_ERROR = 1e-4
# By the dtypes that an output's intermediates are rounded to. Correct implementations round at
# different points, so each is about ten unit roundoffs. In a type of 8 bits or fewer, a value near
# a tie rounds to either of two distant neighbors.
_TYPE_TOLERANCES = {"float16": 1e-2, "int16": 1e-2, "uint16": 1e-2, "bfloat16": 8e-2}
_QUANTIZED_TOLERANCE = 5e-2
# By the value of --precision or --weights, against the float32 build.
OPTION_TOLERANCES = {"tf32": 1e-2, "float16": 1e-2, "bfloat16": 8e-2, "int8": 0.1, "int4": 0.5}
# The allowed error of an ill-conditioned output, as a multiple of the reference's error.
_CONDITIONING_MARGIN = 10
# A random output may be this many times as far from the reference as its other samples are.
_RANDOMNESS_MARGIN = 3
_SAMPLE_COUNT = 16


class UnsupportedByReferenceError(ValueError):
    pass


class Difference(NamedTuple):
    output: str
    # The relative norm, the fraction of mismatched integers, or infinity if neither applies.
    error: float
    allowed: float
    text: str

    @property
    def is_mismatch(self) -> bool:
        return self.error > self.allowed


def get_tolerance(rounding_types: Iterable[str]) -> float:
    """Returns the tolerance of an output whose intermediates are rounded to `rounding_types`."""
    tolerances = (_TYPE_TOLERANCES.get(name, _QUANTIZED_TOLERANCE) for name in rounding_types)
    return max(tolerances, default=0)


def _measure_error(
    actual: NDArray[Any], expected: NDArray[Any], tolerance: float
) -> tuple[float, str]:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        actual_type, expected_type = (f"{x.dtype}{list(x.shape)}" for x in (actual, expected))
        return math.inf, f"is {actual_type} instead of {expected_type}"
    is_quantized = tolerance > 0 and "int" in actual.dtype.name and actual.dtype.itemsize <= 2
    if "float" not in actual.dtype.name and not is_quantized:
        count = int(np.count_nonzero(actual != expected))
        if count == 0:
            return 0, "is equal"
        error = count / actual.size if tolerance > 0 else math.inf
        return error, f"differs in {count} of {actual.size} elements"
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(actual) & np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return math.inf, "has its NaNs or infinities at other indices"
    actual, expected = actual[finite], expected[finite]
    if np.array_equal(actual, expected):
        return 0, "is equal"
    # Scaling keeps the squares in range.
    scale = max(np.abs(actual).max(), np.abs(expected).max())
    distance = float(np.linalg.norm(actual / scale - expected / scale))
    norm = float(np.linalg.norm(expected / scale))
    if norm == 0:
        return math.inf, f"is up to {scale:.2g} where the reference is all zeros"
    return distance / norm, f"has a relative error of {distance / norm:.2g}"


def _perturb_inputs(inputs: Inputs) -> Inputs:
    """Moves each float by one ULP, as a single rounding could."""
    random = np.random.default_rng(0)

    def perturb_by_ulp(array: NDArray[Any]) -> NDArray[Any]:
        if array.dtype.kind != "f":
            return array
        direction = np.where(random.random(array.shape) < 0.5, 0, np.copysign(np.inf, array))
        moved = np.nextafter(array, direction.astype(array.dtype))
        return np.where(np.isfinite(array) & (array != 0), moved, array)

    return {name: perturb_by_ulp(array) for name, array in inputs.items()}


def compare_outputs(
    model: Model, run_reference: Runner, inputs: Inputs, tolerances: list[float]
) -> list[Difference]:
    """`tolerances` has an entry for each output, which is 0 where nothing is in low precision."""
    actual, expected = model.run(inputs), list(map(np.asarray, run_reference(inputs)))

    def measure_errors(outputs: list[NDArray[Any]]) -> list[tuple[float, str]]:
        triples = zip(map(np.asarray, outputs), expected, tolerances, strict=True)
        return [_measure_error(*triple) for triple in triples]

    differences = [
        Difference(spec.name, error, max(tolerance, RELATIVE_ERROR), text)
        for spec, (error, text), tolerance in zip(
            model.outputs, measure_errors(actual), tolerances, strict=True
        )
    ]
    if not any(difference.is_mismatch for difference in differences):
        return differences
    # Generators differ between implementations, so detect random outputs by repeating the call.
    samples = [measure_errors(run_reference(inputs)) for _ in range(_SAMPLE_COUNT)]
    # The reference's error is at least the effect of rounding its inputs.
    perturbed = measure_errors(run_reference(_perturb_inputs(inputs)))
    for i, difference in enumerate(differences):
        spread = max(sample[i][0] for sample in samples)
        if spread > 0 and actual[i].dtype == expected[i].dtype:
            allowed = max(difference.allowed, _RANDOMNESS_MARGIN * spread)
            differences[i] = difference._replace(
                allowed=allowed, text=f"is random, and {difference.text}"
            )
        elif difference.allowed < (allowed := _CONDITIONING_MARGIN * perturbed[i][0]) < 1:
            differences[i] = difference._replace(allowed=allowed)
    return differences


class Verifier(NamedTuple):
    build: Callable[[Source], Model]
    reference: Reference
    get_tolerances: Callable[[Source], list[float]]
    inputs: Inputs

    def compare_source(self, source: Source, model: Model | None = None) -> list[Difference]:
        """`model` is the build of `source`, if there is one already."""
        model = model or self.build(source)
        run_reference = self.reference(source)
        return compare_outputs(model, run_reference, self.inputs, self.get_tolerances(source))

    def find_first_divergence(
        self, source: Source, mismatches: list[Difference]
    ) -> tuple[str, Difference]:
        """Returns a node such that the prefix before it agrees and the prefix through it diverges.

        `mismatches` are those of the full model. The search keeps a failing prefix as its upper
        bound, so it cannot lose a mismatch that needs several fused nodes.
        """
        prefixes = get_prefixes(source)
        good, bad = 0, len(prefixes.nodes)
        while bad - good > 1:
            middle = (good + bad) // 2
            prefix = prefixes.extract_prefix(middle)
            differences = []
            # The reference may be unable to return an intermediate value, such as a bfloat16.
            with contextlib.suppress(UnsupportedByReferenceError):
                differences = (
                    [d for d in self.compare_source(prefix) if d.is_mismatch] if prefix else []
                )
            logging.warning("The first %d nodes %s", middle, "diverge" if differences else "agree")
            if differences:
                bad, mismatches = middle, differences
            else:
                good = middle
        return prefixes.nodes[bad - 1].label, mismatches[0]


@contextlib.contextmanager
def _translate_onnx_runtime_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Its exceptions share no other base.
        raise UnsupportedByReferenceError(f"ONNX Runtime cannot run the model: {error}") from error


def create_onnx_runtime_reference(values: Mapping[str, Any]) -> Reference:
    """ONNX Runtime without graph optimizations. `values` are the inputs compiled as constants."""
    require_package("onnxruntime", "comparing with ONNX Runtime")
    import onnxruntime

    def create_session(source: Source) -> Runner:
        if source.format == "aten":
            raise UnsupportedByReferenceError("ONNX Runtime cannot run a PyTorch model")
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        model = os.fsdecode(source.content) if source.format == "onnx_file" else source.content
        # It converts lists to the input's type, but not arrays.
        fixed = {name: np.asarray(value).tolist() for name, value in values.items()}
        with _translate_onnx_runtime_errors():
            session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

        def run_session(inputs: Inputs) -> list[NDArray[Any]]:
            with _translate_onnx_runtime_errors():
                return list(session.run(None, {**inputs, **fixed}))

        return run_session

    return create_session
