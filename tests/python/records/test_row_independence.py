"""Neither padding nor the batch size changes the results of `tensmith batch`."""

import json

import numpy as np
import pytest
import tensmith
from numpy.testing import assert_allclose
from support.models import parse_model
from tensmith import records

RNG = np.random.default_rng(0)
X = RNG.standard_normal((22, 4), np.float32)
CONSTANTS = {
    "w": RNG.standard_normal((4, 4), np.float32),
    "first": [0],
    "second": [1],
    "zero": 0,
    "one": 1,
    "flat": [-1],
    "pairs": [-1, 2],
    "rows": [-1, 4],
    "columns": [4, -1],
    "cube": [-1, 2, 2],
    "start": [-100],
    "stop": [100],
    "shift": [1, 0, -1, 0],
    "margin": [0, 1, 0, -1],
    "four": [4],
}
LOOP = """y = Loop (three, "", x) <body = step (int64 i, bool go, float[N, 4] h) => (bool on, g) {{
    on = Identity(go)  {} }}>"""
# As the attention masks of exported transformers index a flattened tensor.
FLAT_INDEX = """s = Shape(x)  n = Gather(s, zero)  i = Range(zero, n, one)  j = {}  k = Add(j, one)
    f = Reshape(x, flat)  y = Gather(f, k)"""
INDEPENDENT = {
    "matmul": "h = MatMul(x, w)  y = Softmax(h)",
    "flatten": "h = Reshape(x, pairs)  g = Softmax(h)  y = Reshape(g, rows)",
    "transposed": """t = Transpose(x)  h = MatMul(w, t)  f = Reshape(h, flat)  g = Relu(f)
        u = Reshape(g, columns)  y = Transpose(u)""",
    "attention": """c = Reshape(x, cube)  t = Transpose <perm = [0, 2, 1]> (c)  s = MatMul(c, t)
        p = Softmax(s)  y = MatMul(p, c)""",
    "cumsum": "y = CumSum(x, one)",
    "sort": "y, i = TopK(x, second)",
    "pad": "y = Pad(x, margin)",
    "lookup": "i = ArgMax <axis = 1> (x)  y = Gather(w, i)",
    "scatter": """i = ArgMax <axis = 1> (x)  m = ReduceMin(x, second)
        y = ScatterElements <axis = 1> (x, i, m)""",
    "flat_index": FLAT_INDEX.format("Mul(i, four)"),
    "expand": """s = Shape(x)  r = Gather(w, first)  e = Expand(r, s)  g = Relu(e)
        y = Concat <axis = 1> (x, g)""",
    "loop": "three = Constant <value_int = 3> ()  " + LOOP.format("g = MatMul(h, w)"),
}
MIXING = {
    "mean": "m = ReduceMean(x, first)  y = Sub(x, m)",
    "max": "m = ReduceMax <keepdims = 0> (x)  y = Div(x, m)",
    "softmax": "y = Softmax <axis = 0> (x)",
    "cumsum": "y = CumSum(x, zero)",
    "reverse": "y = Slice(x, stop, start, first, flat)",
    "shift": "y = Pad(x, shift)",
    "first_row": "r = Gather(x, first)  y = Add(x, r)",
    "attention": "t = Transpose(x)  s = MatMul(x, t)  p = Softmax(s)  y = MatMul(p, x)",
    "reshape": "h = Reshape(x, columns)  y = Transpose(h)",
    "flat_shift": "f = Reshape(x, flat)  c = CumSum(f, zero)  y = Reshape(c, rows)",
    "row_index": """s = Shape(x)  n = Gather(s, zero)  i = Range(zero, n, one)
        f = Cast <to = 1> (i)  c = Unsqueeze(f, second)  y = Add(x, c)""",
    "lookup": "i = ArgMax <axis = 0> (x)  r = GatherElements(x, i)  y = Add(x, r)",
    "flat_index": FLAT_INDEX.format("Add(i, i)"),
    "quantize": "y, scale, offset = DynamicQuantizeLinear(x)",
    "loop": "three = Constant <value_int = 3> ()  " + LOOP.format("g = Softmax <axis = 0> (h)"),
}


def compile_body(body, batch="n"):
    text = f"(float[{batch}, 4] x) => (y) {{ {body.replace('[N,', f'[{batch},')} }}"
    used = {name: value for name, value in CONSTANTS.items() if name in text}
    return tensmith.compile(parse_model(text, **used))


@pytest.fixture
def score(tvmc):
    def run_batch(model, rows, *args):
        model.save("model.so")
        records.write("in.tfrecord", records.encode({"x": rows}))
        status, out, err = tvmc("batch", "model.so", "in.tfrecord", "-o", "-", *args)
        return err if status else np.array([json.loads(line)["y"] for line in out.splitlines()])

    return run_batch


@pytest.mark.parametrize("batch", ["n", 6])
@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_rows_are_proved(name, batch):
    assert compile_body(INDEPENDENT[name], batch).has_independent_rows


@pytest.mark.parametrize("batch", ["n", 4])
@pytest.mark.parametrize("name", MIXING)
def test_dependent_rows_are_not_proved_independent(name, batch):
    assert not compile_body(MIXING[name], batch).has_independent_rows


def test_batch_size_or_row_index_dependence_is_detected():
    count = "s = Shape(x)  n = Gather(s, zero)  f = Cast <to = 1> (n)  y = Div(x, f)"
    assert not compile_body(count).has_independent_rows
    assert not compile_body("y = Add(x, w)", 4).has_independent_rows
    equal_rows = np.tile(X[0], (3, 1))
    model = parse_model("(float[3, 4] x) => (y) { y = Add(x, c) }", c=equal_rows)
    assert tensmith.compile(model).has_independent_rows


def test_batch_dimension_names_may_differ():
    text = "(float[a, t] x, float[b, 2] z) => (y) { y = Concat <axis = 1> (x, z) }"
    assert tensmith.compile(parse_model(text)).has_independent_rows


@pytest.mark.parametrize(
    ("name", "expected"), [("mean", X * 0), ("softmax", X * 0 + 1), ("cumsum", X)]
)
def test_dependent_dynamic_batch_runs_row_by_row(score, name, expected):
    model = compile_body(MIXING[name])
    for args in ([], ["--batch-size", 5], ["--shard-size", 3]):
        assert_allclose(score(model, X, *args), expected, atol=1e-6)


def test_independent_rows_can_be_asserted(score):
    actual = score(compile_body(MIXING["cumsum"]), X, "--independent-rows", "--batch-size", 11)
    assert_allclose(actual, X.reshape(2, 11, 4).cumsum(1).reshape(22, 4), atol=1e-5)


@pytest.mark.parametrize("name", ["mean", "max", "softmax", "reverse", "attention"])
def test_dependent_static_batch_is_not_padded(score, name):
    model = compile_body(MIXING[name], 4)
    expected = np.concatenate([model(group) for group in X[:20].reshape(5, 4, 4)])
    for args in ([], ["--batch-size", 6], ["--shard-size", 7]):
        assert_allclose(score(model, X[:20], *args), expected)
    for rows in (X, np.ones((5, 4), np.float32), np.zeros((1, 4), np.float32)):
        assert "--independent-rows" in score(model, rows)


def test_result_preserving_padding_is_allowed(score):
    actual = score(compile_body(MIXING["cumsum"], 4), X[:6], "--shard-size", 3)
    assert_allclose(actual, [*X[:4].cumsum(0), *X[4:6].cumsum(0)], atol=1e-6)


def test_ragged_row_groups_are_independent_of_batch_size(tvmc):
    text = "(float[2, t] x) => (y) { y = CumSum(x, zero) }"
    tensmith.compile(parse_model(text, zero=0)).save("model.so")
    with open("in.csv", "w") as file:
        file.write("1,1\n1\n2\n3\n4\n")
    for batch_size in (2, 64):
        out = tvmc("batch", "model.so", "in.csv", "-o", "-", "--batch-size", batch_size).stdout
        assert out.split() == ["1,1", "1", "2", "5", "4"]


def test_single_row_calls_keep_dtypes_and_empty_rows(tvmc):
    text = """(bool[n] flag, float16[n, t] x) => (y, z) {
        y = Not(flag)  z = Softmax <axis = 0> (x) }"""
    tensmith.compile(parse_model(text)).save("model.so")
    with open("in.csv", "w") as file:
        file.write("1,2,3\n0,4,5\n1\n0\n")
    out = tvmc("batch", "model.so", "in.csv", "-o", "-").stdout
    assert out.split() == ["0,1,1", "1,1,1", "0", "1"]


def test_outputs_of_data_dependent_shape(score, tvmc):
    model = tensmith.compile(parse_model("(float[4] x) => (y) { y = NonZero(x) }"))
    model.save("model.so")
    rows = (X > 0).astype(np.float32)
    records.write("in.tfrecord", records.encode({"x": rows}))
    out = tvmc("batch", "model.so", "in.tfrecord", "-o", "-").stdout
    expected = [[np.flatnonzero(row).tolist()] for row in rows]
    assert [json.loads(line)["y"] for line in out.splitlines()] == expected
