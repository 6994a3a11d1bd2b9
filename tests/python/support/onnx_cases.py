"""The models in frontends/onnx/cases, compared by the rules of its README."""

import numpy as np
import onnx

from support import TESTS

CASES = sorted(path.parent for path in TESTS.glob("frontends/onnx/cases/*/model.onnx"))


def read_tensors(directory, stem):
    count = len(list(directory.glob(f"{stem}_*.pb")))
    tensors = (onnx.load_tensor(directory / f"{stem}_{i}.pb") for i in range(count))
    return [onnx.numpy_helper.to_array(tensor) for tensor in tensors]


def check_case(case, compiler):
    model = compiler(case / "model.onnx")
    data_sets = sorted(case.glob("test_data_set_*"))
    assert data_sets
    for directory in data_sets:
        names = [spec.name for spec in model.inputs]
        outputs = model.run(dict(zip(names, read_tensors(directory, "input"), strict=True)))
        expected = read_tensors(directory, "output")
        for spec, actual, expected_output in zip(model.outputs, outputs, expected, strict=True):
            where = f"{spec.name} in {directory.name}"
            if expected_output.dtype.kind == "f":
                np.testing.assert_allclose(
                    actual, expected_output, rtol=1e-3, atol=1e-5, err_msg=where, strict=True
                )
            else:
                np.testing.assert_array_equal(actual, expected_output, err_msg=where, strict=True)
