"""Each GPU schedule, on shapes that cover its variants. Device compilation is slow, so one model
holds many independent cases."""

import ml_dtypes
import numpy as np
import pytest
from support.models import (
    Graph,
    build_small_cnn,
    build_small_transformer,
    get_element_type,
    make_random_inputs,
)
from support.reference import (
    assert_close,
    assert_outputs,
    check_model,
    check_sizes,
    create_float64_reference,
)


def add_contractions(g):
    def add_matmul(rows, depth, columns, dtype=np.float32):
        return g.MatMul(g.input([rows, depth], dtype), g.random([depth, columns], dtype))

    image = g.Neg(g.input([2, 16, 9, 11]))
    return [
        g.Relu(g.Add(add_matmul("n", 200, 72), g.random([72]))),
        add_matmul(1, 300, 50),
        add_matmul(37, 41, 43),
        g.MatMul(g.Transpose(g.input([3, 40, 36]), perm=[0, 2, 1]), g.input([3, 40, 48])),
        g.MatMul(g.input([20, "n"]), g.input(["n", 24])),
        g.Conv(image, g.random([24, 8, 3, 3]), pads=[1, 2, 1, 0], strides=[2, 1], group=2),
    ]


def test_contractions(gpu):
    g = Graph()
    integers = g.MatMul(g.input([30, 50], np.int64), g.input([50, 44], np.int64))
    small = g.MatMul(g.input([5, 3]), g.input([3, 6]))
    model = g.model(*add_contractions(g), integers, small)
    check_sizes(model, [{"n": 0}, {"n": 1}, {"n": 131}], compiler=gpu.compile)


@pytest.mark.parametrize(
    ("precision", "rounding"), [("float16", 2**-11), ("bfloat16", 2**-8), ("tf32", 2**-11)]
)
def test_reduced_precision_error_matches_operand_rounding(gpu, precision, rounding):
    g = Graph()
    chained = g.MatMul(g.Relu(g.MatMul(g.input([33, 64]), g.random([64, 96]))), g.random([96, 40]))
    model = g.model(*(add_contractions(g) if precision == "float16" else []), chained)
    inputs = make_random_inputs(model, n=70)
    compiled, expected = (
        gpu.compile(model, precision=precision),
        create_float64_reference(model)(inputs),
    )
    assert_outputs(compiled, inputs, expected, error=2 * rounding)
    if precision != "tf32" or gpu.target != "opencl":
        error = np.linalg.norm(compiled.run(inputs)[-1] - expected[-1])
        assert error > rounding / 16 * np.linalg.norm(expected[-1])


def test_requested_precision_applies_without_optimization(gpu):
    g = Graph()
    model = g.model(g.MatMul(g.input([20, 64]), np.full((64, 32), 1 + 2**-12, np.float32)))
    compiled = gpu.compile(model, precision="float16", opt_level=0)
    np.testing.assert_array_equal(compiled(np.ones((20, 64), np.float32)), np.full((20, 32), 64))


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_largest_tiles(gpu, precision):
    g = Graph()
    # Small integers are exact in every precision.
    weights = g.random([32, 1400], np.int8).astype(np.float32)
    model = g.model(g.MatMul(g.input([1150, 32]), weights))
    x = g.random([1150, 32], np.int8).astype(np.float32)
    np.testing.assert_array_equal(gpu.compile(model, precision=precision)(x), x @ weights)


def test_float16_weights_are_stored_as_float16(gpu, tmp_path):
    g = Graph()
    weights = g.random([512, 256], np.float16)
    compiled = gpu.compile(g.model(g.MatMul(g.input([20, 512], np.float16), weights)))
    x = g.random([20, 512], np.float16)
    assert_close(compiled(x), x.astype(np.float64) @ weights, error=2**-11)
    compiled.save(tmp_path / "model.so")
    assert weights.tobytes()[:64] in (data := (tmp_path / "model.so").read_bytes()) or (
        weights.T.tobytes()[:64] in data
    )


def test_reductions(gpu):
    g = Graph()
    rows, tall = g.input(["n", 100]), g.input([700, 24])
    model = g.model(
        g.Softmax(rows),
        g.Softmax(g.input([3, "n"])),
        g.Softmax(tall, axis=0),
        g.LayerNormalization(g.input([3, 5000]), g.random([5000]), g.random([5000])),
        g.ReduceMax(tall, [0]),
        g.ArgMax(rows, axis=1),
        g.ReduceSum(g.Abs(g.input([3, 50001]))),
        g.ReduceSum(g.Abs(rows)),
        g.ReduceMin(g.input([40, 70], bool), [1]),
        g.AveragePool(g.input([2, 3, 9, 9]), kernel_shape=[3, 3], pads=[1] * 4),
    )
    check_sizes(model, [{"n": 1}, {"n": 1500}], compiler=gpu.compile)


def test_transposes_and_unaligned_concat(gpu):
    g = Graph()
    model = g.model(
        g.Relu(g.Transpose(g.input([3, 70, "n"]), perm=[0, 2, 1])),
        g.Transpose(g.input([45, 2, 130], np.uint8), perm=[2, 1, 0]),
        g.Concat(g.input(["n"]), g.Neg(g.input([64])), g.input([3]), g.Abs(g.input([8])), axis=0),
    )
    check_sizes(model, [{"n": 1}, {"n": 67}], compiler=gpu.compile)


def test_scans_and_sorts(gpu):
    g = Graph()
    keys = g.input([2, "n"], np.int32, "keys")
    model = g.model(
        g.CumSum(keys, 1),
        g.CumSum(keys, 0),
        g.TopK(keys, g.input([1], np.int64, "k"), outputs=2)[1],
        g.TopK(g.input([3, 40], name="short"), [40], largest=0, outputs=2)[1],
    )
    compiled, short = gpu.compile(model), g.random([3, 40]).round()
    short[0, 5] = np.nan
    for n, k in [(1, 1), (2500, 2500), (2500, 7), (1024, 0)]:
        keys = g.random([2, n], np.int32)
        expected = [keys.cumsum(axis, dtype=np.int32) for axis in (1, 0)]
        expected += [np.argsort(-keys, kind="stable")[:, :k], np.argsort(short, kind="stable")]
        assert_outputs(compiled, {"keys": keys, "k": np.array([k]), "short": short}, expected)


def test_scatters_apply_updates_in_order(gpu):
    g = Graph()
    data, indices, updates = g.input([10]), g.input(["n"], np.int64), g.input(["n"])
    outputs = [g.ScatterElements(data, indices, updates, reduction=r) for r in ("none", "add")]
    compiled = gpu.compile(g.model(*outputs, g.NonZero(g.Relu(updates))))
    for n in (0, 3, 700):
        data, indices, updates = g.random([10]), g.random([n], np.int64), g.random([n])
        replaced, added = data.copy(), data.copy()
        for index, update in zip(indices, updates, strict=True):
            replaced[index], added[index] = update, added[index] + update
        expected = replaced, added, np.array(np.nonzero(updates > 0))
        for actual, reference in zip(compiled(data, indices, updates), expected, strict=True):
            np.testing.assert_array_equal(actual, reference, strict=True)


def test_low_precision_casts_match_ml_dtypes(gpu):
    names = ["bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]
    dtypes = [np.dtype(np.float16), *(np.dtype(getattr(ml_dtypes, name)) for name in names)]
    g = Graph()
    x = g.input(["n"])
    low_precision = [g.Cast(x, to=get_element_type(dtype), saturate=0) for dtype in dtypes]
    widened = [g.Cast(y, to=get_element_type(np.float32)) for y in low_precision]
    # Every pattern of the high bits, with low bits at, below and above each type's ties.
    high = np.arange(1 << 16, dtype=np.uint32)[::3, None] << 16
    x = (high | np.array([0, 0x1000, 0x8000, 0x8001], np.uint32)).ravel().view(np.float32)
    outputs = gpu.compile(g.model(*low_precision, *widened))(x)
    for dtype, actual in zip(dtypes * 2, outputs, strict=True):
        with np.errstate(all="ignore"):
            expected = x.astype(dtype).astype(np.float32)
            np.testing.assert_array_equal(actual.astype(np.float32), expected, err_msg=str(dtype))


def test_integer_operations_are_defined_for_every_input(gpu):
    g = Graph()
    a, b = g.input([8], np.int32), g.input([8], np.int32)
    compiled = gpu.compile(g.model(g.Div(a, b), g.Mod(a, b, fmod=1), g.Mul(a, a), g.Abs(a)))
    lowest = np.iinfo(np.int32).min
    a = np.array([7, -7, 7, lowest, lowest, 0, 70000, -1], np.int32)
    b = np.array([2, 2, 9, -1, 1, 5, -3, lowest], np.int32)
    quotients, remainders = [3, -3, 0, lowest, lowest, 0, -23333, 0], [1, -1, 7, 0, 0, 0, 1, -1]
    expected = [quotients, remainders, a * a, np.abs(a)]
    for actual, reference in zip(compiled(a, b), expected, strict=True):
        np.testing.assert_array_equal(actual, reference)
    with pytest.raises(ValueError, match="integer division by zero"):
        compiled(a, np.zeros_like(b))


def add_attention(g, queries, keys, depth, width, change=lambda scores: scores):
    """Two heads, with the keys in the layout that exporters produce."""
    q, k, v = g.input([2, queries, depth]), g.input([keys, 2, depth]), g.input([2, keys, width])
    scores = g.Mul(g.MatMul(q, g.Transpose(k, perm=[1, 2, 0])), depth**-0.5)
    return g.MatMul(g.Softmax(change(scores)), v)


def list_kernel_names(model, inputs):
    return [launch.kernel.rpartition("_")[0] for launch in model.profile(inputs)]


@pytest.mark.parametrize(("precision", "error"), [("float32", 1e-4), ("float16", 2**-9)])
def test_attention_is_one_kernel_for_any_number_of_keys(gpu, precision, error):
    g = Graph()
    padding = g.input(["keys"], bool, "padding")
    model = g.model(
        add_attention(g, "queries", "keys", 64, 64, lambda x: g.Where(padding, -1e9, x)),
        add_attention(g, 19, 70, 10, 37),
    )
    compiled = gpu.compile(model, precision=precision)
    # The scores of the last size exceed shared memory.
    for queries, keys in [(1, 1), (17, 65), (3, 700)]:
        inputs = make_random_inputs(model, queries=queries, keys=keys)
        assert_outputs(compiled, inputs, create_float64_reference(model)(inputs), error)
    assert list_kernel_names(compiled, inputs) == ["blocks_of_matmul_reduce_matmul"] * 2


def test_grouped_query_attention_with_fully_masked_rows(gpu):
    g = Graph(opset=23)
    q, k, v = g.input([1, 4, 21, 96]), g.input([1, 2, 21, 96]), g.input([1, 2, 21, 96])
    mask = g.input([21, 21], bool, "mask")
    baseline = add_attention(g, 21, 21, 8, 8, lambda x: g.Where(mask, x, -np.inf))
    model = g.model(g.Attention(q, k, v, mask, is_causal=1), baseline)
    inputs = make_random_inputs(model)
    inputs["mask"][5] = False
    compiled = check_model(model, inputs, compiler=gpu.compile)
    assert list_kernel_names(compiled, inputs).count("blocks_of_matmul_reduce_matmul") == 2


def test_small_cnn(gpu):
    check_sizes(build_small_cnn(), [{"n": 1}, {"n": 2}], compiler=gpu.compile)


def test_small_transformer(gpu):
    check_sizes(build_small_transformer(), [{"n": 1}, {"n": 37}], compiler=gpu.compile)
