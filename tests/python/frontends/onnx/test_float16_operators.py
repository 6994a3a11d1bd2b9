"""Every operator that ONNX defines on float16, run on one of its backend cases in that type."""

import numpy as np
import onnx
import pytest
from tensmith import onnx_backend

from support import backend_suite


def find_float16_capable_inputs(model):
    """The names of the float32 inputs of a one-node model that may be float16 instead."""
    [node] = model.graph.node
    schema = onnx.defs.get_schema(node.op_type, model.opset_import[0].version)
    floats = {
        x.name for x in model.graph.input if x.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
    }
    formals = [schema.inputs[min(i, len(schema.inputs) - 1)] for i in range(len(node.input))]
    pairs = zip(node.input, formals, strict=True)
    return {name for name, formal in pairs if "tensor(float16)" in formal.types} & floats


def select_cases():
    for case in backend_suite.load_cases().values():
        if (
            not backend_suite.is_counted(case)
            or case.name in backend_suite.load_unsupported_cases()
        ):
            continue
        node, *others = case.model.graph.node
        # A subgraph declares its own types, and BitCast's target type depends on the input width.
        names_types = node.op_type == "BitCast" or any(a.HasField("g") for a in node.attribute)
        if not others and not names_types and find_float16_capable_inputs(case.model):
            yield node.op_type, case


CASES = dict(select_cases())


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("operator", CASES)
def test_float16_matches_rounded_float32(operator):
    case = CASES[operator]
    halved = find_float16_capable_inputs(case.model)
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    float16_inputs, float32_inputs = {}, {}
    for value, x in zip(model.graph.input, backend_suite.load_data_sets(case)[0][0], strict=True):
        float16_inputs[value.name] = float32_inputs[value.name] = x
        if value.name in halved:
            value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
            float16_inputs[value.name] = x.astype(np.float16)
            float32_inputs[value.name] = float16_inputs[value.name].astype(np.float32)
    for value in model.graph.output:
        value.ClearField("type")
    inferred = onnx.shape_inference.infer_shapes(model).graph.output

    outputs = onnx_backend.run_model(model, float16_inputs)
    reference_outputs = onnx_backend.run_model(case.model, float32_inputs)
    for value, y, reference_output in zip(inferred, outputs, reference_outputs, strict=True):
        if element_type := value.type.tensor_type.elem_type:
            assert y.dtype == onnx.helper.tensor_dtype_to_np_dtype(element_type)
        actual, expected = y.astype(np.float64), reference_output.astype(y.dtype).astype(np.float64)
        # The summation orders may differ, which allows an error of 1 ULP.
        np.testing.assert_allclose(actual, expected, rtol=2**-10, atol=2**-24, strict=True)
