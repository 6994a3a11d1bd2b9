"""Builds small ONNX models tersely.

g = Graph()
x = g.input(["n", 3])
model = g.model(g.Relu(g.MatMul(x, g.random([3, 5]))))

model = parse_model("(float[n, 3] x) => (y) { y = Softmax <axis = 0> (x) }")
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 21
IR_VERSION = 10


def parse_model(text, opset=OPSET, **initializers):
    """A model from a graph in ONNX's text syntax, without the graph's name."""
    header = f'<ir_version: {IR_VERSION}, opset_import: ["": {opset}]> model '
    model = onnx.parser.parse_model(header + text)
    for name, array in initializers.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def get_element_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def make_random_array(rng, shape, dtype=np.float32):
    """Standard normal floats, small integers or fair booleans."""
    kind = np.dtype(dtype).kind
    if kind in "biu":
        low, high = {"b": (0, 2), "i": (-9, 10), "u": (0, 10)}[kind]
        return np.asarray(rng.integers(low, high, shape)).astype(dtype)
    return np.asarray(rng.standard_normal(shape)).astype(dtype)


def make_random_inputs(model, seed=0, **sizes):
    """A random array for each input. `sizes` gives the dynamic dimensions by name."""
    rng = np.random.default_rng(seed)
    constants = {tensor.name for tensor in model.graph.initializer}
    inputs = {}
    for value in model.graph.input:
        if value.name not in constants:
            tensor = value.type.tensor_type
            shape = [sizes[d.dim_param] if d.dim_param else d.dim_value for d in tensor.shape.dim]
            dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            inputs[value.name] = make_random_array(rng, shape, dtype)
    return inputs


class Graph:
    """Each ONNX operator is a method, which returns the name of its result.

    An operand is a name, None if it is left out, or a constant: an array, or Python numbers,
    which become int64 or float32. Keywords are attributes, except that `name` names the result and
    `outputs=N` asks for N of them.
    """

    def __init__(self, seed=0, opset=OPSET):
        self.rng = np.random.default_rng(seed)
        self.opset = opset
        self.inputs = []
        self.initializers = []
        self.nodes = []

    def choose(self, options):
        return options[self.rng.integers(len(options))]

    def random(self, shape, dtype=np.float32):
        return make_random_array(self.rng, shape, dtype)

    def input(self, shape, dtype=np.float32, name=None):
        name = name or f"x{len(self.inputs)}"
        shape = [size if isinstance(size, str) else int(size) for size in shape]
        self.inputs.append(helper.make_tensor_value_info(name, get_element_type(dtype), shape))
        return name

    def constant(self, value):
        array = np.asarray(value)
        if array.dtype == np.float64 and not isinstance(value, np.ndarray | np.generic):
            array = array.astype(np.float32 if array.size else np.int64)
        name = f"c{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def node(self, operator, *operands, outputs=None, name=None, **attributes):
        names = [
            ""
            if operand is None
            else operand
            if isinstance(operand, str)
            else self.constant(operand)
            for operand in operands
        ]
        stem = name or f"{operator}{len(self.nodes)}"
        results = [f"{stem}_{i}" for i in range(outputs)] if outputs else [stem]
        self.nodes.append(helper.make_node(operator, names, results, **attributes))
        return results if outputs else stem

    def __getattr__(self, operator):
        if not operator[0].isupper():
            raise AttributeError(operator)
        return lambda *operands, **attributes: self.node(operator, *operands, **attributes)

    def model(self, *outputs):
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "model", self.inputs, results, self.initializers)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, ir_version=IR_VERSION, opset_imports=opsets)


def build_small_cnn():
    """(x0: float32[n, 3, 20, 20]) -> [n, 10], with each kind of convolution."""
    g = Graph()

    def add_conv(x, outputs, inputs, size, **attributes):
        weights = g.random([outputs, inputs, size, size]) / np.float32(size * inputs**0.5)
        pads = [size // 2] * 4
        return g.Relu(g.Conv(x, weights, g.random([outputs]), pads=pads, **attributes))

    stem = add_conv(g.input(["n", 3, 20, 20]), 40, 3, 3)
    x = g.Add(stem, add_conv(stem, 40, 40, 3))
    x = add_conv(add_conv(x, 40, 1, 3, group=40, strides=[2, 2]), 72, 40, 1)
    x = g.GlobalAveragePool(g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2]))
    return g.model(g.Softmax(g.Gemm(g.Flatten(x), g.random([72, 10]) / 8, g.random([10]))))


def build_small_transformer(width=96, heads=4):
    """(x0: int64[1, n], from -9 to 9) -> ([1, n, width], [1, width]): one encoder layer."""
    g = Graph()

    def add_dense(x, inputs, outputs):
        weights = g.random([inputs, outputs]) / np.float32(inputs**0.5)
        return g.Add(g.MatMul(x, weights), g.random([outputs]))

    def add_layer_norm(x):
        return g.LayerNormalization(x, g.random([width]), g.random([width]))

    def project_heads(x, order):
        return g.Transpose(g.Reshape(add_dense(x, width, width), [0, 0, heads, -1]), perm=order)

    x = g.Gather(g.random([20, width]), g.input([1, "n"], np.int64))
    scores = g.MatMul(project_heads(x, [0, 2, 1, 3]), project_heads(x, [0, 2, 3, 1]))
    mixed = g.MatMul(g.Softmax(g.Mul(scores, 0.125)), project_heads(x, [0, 2, 1, 3]))
    joined = g.Reshape(g.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, width])
    x = add_layer_norm(g.Add(x, add_dense(joined, width, width)))
    x = add_layer_norm(
        g.Add(x, add_dense(g.Gelu(add_dense(x, width, 4 * width)), 4 * width, width))
    )
    return g.model(x, g.ReduceMean(x, [1], keepdims=0))


# Sizes on both sides of every vector width and tile height.
BOUNDARY_SIZES = (1, 2, 3, 5, 7, 8, 9, 13, 15, 16, 17, 31, 33, 47, 64, 65)
