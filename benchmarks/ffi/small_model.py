"""A model whose run time is mostly call overhead, on tensmith and on ONNX Runtime."""

import itertools
import os
import timeit
from typing import Any

import numpy as np
import onnx
import tensmith
from numpy.typing import NDArray
from onnx import helper, numpy_helper

WIDTHS = (32, 64, 64, 4)


def build_mlp(batch: int | str) -> onnx.ModelProto:
    """As PyTorch exports it: a Gemm for each layer, with a Relu between them."""
    random = np.random.default_rng(0)
    nodes, weights, previous_output = [], [], "x"
    for layer, (inputs, outputs) in enumerate(itertools.pairwise(WIDTHS)):
        if layer > 0:
            nodes.append(
                helper.make_node("Relu", [previous_output], [previous_output := f"hidden{layer}"])
            )
        for name, shape in ((f"w{layer}", (outputs, inputs)), (f"b{layer}", (outputs,))):
            weights.append(numpy_helper.from_array(random.standard_normal(shape, np.float32), name))
        operands = [previous_output, f"w{layer}", f"b{layer}"]
        nodes.append(
            helper.make_node("Gemm", operands, [previous_output := f"sum{layer}"], transB=1)
        )
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [batch, width])
        for name, width in (("x", WIDTHS[0]), (previous_output, WIDTHS[-1]))
    )
    graph = helper.make_graph(nodes, "perceptron", [x], [y], weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])


def create_timers(batch: int | str, x: NDArray[Any]) -> dict[str, timeit.Timer]:
    """Each call takes a NumPy array and returns a new one."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    def create_session(threads: int) -> dict[str, Any]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        run = onnxruntime.InferenceSession(model.SerializeToString(), options).run
        return {"run": run, "names": [model.graph.output[0].name]}

    model = build_mlp(batch)
    compiled = {"model": tensmith.compile(model)}
    calls = {
        "model(x)": ("model(x)", compiled),
        "model.run(inputs)": ("model.run(inputs)", compiled),
        "ONNX Runtime": ("run(names, inputs)", create_session(0)),
        "ONNX Runtime, 1 thread": ("run(names, inputs)", create_session(1)),
    }
    expected = create_session(1)["run"](None, {"x": x})
    timers = {}
    for label, (statement, names) in calls.items():
        names = {**names, "x": x, "inputs": {"x": x}}
        np.testing.assert_allclose(np.ravel(eval(statement, names)), np.ravel(expected), rtol=1e-4)
        timers[label] = timeit.Timer(statement, globals=names)
    return timers
