"""Shapes, bounds and counts that are inputs, or that pass through floats."""

import numpy as np
import pytest
import tensmith
from support.models import Graph, make_random_inputs, parse_model
from support.reference import check_model, create_ort_reference

INT64 = np.iinfo(np.int64)


def check_values(model, names, rows, **sizes):
    """One compiled model, run with each row of values for the inputs `names`."""
    blank = make_random_inputs(model, **sizes)
    sets = [
        blank | {n: np.array(v, blank[n].dtype) for n, v in zip(names, row, strict=True)}
        for row in rows
    ]
    return check_model(model, *sets, reference=create_ort_reference)


RESHAPE = "(float[n, 3, 4] x, int64[4] shape) => (y) { r = Reshape (x, shape) y = Softmax (r) }"


def test_reshape_resolves_zero_and_minus_one():
    shapes = [[4, 3, 2, 1], [0, -1, 2, 1], [-1, 0, 0, 2], [1, 1, 1, -1], [0, 0, 0, 1]]
    check_values(parse_model(RESHAPE), ["shape"], [[shape] for shape in shapes], n=2)


def test_reshape_rejects_incompatible_shape():
    model = parse_model(RESHAPE)
    compiled = tensmith.compile(model)
    for shape in ([5, 1, 1, -1], [-1, -1, 2, 1], [-2, -3, 4, 1], [2, 3, 4, 0], [2, 3, 4, 2]):
        with pytest.raises(ValueError, match="cannot reshape"):
            compiled.run(make_random_inputs(model, n=2) | {"shape": np.array(shape)})


def test_partially_static_shape_is_preserved():
    model = parse_model(
        """(float[n, 12] x, int64[1] k) => (y) {
          batch = Shape <end = 1> (x)
          shape = Concat <axis = 0> (batch, k, two)
          y = Reshape (x, shape) }""",
        two=[2],
    )
    shape = check_values(model, ["k"], [[[6]], [[-1]]], n=5).outputs[0].shape
    assert (shape[0], shape[2]) == ("n", 2)


def test_slice_with_any_bounds_and_steps():
    model = parse_model(
        """(float[n, 5] x, int64[2] starts, int64[2] ends, int64[2] steps) => (y) {
          y = Slice (x, starts, ends, axes, steps) }""",
        axes=[0, 1],
    )
    compiled, rng = tensmith.compile(model), np.random.default_rng(0)
    bounds = [INT64.min, *range(-8, 9), INT64.max]
    for _ in range(300):
        x = rng.standard_normal((rng.integers(0, 7), 5), np.float32)
        starts, ends = rng.choice(bounds, (2, 2))
        steps = rng.choice([INT64.min, -3, -1, 1, 2, INT64.max], 2)
        # Unlike Python, ONNX clamps an out-of-range start to the first element.
        firsts = np.maximum(starts, np.negative(x.shape))
        expected = x[tuple(map(slice, firsts.tolist(), ends.tolist(), steps.tolist()))]
        np.testing.assert_array_equal(compiled(x, starts, ends, steps), expected, strict=True)
    with pytest.raises(ValueError, match="step must not be 0"):
        compiled(x, starts, ends, np.array([1, 0]))


@pytest.mark.parametrize(
    ("node", "length", "valid_values", "invalid_values"),
    [
        ("y = Expand (x, k)", 3, [[2, 1, 1], [1, 4, 3], [0, 5, 3]], [[1, 1, 2], [-1, 1, 1]]),
        ("y = Tile (x, k)", 2, [[1, 1], [3, 2], [0, 2]], [[-1, 1]]),
        ("y = ConstantOfShape (k)", 2, [[2, 3], [0, 1]], [[2, -1]]),
        ("y = Pad (x, k)", 4, [[1, 0, 2, 3], [0, -1, 1, -1]], [[0, -2, 0, -2]]),
        ('y = Pad <mode = "edge"> (x, k)', 4, [[1, 0, 2, 3], [0, -1, 0, 2]], [[0, -3, 0, 1]]),
        ('y = Pad <mode = "reflect"> (x, k)', 4, [[0, 2, 0, 1]], [[0, -3, 0, 1]]),
        ("z, y = Split <axis = 1> (x, k)", 2, [[1, 2], [3, 0], [0, 3]], [[1, 1], [4, -1]]),
    ],
)
def test_counts_as_inputs(node, length, valid_values, invalid_values):
    model = parse_model(f"(float[1, n] x, int64[{length}] k) => (y) {{ {node} }}")
    compiled = check_values(model, ["k"], [[k] for k in valid_values], n=3)
    for k in invalid_values:
        with pytest.raises(ValueError, match=r'"[yz]"'):
            compiled.run(make_random_inputs(model, n=3) | {"k": np.array(k)})


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float32, np.float64])
def test_range(dtype):
    g = Graph()
    names = [g.input([], dtype) for _ in range(3)]
    rows = [(1, 10, 2), (10, 3, -3), (5, 1, 1), (-4, -4, 1), (0.5, 3.2, 1.25)]
    compiled = check_values(g.model(g.Range(*names)), names, rows)
    with pytest.raises(ValueError, match=r"step must not be 0|must be finite"):
        compiled(*(np.array(value, dtype) for value in (0, 5, 0)))


@pytest.mark.parametrize("extent", ["n", 7])
def test_shape_arithmetic_through_floats(extent):
    g = Graph()
    x = g.input(["batch", extent])
    scaled = g.Floor(g.Mul(g.Cast(g.Shape(x, start=1), to=1), 0.6))
    length = g.Cast(scaled, to=7)
    shape = g.Concat(g.Shape(x, end=1), [1], length, axis=0)
    model = g.model(g.Reshape(g.Slice(x, [0], length, [1]), shape))
    sets = [make_random_inputs(model, batch=2, n=n) for n in (2, 7, 10)]
    compiled = check_model(model, *sets, reference=create_ort_reference)
    assert extent == "n" or list(compiled.outputs[0].shape) == ["batch", 1, 4]


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Relu (x) s = Slice (x, zero, end) y = Concat <axis = 0> (a, s, a)",
        """a = Relu (x) b = Neg (x) s = Slice (x, zero, end)
           c = Concat <axis = 0> (a, b) d = Concat <axis = 0> (c, s) y = Exp (d)""",
        """a = Shape (x) s = Slice (a, zero, end) t = Slice (a, end, two)
           c = Concat <axis = 0> (s, t) y = Reshape (x, c)""",
    ],
)
def test_concat_operand_is_computed_before_result_size(nodes):
    model = parse_model(f"(float[n, 3] x, int64[1] end) => (y) {{ {nodes} }}", zero=[0], two=[2])
    x = np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)
    check_model(
        model,
        *({"x": x, "end": np.array([end])} for end in (0, 1, 2)),
        reference=create_ort_reference,
    )
