"""Small random graphs that mix every operator family, with shared values and several outputs.

Values are float32, and other types enter as inputs, because casting an inexact float would amplify
a 1-ULP difference to a full quantization step. Thresholds get only integer data, whose sums are
exact. One graph in four is not topologically sorted.
"""

import copy

import numpy as np
from onnx import helper

from support.models import Graph, get_element_type

FLOAT = get_element_type(np.float32)
INTEGERS = (np.int8, np.uint8, np.int16, np.int32, np.int64, np.uint32)
SIZES = (1, 2, 3, 4, 6, 8, 17)
MAX_ELEMENT_COUNT = 20000


class Tensor(str):
    """The name of a float32 value, with its shape. A dynamic size is its name or None."""

    def __new__(cls, name, shape):
        tensor = super().__new__(cls, name)
        tensor.shape = list(shape)
        return tensor


def count_elements(shape):
    return int(np.prod([size if isinstance(size, int) else 8 for size in shape]))


def replace_axis(shape, axis, *sizes):
    return [*shape[:axis], *sizes, *shape[axis + 1 :]]


class RandomGraph(Graph):
    """Each `generate_` method applies an operator to `x`, or returns None if it is inapplicable."""

    def __init__(self, seed):
        super().__init__(seed)
        self.values = []
        self.names_before = self.depth = 0
        is_dynamic = seed % 3 > 0
        for _ in range(self.choose([1, 2])):
            shape = [self.choose(SIZES) for _ in range(self.choose([1, 2, 3, 3, 4, 4]))]
            if is_dynamic:
                shape[self.choose_axis(shape)] = "n"
                shape[self.choose_axis(shape)] = self.choose(["n", "m"])
            self.values.append(Tensor(self.input(shape), shape))
        steps = [getattr(self, name) for name in dir(self) if name.startswith("generate_")]
        value_count = len(self.values) + self.rng.integers(3, 16)
        while len(self.values) < value_count:
            x = self.values[-1] if self.rng.random() < 0.7 else self.choose(self.values)
            grown = self.choose(steps)(x) if x.shape else self.generate_unsqueeze(x)
            if grown and count_elements(grown[1]) <= max(
                MAX_ELEMENT_COUNT, count_elements(x.shape)
            ):
                self.values.append(Tensor(*grown))

    def node(self, operator, *operands, **attributes):
        name = f"{operator}{self.names_before + len(self.nodes)}"
        return super().node(operator, *operands, name=name, **attributes)

    def choose_axis(self, shape):
        return int(self.rng.integers(len(shape)))

    def make_weights(self, shape, depth):
        return self.random(shape) / np.float32(np.sqrt(depth))

    def choose_broadcast_operand(self, x):
        """An earlier value, a constant or a new input that broadcasts to `x`."""
        compatible = [
            y
            for y in self.values
            if y is x
            or (
                len(y.shape) <= len(x.shape)
                and all(
                    b in (1, a or 1) for a, b in zip(x.shape[::-1], y.shape[::-1], strict=False)
                )
            )
        ]
        if self.rng.random() < 0.6:
            return self.choose(compatible or [x])
        shape = [self.choose([1, size or 1]) for size in x.shape[self.choose_axis(x.shape) :]]
        is_constant = all(isinstance(size, int) for size in shape) and self.choose([True, False])
        return self.random(shape) if is_constant else self.input(shape)

    def generate_unary(self, x):
        name = self.choose(
            ["Relu", "Tanh", "Sigmoid", "Neg", "Abs", "Erf", "LeakyRelu", "Identity"]
        )
        return self.node(name, x), x.shape

    def generate_binary(self, x):
        operands = [x, self.choose_broadcast_operand(x)][:: self.choose([1, -1])]
        return self.node(self.choose(["Add", "Sub", "Mul", "Max"]), *operands), x.shape

    generate_binary_again = generate_binary

    def generate_where(self, x):
        mask = self.input([self.choose([1, size or 1]) for size in x.shape], bool)
        return self.Where(mask, x, self.choose_broadcast_operand(x)), x.shape

    def add_broadcast_input(self, x, dtype):
        return self.input([self.choose([1, size or 1, size or 1]) for size in x.shape], dtype)

    def generate_integers(self, x):
        dtype = self.choose(INTEGERS)
        value = self.add_broadcast_input(x, dtype)
        for _ in range(self.choose([1, 2, 3])):
            name = self.choose(["Add", "Sub", "Mul", "Div", "Mod", "BitwiseXor", "BitwiseAnd"])
            is_constant = name in ("Div", "Mod") or self.choose([True, False])
            other = (
                dtype(self.choose([2, 3, 7, 100]))
                if is_constant
                else self.add_broadcast_input(x, dtype)
            )
            value = self.node(name, value, other)
        if self.choose([True, False]):
            mask = self.node(
                self.choose(["Less", "Equal"]), value, self.add_broadcast_input(x, dtype)
            )
            return self.Where(self.Xor(mask, self.add_broadcast_input(x, bool)), x, 0.5), x.shape
        narrowed = self.Cast(value, to=get_element_type(self.choose([np.int8, np.uint8])))
        return self.Add(x, self.Mul(self.Cast(narrowed, to=FLOAT), 0.01)), x.shape

    def generate_other_floats(self, x):
        if self.choose([True, False]):
            return self.Mul(
                x, self.Cast(self.add_broadcast_input(x, np.float16), to=FLOAT)
            ), x.shape
        widened = self.Cast(x, to=get_element_type(np.float64))
        widened = self.node(
            self.choose(["Add", "Mul", "Min"]), widened, self.add_broadcast_input(x, np.float64)
        )
        return self.Cast(widened, to=FLOAT), x.shape

    def add_broadcast_mean(self, x, value):
        """Joins a value of any shape to `x`."""
        return self.Add(x, self.ReduceMean(self.Cast(value, to=FLOAT), keepdims=0)), x.shape

    def generate_integer_threshold(self, x):
        """Sums that often equal a multiple of `divisor`, where any rounding error shows."""
        if self.choose([True, False]):
            channels = self.choose([1, 3, 32])
            shape = [1, channels, self.choose([6, 17]), self.choose([8, 17])]
            operator, weight_shape = "Conv", [self.choose([2, 32]), channels, 3, 3]
        else:
            shape = [self.choose(["n", 5]), self.choose([3, 17, 49])]
            operator, weight_shape = "MatMul", [shape[-1], self.choose([1, 8, 40])]
        weights = self.rng.integers(1, 4, weight_shape).astype(np.float32)
        data = self.Cast(self.input(shape, self.choose([bool, np.int8])), to=FLOAT)
        sums = self.node(operator, data, weights)
        divisor = self.choose([1.0, 3.0, 7.0, 49.0])
        if self.rng.random() < 0.3:
            sums = self.Sub(self.Add(sums, divisor * 2**16), divisor * 2**16)
        quotient = self.Div(sums, divisor)
        decisions = self.choose(
            [
                lambda: self.Sub(self.Ceil(quotient), self.Floor(quotient)),
                lambda: self.Equal(self.Round(quotient), quotient),
                lambda: self.GreaterOrEqual(quotient, float(self.choose([0, 1, 2]))),
                lambda: self.Mod(self.Cast(quotient, to=get_element_type(np.int32)), np.int32(2)),
            ]
        )()
        count = self.ReduceSum(self.Cast(decisions, to=FLOAT), keepdims=0)
        return self.add_broadcast_mean(x, self.Mod(count, 4.0, fmod=1))

    def generate_float16_outliers(self, x):
        """A decomposed normalization whose squares exceed float16's range."""
        width = self.choose([4, 17])
        scales = np.ones(width, np.float16)
        scales[self.rng.integers(width, size=3)] = self.choose([512, 2048])
        value = self.Mul(self.input([self.choose([1, 3]), width], np.float16), scales)
        if self.choose([True, False]):
            value = self.Sub(value, self.ReduceMean(value, [-1]))
        squares = self.Pow(value, np.float16(2)) if self.choose([0, 1]) else self.Mul(value, value)
        variance = self.Add(self.ReduceMean(squares, [-1]), np.float16(0.01))
        return self.add_broadcast_mean(x, self.Abs(self.Div(value, self.Sqrt(variance))))

    def generate_shape_slice(self, x):
        """A slice of the shape between run-time bounds, joined to a size that may be symbolic."""
        shape = self.Shape(x)
        bound = self.input([1], np.int64)
        bounds = self.choose([(bound, [10]), ([0], bound), (bound, self.input([1], np.int64))])
        parts = [self.Slice(shape, *bounds), self.Gather(shape, [self.choose_axis(x.shape)])]
        sizes = self.Concat(*parts[:: self.choose([1, -1])], axis=0)
        if self.choose([True, False]):
            sizes = self.CumSum(sizes, 0)
        return self.add_broadcast_mean(x, self.Mod(sizes, 3))

    def generate_cumulative_sum(self, x):
        flags = {"reverse": self.choose([0, 1]), "exclusive": self.choose([0, 1])}
        return self.Mul(self.CumSum(x, self.choose_axis(x.shape), **flags), 0.3), x.shape

    def generate_largest_values(self, x):
        axis = self.choose_axis(x.shape)
        if isinstance(x.shape[axis], int):
            k = int(self.rng.integers(x.shape[axis])) + 1
            return self.TopK(x, [k], axis=axis, outputs=2)[0], replace_axis(x.shape, axis, k)

    def build_subgraph(self, x, inputs=(), passthrough=()):
        """Returns a subgraph of shape-preserving operators on `x`, which may capture values."""
        outer, self.nodes = self.nodes, []
        self.depth += 1
        self.names_before += len(outer)
        steps = [
            self.generate_unary,
            self.generate_binary,
            self.generate_softmax,
            self.generate_layer_norm,
        ]
        steps += [self.generate_branch, self.generate_loop] * (
            self.names_before < 30 and self.depth < 3
        )
        for _ in range(self.choose([1, 2, 3])):
            x = Tensor(*(self.choose(steps)(x) or (x, x.shape)))
        results = [(self.Identity(name), bool) for name in passthrough] + [
            (self.Tanh(x), np.float32)
        ]
        inputs, results = (
            [
                helper.make_tensor_value_info(name, get_element_type(t), shape)
                for name, t, shape in value_infos
            ]
            for value_infos in (inputs, [(*result, None) for result in results])
        )
        nodes, self.nodes = self.nodes, outer
        self.names_before += len(nodes)
        self.depth -= 1
        return helper.make_graph(nodes, "body", inputs, results)

    def generate_branch(self, x):
        bodies = {"then_branch": self.build_subgraph(x), "else_branch": self.build_subgraph(x)}
        return self.If(self.input([], bool), **bodies), x.shape

    def generate_loop(self, x):
        iteration, condition, value = (
            f"{name}{self.names_before}_{len(self.nodes)}" for name in "tgv"
        )
        inputs = [(iteration, np.int64, []), (condition, bool, []), (value, np.float32, None)]
        body = self.build_subgraph(Tensor(value, x.shape), inputs, [condition])
        trip_count = self.choose([0, 1, 3, self.Mod(self.input([], np.int64), 3)])
        return self.Loop(trip_count, np.True_, x, body=body), x.shape

    def generate_transpose(self, x):
        order = self.rng.permutation(len(x.shape)).tolist()
        return self.Transpose(x, perm=order), [x.shape[axis] for axis in order]

    def generate_unsqueeze(self, x):
        if len(x.shape) < 5:
            axis = self.choose_axis([*x.shape, 1])
            return self.Unsqueeze(x, [axis]), [*x.shape[:axis], 1, *x.shape[axis:]]

    def generate_reshape(self, x):
        axis = self.choose_axis(x.shape)
        tail = x.shape[axis:]
        if not all(isinstance(size, int) for size in tail):
            return self.Reshape(x, [0] * axis + [-1]), [*x.shape[:axis], None]
        total = count_elements(tail)
        factor = self.choose([d for d in range(1, 20) if total % d == 0])
        sizes = [factor, total // factor][:: self.choose([1, -1])]
        return self.Reshape(x, [0] * axis + sizes), x.shape[:axis] + sizes

    def generate_slice(self, x):
        axis = self.choose_axis(x.shape)
        size, step = x.shape[axis], self.choose([1, 1, 2, -1, -3])
        is_fixed = isinstance(size, int)
        start = int(self.rng.integers(size)) if is_fixed else self.choose([0, -1, -2])
        end = 10**6 if step > 0 else -(10**6)
        length = len(range(size)[start::step]) if is_fixed else None
        return self.Slice(x, [start], [end], [axis], [step]), replace_axis(x.shape, axis, length)

    def generate_pad(self, x):
        axis = self.choose_axis(x.shape)
        pads = [self.choose([0, 1, 3]), self.choose([0, 2])]
        size = x.shape[axis] + sum(pads) if isinstance(x.shape[axis], int) else None
        mode = self.choose(["constant", "constant", "edge"])
        return self.Pad(x, pads, self.choose([0.0, 0.5]), [axis], mode=mode), replace_axis(
            x.shape, axis, size
        )

    def generate_concat(self, x):
        axis = self.choose_axis(x.shape)
        rest = replace_axis(x.shape, axis)
        compatible = [
            y
            for y in self.values
            if y is x
            or (len(y.shape) == len(x.shape) and replace_axis(y.shape, axis) == rest and all(rest))
        ]
        parts = [x, *(self.choose(compatible) for _ in range(self.choose([1, 2])))][
            :: self.choose([1, -1])
        ]
        sizes = [part.shape[axis] for part in parts]
        size = sum(sizes) if all(isinstance(size, int) for size in sizes) else None
        return self.Concat(*parts, axis=axis), replace_axis(x.shape, axis, size)

    def generate_tile(self, x):
        axis = self.choose_axis(x.shape)
        size = x.shape[axis] * 2 if isinstance(x.shape[axis], int) else None
        repeats = replace_axis([1] * len(x.shape), axis, 2)
        return self.Tile(x, repeats), replace_axis(x.shape, axis, size)

    def generate_gather(self, x):
        axis = self.choose_axis(x.shape)
        limit = x.shape[axis] if isinstance(x.shape[axis], int) else 1
        indices = np.asarray(self.rng.integers(-limit, limit, self.choose([(), (5,), (18,)])))
        return self.Gather(x, indices, axis=axis), replace_axis(x.shape, axis, *indices.shape)

    def generate_reduction(self, x):
        axes = sorted({self.choose_axis(x.shape) for _ in range(self.choose([1, 1, 2]))})
        keeps = self.choose([0, 1, 1])
        shape = [1 if a in axes else s for a, s in enumerate(x.shape) if keeps or a not in axes]
        name = self.choose(["ReduceMean", "ReduceMax", "ReduceMin", "ReduceSum"])
        reduced = self.node(name, x, axes, keepdims=keeps)
        if keeps and self.choose([True, False]):
            return self.Add(x, self.Tanh(reduced)), x.shape
        return reduced, shape

    def generate_softmax(self, x):
        return self.Softmax(x, axis=self.choose_axis(x.shape)), x.shape

    def generate_layer_norm(self, x):
        if isinstance(x.shape[-1], int):
            scale, bias = self.random(x.shape[-1:]), self.random(x.shape[-1:])
            return self.LayerNormalization(x, scale, bias, epsilon=0.1), x.shape

    def generate_group_norm(self, x):
        if len(x.shape) > 2 and isinstance(channels := x.shape[1], int):
            groups = self.choose([d for d in range(1, 9) if channels % d == 0])
            scale, bias = self.random([2, channels])
            return self.GroupNormalization(x, scale, bias, num_groups=groups, epsilon=0.1), x.shape

    def generate_batch_norm(self, x):
        if len(x.shape) > 1 and isinstance(x.shape[1], int):
            scale, bias, mean, variance = self.random([4, x.shape[1]])
            return self.BatchNormalization(x, scale, bias, mean, np.abs(variance) + 1), x.shape

    def generate_linear(self, x):
        depth, columns = x.shape[-1], self.choose([*SIZES, 40])
        if isinstance(depth, int):
            return self.MatMul(x, self.make_weights([depth, columns], depth)), [
                *x.shape[:-1],
                columns,
            ]

    def generate_query_key_matmul(self, x):
        if len(x.shape) > 1:
            order = list(range(len(x.shape)))
            order[-2:] = order[:-3:-1]
            other = self.Transpose(
                self.Tanh(self.Add(x, self.choose_broadcast_operand(x))), perm=order
            )
            if count_elements([*x.shape[:-1], x.shape[-2]]) <= MAX_ELEMENT_COUNT:
                return self.Tanh(self.Mul(self.MatMul(x, other), 0.1)), [*x.shape[:-1], x.shape[-2]]

    def choose_window(self, x):
        """Returns a window that yields a nonempty output for any input, and the output sizes."""
        extents = [self.choose([1, 2, 3]) for _ in x.shape[2:]]
        strides = [self.choose([1, 1, 2]) for _ in extents]
        pads = [e // 2 for e in extents] + [(e - 1) // 2 for e in extents]
        sizes = [
            size if stride == 1 else -(-size // 2) if isinstance(size, int) else None
            for size, stride in zip(x.shape[2:], strides, strict=True)
        ]
        return {"kernel_shape": extents, "strides": strides, "pads": pads}, sizes

    def generate_convolution(self, x):
        if 3 <= len(x.shape) <= 5 and isinstance(channels := x.shape[1], int):
            window, sizes = self.choose_window(x)
            groups = self.choose([1, channels, 2 - channels % 2])
            outputs = groups * self.choose([1, 1, 2, 5] if groups > 2 else [1, 3, 10])
            shape = [outputs, channels // groups, *window["kernel_shape"]]
            weights, bias = (
                self.make_weights(shape, count_elements(shape[1:])),
                self.random([outputs]),
            )
            return self.Conv(x, weights, bias, group=groups, **window), [
                x.shape[0],
                outputs,
                *sizes,
            ]

    generate_convolution_again = generate_convolution

    def generate_pool(self, x):
        if 3 <= len(x.shape) <= 5:
            window, sizes = self.choose_window(x)
            return self.node(self.choose(["MaxPool", "AveragePool"]), x, **window), x.shape[
                :2
            ] + sizes


def shuffle_nodes(model, rng):
    """A copy whose graphs list their nodes in a random order."""
    shuffled = copy.deepcopy(model)
    graphs = [shuffled.graph]
    for graph in graphs:
        nodes = [copy.deepcopy(graph.node[i]) for i in rng.permutation(len(graph.node))]
        del graph.node[:]
        graph.node.extend(nodes)
        graphs += [a.g for node in graph.node for a in node.attribute if a.HasField("g")]
    return shuffled


def reorder_for_seed(model, seed):
    """Returns the compiler's input. The reference evaluator needs the sorted model."""
    return shuffle_nodes(model, np.random.default_rng(seed)) if seed % 4 == 3 else model


def build_random_model(seed):
    g = RandomGraph(seed)
    outputs = [g.values[-1], *(g.choose(g.values) for _ in range(g.choose([0, 1, 2])))]
    return g.model(*dict.fromkeys(map(str, outputs)))
