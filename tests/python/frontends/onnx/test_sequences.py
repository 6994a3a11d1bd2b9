"""Sequences and optionals inside a graph."""

import numpy as np
import pytest
import tensmith
from support.models import Graph, make_random_inputs, parse_model
from support.reference import check_model, create_ort_reference


def make_inputs(model, sizes, **values):
    return make_random_inputs(model, **sizes) | {name: np.asarray(x) for name, x in values.items()}


@pytest.mark.parametrize("seed", range(12))
def test_random_edits_match_python_list(seed):
    """Tensors of several lengths, and indices that are constants or inputs."""
    g = Graph(seed)
    inputs = {}

    def add_input(array, shape):
        name = g.input(shape, array.dtype)
        inputs[name] = array
        return name

    def make_tensor():
        array = g.random([2, g.rng.integers(0, 4)])
        return array, add_input(array, [2, g.choose([array.shape[1], f"n{len(inputs)}"])])

    def make_index(low, high):
        index = np.array(g.rng.integers(low, high))
        return int(index), g.choose([lambda: add_input(index, []), lambda: index])()

    arrays, names = map(list, zip(*(make_tensor() for _ in range(3)), strict=True))
    sequence = g.SequenceConstruct(*names)
    for _ in range(3):
        if len(arrays) > 1 and g.choose([True, False]):
            index, operand = make_index(-len(arrays), len(arrays))
            del arrays[index]
            sequence = g.SequenceErase(sequence, operand)
        else:
            (index, operand), (array, name) = (
                make_index(-len(arrays), len(arrays) + 1),
                make_tensor(),
            )
            arrays.insert(index, array)
            sequence = g.SequenceInsert(sequence, name, operand)
    index, operand = make_index(-len(arrays), len(arrays))
    model = g.model(
        g.SequenceAt(sequence, operand),
        g.ConcatFromSequence(sequence, axis=1),
        g.SequenceLength(sequence),
    )
    expected = [arrays[index], np.concatenate(arrays, axis=1), np.array(len(arrays))]
    check_model(model, inputs, reference=lambda _: lambda _: expected)


def test_out_of_range_index_is_rejected():
    model = parse_model("""(float[n, 2] x, int64 at) => (y) {
      s = SplitToSequence <keepdims = 0> (x)
      y = SequenceAt (s, at) }""")
    compiled = check_model(
        model, *(make_inputs(model, {"n": 3}, at=indices) for indices in (-3, 0, 2))
    )
    for indices in (-4, 3):
        with pytest.raises(ValueError, match="out of range"):
            compiled.run(make_inputs(model, {"n": 3}, at=indices))


@pytest.mark.parametrize(
    ("declared", "splits"), [("int64", [1, 3, 7, 9]), ("int64[k]", [[7], [2, 4, 1]])]
)
def test_runtime_split_and_map(declared, splits):
    model = parse_model(f"""(float[2, n] x, {declared} split) => (y, count) {{
      s = SplitToSequence <axis = 1> (x, split)
      t = SequenceMap <body = f (float[2, ?] a) => (float[2, ?] b) {{ b = Softmax (a) }}> (s)
      y = ConcatFromSequence <axis = -1> (t)
      count = SequenceLength (t) }}""")
    sets = [make_inputs(model, {"n": 7, "k": 1}, split=split) for split in splits]
    check_model(model, *sets, reference=create_ort_reference)


def test_sequence_map_with_tensor_operand():
    model = parse_model("""(float[2] x, float[3] z, float[1] k) => (y) {
      s = SequenceConstruct (x, z)
      t = SequenceMap <body = f (float[?] a, float[1] c) => (float[?] b) { b = Mul (a, c) }> (s, k)
      y = ConcatFromSequence <axis = 0> (t) }""")
    check_model(model, make_random_inputs(model), reference=create_ort_reference)


@pytest.mark.parametrize("joining", ["axis = 1", "axis = 1, new_axis = 1"])
def test_loop_appends_to_sequence(joining, compiler):
    model = parse_model(f"""(float[n, 3] x, int64 trips) => (y) {{
      first = SequenceConstruct (x)
      all, last = Loop (trips, "", first, x) <body = f (int64 i, bool go, seq(float[?, 3]) s,
          float[?, 3] h) => (bool on, seq(float[?, 3]) t, float[?, 3] next) {{
        on = Identity (go)
        next = Sin (h)
        t = SequenceInsert (s, next) }}>
      y = ConcatFromSequence <{joining}> (all) }}""")
    sets = [make_inputs(model, {"n": 2}, trips=trips) for trips in (0, 1, 5)]
    check_model(model, *sets, reference=create_ort_reference, compiler=compiler)


def test_repeat_interleave_export_pattern():
    model = parse_model(
        """(float[n, 3] x, int64[n] repeats) => (y) {
          rows = SplitToSequence (x)
          counts = SplitToSequence (repeats)
          trips = SequenceLength (rows)
          none = SequenceEmpty ()
          all = Loop (trips, "", none) <body = f (int64 i, bool go, seq(float[?, 3]) s) => (
              bool on, seq(float[?, 3]) t) {
            on = Identity (go)
            row = SequenceAt (rows, i)
            count = SequenceAt (counts, i)
            shape = Concat <axis = 0> (count, one)
            repeated = Expand (row, shape)
            t = SequenceInsert (s, repeated) }>
          y = ConcatFromSequence <axis = 0> (all) }""",
        one=[1],
    )
    sets = [make_inputs(model, {"n": len(r)}, repeats=r) for r in ([2], [1, 0, 4, 2], [0, 3])]
    check_model(
        model, *sets, reference=lambda _: lambda i: [np.repeat(i["x"], i["repeats"], axis=0)]
    )


def test_loop_reads_and_appends_sequence():
    model = parse_model(
        """(float[2] x, int64 trips) => (y) {
          first = SequenceConstruct (x, x)
          all = Loop (trips, "", first) <body = f (int64 i, bool go, seq(float[2]) s) => (
              bool on, seq(float[2]) t) {
            on = Identity (go)
            a = SequenceAt (s, i)
            b = SequenceAt (s, last)
            c = Add (a, b)
            t = SequenceInsert (s, c) }>
          y = ConcatFromSequence <axis = 0, new_axis = 1> (all) }""",
        last=-1,
    )
    check_model(
        model, *(make_inputs(model, {}, trips=t) for t in (0, 6)), reference=create_ort_reference
    )


def test_branches_return_sequences_of_different_lengths():
    model = parse_model("""(float[2, 3] x, float[1, 3] z, bool c) => (y) {
      s = If (c) <then_branch = t () => (a) { a = SequenceConstruct (x, z, x) },
                  else_branch = e () => (b) { b = SequenceConstruct (z) }>
      y = ConcatFromSequence <axis = 0> (s) }""")
    check_model(
        model, *(make_inputs(model, {}, c=c) for c in (True, False)), reference=create_ort_reference
    )


def test_concat_rejects_mismatched_shapes():
    model = parse_model("""(float[7, 2] x, int64 split) => (y) {
      s = SplitToSequence (x, split)
      y = ConcatFromSequence <axis = 1> (s) }""")
    compiled = check_model(model, make_inputs(model, {}, split=1), reference=create_ort_reference)
    with pytest.raises(ValueError, match="same extent on axis 0"):
        compiled.run(make_inputs(model, {}, split=3))


MAYBE = """
  maybe = If (c) <then_branch = t () => (a) { a = Optional (x) },
                  else_branch = e () => (b) { b = Optional <type = float[3]> () }>
"""


def test_optional_is_populated_at_runtime():
    model = parse_model(f"""(float[3] x, bool c) => (y) {{ {MAYBE}
      has = OptionalHasElement (maybe)
      y = If (has) <then_branch = t () => (p) {{ p = OptionalGetElement (maybe) }},
                    else_branch = e () => (q) {{ q = Neg (x) }}> }}""")
    sets = [make_inputs(model, {}, c=c) for c in (True, False)]
    check_model(model, *sets, reference=lambda _: lambda i: [i["x"] if i["c"] else -i["x"]])


def test_empty_optional_access_is_rejected():
    model = parse_model(f"(float[3] x, bool c) => (y) {{ {MAYBE} y = OptionalGetElement (maybe) }}")
    with pytest.raises(ValueError, match="the optional is empty"):
        tensmith.compile(model).run(make_inputs(model, {}, c=False))


def test_sequence_output_and_arithmetic_are_rejected():
    with pytest.raises(NotImplementedError, match='output "y": only tensors'):
        tensmith.compile(parse_model("(float[3] x) => (y) { y = SequenceConstruct (x) }"))
    with pytest.raises(ValueError, match="expected a tensor, not a sequence"):
        tensmith.compile(
            parse_model("(float[3] x) => (y) { s = SequenceConstruct (x) y = Neg (s) }")
        )
