"""Reference evaluators, and the accuracy contract that compiled models must meet."""

import numpy as np
import onnx
import tensmith
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

from support.models import make_random_inputs

RELATIVE_ERROR = 1e-4


def create_ort_reference(model):
    """Returns a function from named inputs to ONNX Runtime's unoptimized outputs."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda inputs: session.run(None, inputs)


def create_float64_reference(model):
    """Returns such a function for ONNX's reference evaluator, promoting float32 to float64."""

    def promote_to_float64(array):
        return array.astype(np.float64) if array.dtype == np.float32 else array

    float64_model = onnx.ModelProto()
    float64_model.CopyFrom(model)
    for tensor in float64_model.graph.initializer:
        tensor.CopyFrom(
            numpy_helper.from_array(promote_to_float64(numpy_helper.to_array(tensor)), tensor.name)
        )
    evaluator = ReferenceEvaluator(float64_model)

    def run_reference(inputs):
        with np.errstate(all="ignore"):
            return evaluator.run(
                None, {name: promote_to_float64(array) for name, array in inputs.items()}
            )

    return run_reference


def assert_close(actual, expected, label="the output", error=RELATIVE_ERROR):
    """Shapes, integers, NaN and infinities match exactly, and the other floats in norm.

    `expected` may be float64 when `actual` has a lower-precision float type.
    """
    expected = np.asarray(expected)
    assert actual.shape == expected.shape, (
        f"{label} has the shape {actual.shape}, not {expected.shape}"
    )
    is_widened = expected.dtype == np.float64 and actual.dtype.kind == "f"
    assert is_widened or actual.dtype == expected.dtype, (
        f"{label} is {actual.dtype}, not {expected.dtype}"
    )
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected, err_msg=label)
        return
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite], err_msg=label)
    distance, norm = (
        np.linalg.norm(actual[finite] - expected[finite]),
        np.linalg.norm(expected[finite]),
    )
    assert distance <= error * norm, f"{label} is off by {distance:.3g}, with a norm of {norm:.3g}"


def assert_outputs(compiled, inputs, expected, error=RELATIVE_ERROR):
    shapes = {name: np.shape(array) for name, array in inputs.items()}
    for spec, actual, reference in zip(
        compiled.outputs, compiled.run(inputs), expected, strict=True
    ):
        assert_close(actual, reference, f"{spec.name} for {shapes}", error)


def check_model(model, *input_sets, reference=create_float64_reference, compiler=tensmith.compile):
    """Compiles `model` once, compares it with `reference` on each input set, and returns it."""
    compiled, expected = compiler(model), reference(model)
    for inputs in input_sets:
        assert_outputs(compiled, inputs, expected(inputs))
    return compiled


def compile_library(model, **options):
    """Returns a model that cannot recompile, like one that has been saved and loaded."""
    compiled = tensmith.compile(model, **options)
    compiled.fallback = None
    return compiled


def check_library(model, *input_sets):
    return check_model(model, *input_sets, reference=create_ort_reference, compiler=compile_library)


def check_sizes(model, sizes, **options):
    """`check_model` on random inputs, for each assignment of dynamic dimensions in `sizes`."""
    return check_model(model, *[make_random_inputs(model, **each) for each in sizes], **options)


def convolve_3x3(x, weights):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))
    return np.moveaxis(np.tensordot(windows, weights, [(1, 4, 5), (1, 2, 3)]), 3, 1)
