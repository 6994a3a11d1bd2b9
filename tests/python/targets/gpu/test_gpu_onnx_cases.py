"""The stress cases, and a case of ONNX's backend suite for each operator."""

import re

import numpy as np
import onnx
import pytest
from onnx import compose, helper, numpy_helper
from onnx.backend.test.runner import Runner
from support.gpus import find_spilling_kernels
from support.onnx_cases import CASES, check_case

from support import backend_suite

CASES_PER_MODEL = 30
# Decomposed cases, and those whose expected outputs are random or disputed.
EXCLUDED = re.compile("expanded|bernoulli|training_dropout|dft_inverse|ceil_mode_is_True|small_log")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_stress_case(gpu, case):
    check_case(case, gpu.compile)
    assert not find_spilling_kernels(case / "model.onnx")


def select_case_groups():
    """The last case of each operator, in groups that have the same opsets."""
    by_operator = {
        backend_suite.load_model(case).graph.node[0].op_type: case
        for name, case in backend_suite.load_cases().items()
        if backend_suite.is_counted(case)
        and name not in backend_suite.load_unsupported_cases()
        and not EXCLUDED.search(name)
    }
    by_opset = {}
    for case in by_operator.values():
        by_opset.setdefault(str(backend_suite.load_model(case).opset_import), []).append(case)
    return [
        cases[first : first + CASES_PER_MODEL]
        for cases in by_opset.values()
        for first in range(0, len(cases), CASES_PER_MODEL)
    ]


def merge_cases(cases):
    """One model, its inputs and each case's outputs. Lists of axes and sizes become constants."""
    merged = onnx.ModelProto()
    merged.CopyFrom(backend_suite.load_model(cases[0]))
    merged.graph.CopyFrom(helper.make_graph([], "cases", [], []))
    inputs, expected = {}, []
    for case in cases:
        graph = compose.add_prefix_graph(backend_suite.load_model(case).graph, f"{case.name}/")
        arrays, outputs = backend_suite.load_data_sets(case)[0]
        for index, (value, array) in enumerate(zip(graph.input, arrays, strict=True)):
            array = np.asarray(array)
            if index > 0 and array.dtype in (np.int32, np.int64) and array.ndim <= 1:
                merged.graph.initializer.append(numpy_helper.from_array(array, value.name))
            else:
                merged.graph.input.append(value)
                inputs[value.name] = array
        for field in ("node", "initializer", "output"):
            getattr(merged.graph, field).extend(getattr(graph, field))
        expected.append(outputs)
    return merged, inputs, expected


@pytest.mark.parametrize(
    "cases", select_case_groups(), ids=lambda cases: f"{cases[0].name}+{len(cases) - 1}"
)
def test_node_cases(gpu, cases):
    model, inputs, expected = merge_cases(cases)
    outputs = iter(gpu.compile(model).run(inputs))
    for case, expected_output in zip(cases, expected, strict=True):
        actual = [next(outputs) for _ in expected_output]
        try:
            Runner.assert_similar_outputs(expected_output, actual, case.rtol, case.atol)
        except AssertionError as error:
            raise AssertionError(case.name) from error
    assert not find_spilling_kernels(model)
