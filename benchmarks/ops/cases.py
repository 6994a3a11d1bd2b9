"""Single operators of every family, on small and large shapes with partial tiles."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx

_RANDOM = np.random.default_rng(0)


class GraphInput(NamedTuple):
    """An operand that is a graph input. Other operands become initializers."""

    array: np.ndarray


class Case(NamedTuple):
    title: str
    model: onnx.ModelProto
    inputs: dict[str, np.ndarray]


def sample_floats(*shape: int) -> np.ndarray:
    return _RANDOM.standard_normal(shape, np.float32)


def make_input(*shape: int) -> GraphInput:
    return GraphInput(sample_floats(*shape))


def make_weights(*shape: int) -> np.ndarray:
    return sample_floats(*shape) / np.float32(np.sqrt(np.prod(shape[1:])))


def sample_indices(limit: int, *shape: int) -> GraphInput:
    return GraphInput(_RANDOM.integers(0, limit, shape))


def make_case(title: str, *operands: Any, outputs: int = 1, **attributes: Any) -> Case:
    """The title's first word is the operator."""
    graph, inputs = onnx.GraphProto(name="case"), {}
    names = ["" if operand is None else f"x{i}" for i, operand in enumerate(operands)]
    for name, operand in zip(names, operands, strict=True):
        if isinstance(operand, GraphInput):
            inputs[name] = array = operand.array
            element_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            graph.input.append(onnx.helper.make_tensor_value_info(name, element_type, array.shape))
        elif operand is not None:
            graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(operand), name))
    results = [f"y{i}" for i in range(outputs)]
    graph.node.append(onnx.helper.make_node(title.split()[0], names, results, **attributes))
    graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, results))
    opsets = [onnx.helper.make_opsetid("", 21)]
    return Case(title, onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10), inputs)


def generate_contraction_cases(c: int, s: int) -> Iterator[Case]:
    image = make_input(1, c, s, s + 2)
    yield make_case("Conv 3x3", image, make_weights(c + 3, c, 3, 3), pads=[1] * 4)
    yield make_case("Conv dilated", image, make_weights(c, c, 3, 3), pads=[3] * 4, dilations=[3, 3])
    yield make_case(
        "Conv grouped", make_input(1, 4 * c, s, s), make_weights(4 * c, c, 3, 3), group=4
    )
    yield make_case("Conv depthwise", image, make_weights(c, 1, 5, 5), group=c, pads=[2] * 4)
    yield make_case("Conv 1-D", make_input(1, c, s * s), make_weights(c, c, 7), strides=[2])
    yield make_case(
        "Conv 3-D", make_input(1, c // 2, 7, s // 2, s // 2), make_weights(c, c // 2, 3, 3, 3)
    )
    yield make_case(
        "ConvTranspose 2-D", image, make_weights(c, c // 2, 4, 4), strides=[2, 2], pads=[1] * 4
    )
    yield make_case(
        "ConvTranspose 1-D", make_input(1, c, 5 * s), make_weights(c, c // 2, 16), strides=[8]
    )
    yield make_case("MatMul by weights", make_input(3 * s, 7 * c), make_weights(7 * c, 9 * c))
    yield make_case("MatMul batched", make_input(5, 2 * s, c), make_input(5, c, 3 * s))
    yield make_case("MatMul one row", make_input(1, 11 * c), make_weights(11 * c, 13 * c))
    yield make_case(
        "Einsum", make_input(3, s, 4, c), make_input(3, 2 * s, 4, c), equation="bqhd,bkhd->bhqk"
    )
    for name, gates in ("LSTM", 4), ("GRU", 3):
        cell_weights = (make_weights(1, gates * 2 * c, c), make_weights(1, gates * 2 * c, 2 * c))
        yield make_case(name, make_input(s, 3, c), *cell_weights, hidden_size=2 * c)


def generate_image_cases(c: int, s: int) -> Iterator[Case]:
    image, doubled = make_input(1, c, s, s + 2), np.float32([1, 1, 2, 2])
    yield make_case("MaxPool", image, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    yield make_case("AveragePool", image, kernel_shape=[3, 3], pads=[1] * 4)
    yield make_case("GlobalAveragePool", image)
    yield make_case("Resize nearest", image, None, doubled)
    yield make_case("Resize linear", image, None, np.float32([1, 1, 1.7, 1.7]), mode="linear")
    yield make_case("Resize cubic", image, None, doubled, mode="cubic")
    yield make_case("GridSample", image, GraphInput(np.tanh(sample_floats(1, s, s, 2))))
    boxes = GraphInput(np.sort(np.abs(sample_floats(s, 2, 2)) * s / 3, 1).reshape(s, 4))
    yield make_case(
        "RoiAlign",
        image,
        boxes,
        sample_indices(1, s),
        output_height=7,
        output_width=7,
        sampling_ratio=2,
    )
    yield make_case("InstanceNormalization", image, sample_floats(c), sample_floats(c))
    yield make_case("DepthToSpace", make_input(1, 4 * c, s, s), blocksize=2)
    yield make_case("Pad reflect", image, [0, 0, 3, 3] * 2, mode="reflect")


def generate_pointwise_reduce_cases(c: int, s: int) -> Iterator[Case]:
    volume, matrix = make_input(c, s, s + 2), make_input(c, s * s)
    yield make_case("Add broadcast", volume, make_input(s, 1))
    yield make_case("Erf", volume)
    yield make_case("Pow", GraphInput(np.abs(sample_floats(c, s, s))), np.float32(1.7))
    yield make_case("Where", GraphInput(sample_floats(c, s, s + 2) > 0), volume, make_input(s + 2))
    yield make_case("Cast to float16", volume, to=onnx.TensorProto.FLOAT16)
    yield make_case("QuantizeLinear", volume, np.float32(0.1), np.uint8(128))
    yield make_case("Softmax last axis", volume)
    yield make_case("Softmax first axis", volume, axis=0)
    yield make_case("LayerNormalization", matrix, sample_floats(s * s), sample_floats(s * s))
    yield make_case("ReduceSum middle axis", volume, [1])
    yield make_case("ReduceMax outer axes", volume, [0, 2])
    yield make_case("ReduceMean all", volume)
    yield make_case("ArgMax", matrix, axis=1)
    yield make_case("CumSum", matrix, np.int64(1))
    yield make_case("DFT", make_input(c, 4 * s, 1))


def generate_indexing_cases(c: int, s: int) -> Iterator[Case]:
    volume, matrix = make_input(c, s, s + 2), make_input(c, s * s)
    yield make_case("Transpose 2-D", matrix)
    yield make_case("Transpose 4-D", make_input(3, c, s, s // 2), perm=[2, 0, 3, 1])
    yield make_case("Concat last axis", volume, make_input(c, s, 5), axis=2)
    yield make_case("Slice strided", volume, [1, 1], [s, s], [1, 2], [2, 3])
    yield make_case("Tile", make_input(c, s, 3), [1, 2, s // 3])
    yield make_case("Gather rows", make_input(20 * s, 3 * c), sample_indices(20 * s, 7 * s))
    yield make_case("GatherElements", matrix, sample_indices(s * s, c, s * s // 2), axis=1)
    yield make_case(
        "ScatterElements",
        matrix,
        sample_indices(s * s, c, 5 * s),
        make_input(c, 5 * s),
        axis=1,
        reduction="add",
    )
    scatter_indices = GraphInput(_RANDOM.permutation(20 * s)[: 7 * s, None])
    yield make_case(
        "ScatterND", make_input(20 * s, 3 * c), scatter_indices, make_input(7 * s, 3 * c)
    )
    yield make_case("TopK few", matrix, [5], outputs=2)
    yield make_case("TopK half", make_input(c, 8 * s), [4 * s], outputs=2)
    yield make_case("NonZero", GraphInput(sample_floats(c, s, s) > 1))
    yield make_case("Unique", sample_indices(c * s, c * s * 4))
    corners = np.sort(np.abs(sample_floats(1, 20 * s, 2, 2)), 2).reshape(1, -1, 4)
    yield make_case(
        "NonMaxSuppression", GraphInput(corners), make_input(1, 2, 20 * s), [c], np.float32([0.5])
    )


FAMILIES = (
    generate_contraction_cases,
    generate_image_cases,
    generate_pointwise_reduce_cases,
    generate_indexing_cases,
)
SIZES = {"small": (10, 13), "large": (70, 75)}  # c, the channel count, and s, the spatial size.
