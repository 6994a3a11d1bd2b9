"""If, Loop and Scan."""

import numpy as np
import pytest
import tensmith
from support.models import make_random_inputs, parse_model
from support.reference import check_library, check_model, create_ort_reference
from tensmith.compiler import compile_with_report

INT64_MAX = 2**63 - 1


def check_against_ort(model, *input_sets, **options):
    return check_model(model, *input_sets, reference=create_ort_reference, **options)


def make_inputs(model, *, sizes=None, **values):
    fixed = {name: np.asarray(value) for name, value in values.items()}
    return make_random_inputs(model, **(sizes or {})) | fixed


def test_branches_return_different_sizes(compiler):
    model = parse_model(
        """(float[n, 3] x, bool c) => (y) {
          r = If (c) <then_branch = t () => (float[?, ?] a) { a = Concat <axis = 0> (x, x) },
                      else_branch = e () => (float[?, ?] b) { b = MatMul (x, w) }>
          y = Softmax (r) }""",
        w=np.arange(15, dtype=np.float32).reshape(3, 5),
    )
    sets = [make_inputs(model, sizes={"n": n}, c=c) for n in (0, 1, 7) for c in (True, False)]
    check_against_ort(model, *sets, compiler=compiler)


def test_branch_returns_outer_value_twice():
    model = parse_model("""(float[4] x, bool c) => (y, z) {
      y, z = If (c) <then_branch = t () => (a, b) { a = Identity (x) b = Identity (x) },
                     else_branch = e () => (a, b) { a = Neg (x) b = Identity (a) }> }""")
    check_model(model, make_inputs(model, c=True), make_inputs(model, c=False))


SQUEEZE_IF_ONE = """
  s = Shape <start = 1, end = 2> (x)
  c = Equal (s, one)
  r = If (c) <then_branch = t () => (a) { a = Squeeze (x, one) },
              else_branch = e () => (b) { b = Identity (x) }>
"""


def build_conditional_squeeze(shape, rest):
    text = f"(float[{shape}] x) => (y) {{ {SQUEEZE_IF_ONE} {rest} }}"
    return parse_model(text, one=[1], flat=[-1], swap=[0, 2, 1])


@pytest.mark.parametrize("middle", [1, 2])
def test_shape_dependent_condition_is_folded(middle):
    model = build_conditional_squeeze(f"n, {middle}, 3", "y = Relu (r)")
    compiled = check_model(model, make_random_inputs(model, n=4))
    assert len(compiled.outputs[0].shape) == (2 if middle == 1 else 3)


def test_branches_return_different_intermediate_ranks():
    model = build_conditional_squeeze("2, n, 3", "m = Softmax <axis = 1> (r) y = Reshape (m, flat)")
    check_model(model, *(make_random_inputs(model, n=n) for n in (1, 4)))


def test_branch_with_valid_rank_is_selected():
    model = build_conditional_squeeze("2, n, 3", "y = Transpose <perm = [1, 0]> (r)")
    compiled = check_model(model, make_random_inputs(model, n=1))
    with pytest.raises(ValueError, match="not a permutation of the axes"):
        compiled.run(make_random_inputs(model, n=4))


def test_variable_rank_output_rejects_other_rank():
    model = build_conditional_squeeze("2, n, 3", "y = Relu (r)")
    compiled = check_library(model, make_random_inputs(model, n=4))
    with pytest.raises(ValueError, match="compile the model for these input shapes"):
        compiled.run(make_random_inputs(model, n=1))


def test_rank_determining_input_must_be_constant():
    model = parse_model("""(float[1, 3] x, bool c) => (y) {
      y = If (c) <then_branch = t () => (a) { a = Squeeze (x) },
                  else_branch = e () => (b) { b = Neg (x) }> }""")
    with pytest.raises(NotImplementedError, match=r'values=\{"c"'):
        tensmith.compile(model)


def test_shape_assertion_applies_only_to_taken_branch():
    model = parse_model(
        """(float[n] x, bool c) => (y) {
          y = If (c) <then_branch = t () => (a) { a = Add (x, w) },
                      else_branch = e () => (b) { b = Neg (x) }> }""",
        w=np.ones(3, np.float32),
    )
    compiled = check_model(model, make_inputs(model, sizes={"n": 5}, c=False))
    with pytest.raises(ValueError, match="cannot broadcast"):
        compiled.run(make_inputs(model, sizes={"n": 5}, c=True))


def test_branch_values_are_locally_scoped():
    model = parse_model("""(float[2] x, bool c) => (y) {
      r = If (c) <then_branch = t () => (a) { a = Abs (x) },
                  else_branch = e () => (a) { a = Neg (x) }>
      y = Add (r, a) }""")
    with pytest.raises(ValueError, match='"a" is used before it is defined'):
        tensmith.compile(model)


def test_counted_loop_with_carried_and_scan_outputs(compiler):
    model = parse_model(
        """(float[n, 5] x, int64 trips) => (y, all) {
          y, all = Loop (trips, "", x) <body = b (int64 i, bool go, float[?, 5] h) => (
              bool on, float[?, 5] next, float[?, 5] seen) {
            on = Identity (go)
            f = Cast <to = 1> (i)
            p = MatMul (h, w)
            q = Add (p, f)
            next = Tanh (q)
            seen = Mul (h, x) }> }""",
        w=np.random.default_rng(0).standard_normal((5, 5), np.float32),
    )
    sets = [make_inputs(model, sizes={"n": n}, trips=t) for n, t in [(1, 1), (3, 6), (20, 2)]]
    compiled = check_against_ort(model, *sets, compiler=compiler)
    for trips in (0, -3):
        inputs = make_inputs(model, sizes={"n": 2}, trips=trips)
        last, stacked = compiled.run(inputs)
        np.testing.assert_array_equal(last, inputs["x"])
        assert stacked.shape == (0, 2, 5)


@pytest.mark.parametrize("trips", ['""', "endless"])
def test_while_loop_runs_until_condition_is_false(trips):
    model = parse_model(
        f"""(int64 start) => (last, path) {{
          more = Greater (start, one)
          last, path = Loop ({trips}, more, start) <body = b (int64 i, bool go, int64 v) => (
              bool on, int64 next, int64 seen) {{
            odd = Mod (v, two)
            is_odd = Equal (odd, one)
            next = If (is_odd) <
              then_branch = t () => (int64 up) {{ m = Mul (v, three) up = Add (m, one) }},
              else_branch = e () => (int64 down) {{ down = Div (v, two) }}>
            on = Greater (next, one)
            seen = Identity (v) }}> }}""",
        one=1,
        two=2,
        three=3,
        endless=INT64_MAX,
    )
    check_against_ort(model, *({"start": np.array(start)} for start in (1, 2, 27)))


def test_loop_carried_values_resize_and_swap():
    model = parse_model("""(float[2, n] x, float[2, 1] z, int64 trips) => (a, b) {
      a, b = Loop (trips, "", x, z) <body = f (int64 i, bool go, float[2, ?] p, float[2, ?] q) => (
          bool on, float[2, ?] r, float[2, ?] s) {
        on = Identity (go)
        r = Identity (q)
        s = Concat <axis = 1> (p, q) }> }""")
    check_against_ort(model, *(make_inputs(model, sizes={"n": 3}, trips=t) for t in (0, 1, 7)))


def test_nested_loop_with_dependent_trip_count():
    model = parse_model("""(float[3] x, int64 trips) => (y) {
      y = Loop (trips, "", x) <body = f (int64 i, bool go, float[3] a) => (bool on, float[3] b) {
        on = Identity (go)
        b = Loop (i, "", a) <body = g (int64 j, bool go2, float[3] c) => (bool on2, float[3] d) {
          on2 = Identity (go2)
          k = Mul (i, j)
          scale = Cast <to = 1> (k)
          m = Mul (x, scale)
          d = Add (c, m) }> }> }""")
    check_against_ort(model, *(make_inputs(model, trips=t) for t in (0, 1, 6)))


def test_scan_output_shape_must_be_invariant():
    model = parse_model(
        """(int64 trips) => (y) {
          y = Loop (trips, "") <body = f (int64 i, bool go) => (bool on, r) {
            on = Identity (go)
            r = Range (zero, i, one) }> }""",
        zero=0,
        one=1,
    )
    with pytest.raises(ValueError, match="Loop"):
        tensmith.compile(model).run({"trips": np.array(3)})


def test_loop_carried_rank_must_be_invariant():
    model = parse_model(
        """(float[2] x, int64 trips) => (y) {
          y = Loop (trips, "", x) <body = f (int64 i, bool go, a) => (bool on, b) {
            on = Identity (go)
            b = Unsqueeze (a, zero) }> }""",
        zero=[0],
    )
    with pytest.raises(NotImplementedError, match="1 or 2 dimensions"):
        tensmith.compile(model)


SCAN_BODY = """body = b (float[2] s, float[2] p, float[2] q) => (
    float[2] t, float[2] u, float[2] v) {
  m = Mul (s, p)
  t = Add (m, q)
  u = Identity (t)
  v = Sub (p, q) }"""


def test_scan_axes_and_directions(compiler):
    model = parse_model(f"""(float[2] first, float[n, 2] x, float[2, n] z) => (last, a, b) {{
      last, a, b = Scan <num_scan_inputs = 2, scan_input_axes = [0, -1],
          scan_input_directions = [1, 0], scan_output_axes = [-1, 0],
          scan_output_directions = [0, 1], {SCAN_BODY}> (first, x, z) }}""")
    check_against_ort(model, *(make_random_inputs(model, n=n) for n in (1, 5)), compiler=compiler)


def test_scan_opset_8_batch_and_lengths():
    model = parse_model(
        f"""(int64[3] lengths, float[3, 2] first, float[3, 4, 2] x, float[3, 4, 2] z) => (
            last, a, b) {{
          last, a, b = Scan <num_scan_inputs = 2, directions = [1, 0], {SCAN_BODY}> (
              lengths, first, x, z) }}""",
        opset=8,
    )
    compiled = check_against_ort(model, make_inputs(model, lengths=[4, 1, 3]))
    with pytest.raises(ValueError, match=r"sequence_lens must be in \[0, 4\]"):
        compiled.run(make_inputs(model, lengths=[4, 5, 3]))


def test_constant_condition_eliminates_branch():
    model = parse_model(
        """(float[2] x) => (y) {
          c = Less (low, high)
          y = If (c) <then_branch = t () => (a) { a = Exp (x) },
                      else_branch = e () => (b) { b = Tanh (x) }> }""",
        low=np.float32(1),
        high=np.float32(2),
    )
    [(_, graph)] = compile_with_report(model, listings=["after:import"]).listings
    assert "exp" in graph.lower()
    assert "tanh" not in graph.lower()


def test_random_values_differ_per_iteration():
    model = parse_model("""(int64 trips) => (y) {
      y = Loop (trips, "") <body = f (int64 i, bool go) => (bool on, r) {
        on = Identity (go)
        r = RandomUniform <shape = [4], seed = 0.0> () }> }""")
    assert np.unique(tensmith.compile(model)(np.array(5))).size == 20
