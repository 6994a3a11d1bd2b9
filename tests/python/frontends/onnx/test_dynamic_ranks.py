"""Tensors whose rank, or lists whose length, depend on sizes or on data."""

import itertools

import numpy as np
import onnx
import pytest
from support.models import make_random_inputs, parse_model
from support.reference import check_library, check_model, create_ort_reference


def write_squeeze_if(source, result, axis="one"):
    """The nodes that PyTorch exports for squeeze() on a dynamic axis."""
    return f"""
      {result}_shape = Shape ({source})
      {result}_size = Gather ({result}_shape, {axis})
      {result}_is_one = Equal ({result}_size, one)
      {result} = If ({result}_is_one) <
        then_branch = t () => ({result}_a) {{ {result}_a = Squeeze ({source}, {axis}) }},
        else_branch = e () => ({result}_b) {{ {result}_b = Identity ({source}) }}>"""


def build_squeezed_inputs(count, rest):
    """r0, r1, ... are the inputs x0, x1, ... without axis 1, if that has the size 1."""
    inputs = ", ".join(f"float[2, c{i}, 2] x{i}" for i in range(count))
    squeezes = "".join(write_squeeze_if(f"x{i}", f"r{i}") for i in range(count))
    return parse_model(f"({inputs}) => (y) {{ {squeezes} {rest} }}", one=[1], flat=[-1])


def generate_inputs(model, sizes):
    return make_random_inputs(model, **{f"c{i}": size for i, size in enumerate(sizes)})


def list_names(stem, count):
    return ", ".join(f"{stem}{i}" for i in range(count))


def test_flattened_if_results_eliminate_branches():
    count = 24
    flattens = " ".join(f"f{i} = Flatten (r{i})" for i in range(count))
    model = build_squeezed_inputs(
        count, f"{flattens} y = Concat <axis = 1> ({list_names('f', count)})"
    )
    rng = np.random.default_rng(0)
    compiled = check_library(
        model, *(generate_inputs(model, rng.integers(1, 3, count)) for _ in range(8))
    )
    assert len(compiled.profile(generate_inputs(model, [1] * count))) == count


def test_if_results_are_added():
    sums = " ".join(f"s{i} = Add (s{i - 1}, r{i})" for i in range(1, 9))
    model = build_squeezed_inputs(9, f"s0 = Identity (r0) {sums} y = Reshape (s8, flat)")
    rows = [[1] * 9, [2] * 9, [1] * 8 + [2], [2] + [1] * 8, [1, 2, 1, 1, 1, 2, 1, 2, 1]]
    check_library(model, *(generate_inputs(model, sizes) for sizes in rows))


def test_if_results_are_concatenated():
    count = 12
    rest = f"c = Concat <axis = -1> ({list_names('r', count)}) y = Reshape (c, flat)"
    model = build_squeezed_inputs(count, rest)
    compiled = check_library(model, *(generate_inputs(model, [size] * count) for size in (1, 3)))
    with pytest.raises(ValueError, match="cannot concatenate"):
        compiled.run(generate_inputs(model, [1] + [3] * (count - 1)))


def test_chained_ifs_on_one_tensor():
    squeezes = write_squeeze_if("x", "a", "last") + write_squeeze_if("a", "b", "last")
    model = parse_model(
        f"(float[2, h, w] x) => (y) {{ {squeezes} s = Softmax (b) y = Reshape (s, last) }}",
        one=[1],
        last=[-1],
    )
    sizes = itertools.product([1, 3], repeat=2)
    check_library(model, *(make_random_inputs(model, h=h, w=w) for h, w in sizes))


@pytest.mark.parametrize(
    "rest",
    [
        "m = Softmax <axis = 0> (s) y = Reshape (m, flat)",
        "y = Shape (s)",
        "t = Shape (s) e = Relu (s) f = Reshape (e, t) y = ReduceSum <keepdims = 0> (f)",
        "m = Add (s, x) y = Reshape (m, flat)",
    ],
)
def test_squeeze_without_axes(rest):
    model = parse_model(f"(float[a, 1, 3, b] x) => (y) {{ s = Squeeze (x) {rest} }}", flat=[-1])
    sizes = [(1, 1), (1, 3), (3, 1), (3, 3)]
    check_library(model, *(make_random_inputs(model, a=a, b=b) for a, b in sizes))


@pytest.mark.parametrize("rest", ["y = Reshape (s, rows)", "e = Exp (s) y = Reshape (e, rows)"])
def test_squeeze_preserves_batch_dimension_name(rest):
    model = parse_model(f"(float[n, 4, 1] x) => (y) {{ s = Squeeze (x) {rest} }}", rows=[-1, 4])
    compiled = check_library(model, *(make_random_inputs(model, n=n) for n in (1, 2)))
    assert compiled.outputs[0].shape == ("n", 4)


@pytest.mark.parametrize("axes", [np.zeros(0, np.int64), [0, 0], [0, -3]])
def test_squeeze_with_empty_or_repeated_axes(axes):
    model = parse_model("(float[1, 3, 1] x) => (y) { y = Squeeze (x, axes) }", axes=axes)
    check_library(model, make_random_inputs(model))


def test_data_dependent_squeeze_inside_loop():
    model = parse_model(
        """(float[3, 4] x) => (y) {
          y = Loop (trips, "") <body = f (int64 i, bool go) => (on, total) {
            on = Identity (go)
            row = Gather (x, i)
            indices = NonZero (row)
            squeezed = Squeeze (indices)
            picked = Gather (row, squeezed)
            total = ReduceSum <keepdims = 0> (picked) }> }""",
        trips=3,
    )
    check_library(model, {"x": np.float32([[0, 2, 0, 0], [1, 0, 3, 4], [0, 0, 0, 0]])})


def test_function_returns_variable_rank():
    model = parse_model(
        """(float[n, 3] x) => (y) {
          s = local.F (x) m = Softmax <axis = 0> (s) y = Reshape (m, flat) }""",
        flat=[-1],
    )
    model.opset_import.append(onnx.helper.make_opsetid("local", 1))
    header = '<domain: "local", opset_import: ["": 21]>'
    model.functions.append(onnx.parser.parse_function(header + "F (x) => (y) { y = Squeeze (x) }"))
    check_library(model, *(make_random_inputs(model, n=n) for n in (1, 2)))


def test_data_dependent_intermediate_rank():
    model = parse_model(
        """(float[1, 3] x, bool c) => (y) {
          r = If (c) <then_branch = t () => (a) { a = Squeeze (x) },
                      else_branch = e () => (b) { b = Neg (x) }>
          m = Softmax <axis = 0> (r)
          y = Reshape (m, flat) }""",
        flat=[-1],
    )
    check_library(model, *(make_random_inputs(model) | {"c": np.array(c)} for c in (True, False)))


def test_loop_carried_scalar_becomes_vector():
    model = parse_model(
        """(float[n] x, int64 trips) => (y) {
          y = Loop (trips, "", zero) <body = f (int64 i, bool go, float[] sum) => (on, next) {
            on = Identity (go)
            next = Add (sum, x) }> }""",
        zero=np.float32(0),
    )
    inputs = make_random_inputs(model, n=3)
    compiled = check_library(model, *(inputs | {"trips": np.array(trips)} for trips in (1, 3)))
    with pytest.raises(ValueError, match=r'output "y".* only rank 1'):
        compiled.run(inputs | {"trips": np.array(0)})


def test_output_rank_depends_on_input_sizes():
    model = parse_model("(float[n, m, 1] x) => (y) { s = Squeeze (x) y = Relu (s) }")
    sizes = [(2, 3), (1, 3), (1, 5), (1, 1)]
    check_model(
        model,
        *(make_random_inputs(model, n=n, m=m) for n, m in sizes),
        reference=create_ort_reference,
    )


@pytest.mark.parametrize(
    ("node", "elements"),
    [
        ("Slice (x, list, ends, axes)", [1, 0]),
        ("Slice (x, list, list2)", [1, 0]),
        ("Tile (x, list)", [1, 2]),
        ("Pad (x, list)", [1, 0, 2, 1]),
        ("Reshape (x, list)", [3, 2]),
        ("Expand (x, list)", [2, 2, 3]),
    ],
)
def test_list_operand_from_slice_with_runtime_bounds(node, elements):
    model = parse_model(
        f"""(float[2, 3] x, int64[n] table, int64[1] start) => (y) {{
          end = Add (start, length)
          list = Slice (table, start, end)
          list2 = Add (list, length)
          y = {node} }}""",
        length=[len(elements)],
        ends=[2, 3],
        axes=[0, 1],
    )
    table = {"table": np.array([9, *elements, 9]), "start": np.array([1])}
    check_library(model, make_random_inputs(model, n=1) | table)


def test_list_length_mismatch_is_reported():
    model = parse_model("(float[2, 3] x, int64[n] repeats) => (y) { y = Tile (x, repeats) }")
    compiled = check_library(model, make_random_inputs(model, n=2) | {"repeats": np.array([2, 1])})
    with pytest.raises(ValueError, match=r"Tile.*must have 2 element"):
        compiled.run(make_random_inputs(model, n=3))


def test_loop_without_condition_input_can_break():
    model = parse_model(
        """(int64 trips) => (y) {
          y = Loop (trips, "") <body = f (int64 i, bool go) => (on, seen) {
            on = Less (i, two) seen = Identity (i) }> }""",
        two=2,
    )
    check_library(model, *({"trips": np.array(trips)} for trips in (2, 9)))
