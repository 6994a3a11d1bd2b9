"""Complete applications against ONNX Runtime, each compiled once for all of its sizes."""

import numpy as np
import onnx
import onnxruntime
import pytest
import tensmith
from applications import APPLICATIONS, create_example_inputs, get_onnx_file
from support.reference import assert_outputs

pytestmark = pytest.mark.models

ILL_CONDITIONED = [
    name for name, application in APPLICATIONS.items() if application.ill_conditioned_tensors
]


@pytest.mark.parametrize("name", APPLICATIONS)
def test_one_library_supports_all_sizes(name):
    path = get_onnx_file(name)
    model, reference = tensmith.compile(path), onnxruntime.InferenceSession(path)
    for size in APPLICATIONS[name].sizes:
        inputs = create_example_inputs(name, size)
        expected = reference.run(None, inputs)
        if name not in ILL_CONDITIONED:
            assert_outputs(model, inputs, expected)
            continue
        for output, expected_output in zip(model.run(inputs), expected, strict=True):
            assert output.shape == expected_output.shape
            # On these inputs, ONNX Runtime's own optimizations change the norm by a factor of 2,
            # so only its magnitude can be compared. The next test compares the values.
            assert 0.1 < np.linalg.norm(output) / np.linalg.norm(expected_output) < 10


@pytest.mark.parametrize("name", ILL_CONDITIONED)
def test_ill_conditioned_model_matches_per_stage(name):
    """Each error-amplifying tensor is compared, and its consumers read ONNX Runtime's value."""
    model, boundaries = onnx.load(get_onnx_file(name)), APPLICATIONS[name].ill_conditioned_tensors
    model.graph.output.extend(onnx.helper.make_empty_tensor_value_info(cut) for cut in boundaries)
    reference = onnxruntime.InferenceSession(model.SerializeToString())
    input_sets = [create_example_inputs(name, size) for size in APPLICATIONS[name].sizes]
    expected_sets = [reference.run(None, inputs) for inputs in input_sets]

    input_names = [f"given {cut}" for cut in boundaries]
    for node in model.graph.node:
        node.input[:] = [
            input_names[boundaries.index(x)] if x in boundaries else x for x in node.input
        ]
    for key, *observed in zip(
        input_names, *(expected[-len(boundaries) :] for expected in expected_sets), strict=True
    ):
        extents = zip(*(array.shape for array in observed), strict=True)
        shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in extents]
        declared = onnx.helper.make_tensor_value_info(key, onnx.TensorProto.FLOAT, shape)
        model.graph.input.append(declared)
    compiled = tensmith.compile(model)
    for inputs, expected in zip(input_sets, expected_sets, strict=True):
        intermediates = dict(zip(input_names, expected[-len(boundaries) :], strict=True))
        assert_outputs(compiled, inputs | intermediates, expected)
