"""MatMul and Gemm against float64."""

import itertools

import numpy as np
import pytest
from support.models import BOUNDARY_SIZES, Graph, make_random_inputs
from support.reference import check_model, create_ort_reference

pytestmark = pytest.mark.neon


def make_operand(g, shape, is_constant, dtype=np.float32):
    return g.random(shape, dtype) if is_constant else g.input(shape, dtype)


@pytest.mark.parametrize("seed", range(3))
def test_boundary_sizes(compiler, seed):
    g = Graph(seed)
    matmuls = []
    for lhs, rhs in [(False, True), (False, False), (True, False), (False, True), (True, True)]:
        m, k, n = (g.choose((*BOUNDARY_SIZES, 100, 129, 200)) for _ in range(3))
        matmuls.append(g.MatMul(make_operand(g, [m, k], lhs), make_operand(g, [k, n], rhs)))
    model = g.model(*matmuls)
    check_model(model, make_random_inputs(model), compiler=compiler)


def test_all_dimensions_dynamic(compiler):
    g = Graph()
    model = g.model(g.MatMul(g.input(["m", "k"]), g.input(["k", "n"])))
    sizes = [*itertools.product([0, 1, 7, 33], repeat=3), (70, 1100, 130), (300, 5, 600)]
    check_model(
        model, *(make_random_inputs(model, m=m, k=k, n=n) for m, k, n in sizes), compiler=compiler
    )


def test_dynamic_row_counts_with_constant_weights(compiler):
    g = Graph()
    x = g.input(["b", "m", 19])
    model = g.model(*(g.Add(g.MatMul(x, g.random([19, n])), g.random([n])) for n in (1, 10, 83)))
    sizes = [(1, m) for m in range(40)] + [(0, 3), (3, 1), (5, 50)]
    check_model(model, *(make_random_inputs(model, b=b, m=m) for b, m in sizes), compiler=compiler)


def test_batches_broadcast_and_vectors_are_promoted(compiler):
    g = Graph()
    shapes = [
        ([3, 5, 7], [3, 7, 9]),
        ([2, 1, 5, 7], [3, 7, 18]),
        ([5, 7], [2, 3, 7, 4]),
        ([2, 3, 1, 7], [2, 1, 7, 1]),
        ([7], [7]),
        ([7], [2, 7, 20]),
        ([2, 20, 7], [7]),
        ([4, 0], [0, 3]),
    ]
    matmuls = [
        g.MatMul(g.input(a), make_operand(g, b, is_constant))
        for (a, b), is_constant in itertools.product(shapes, [False, True])
    ]
    model = g.model(*matmuls)
    check_model(model, make_random_inputs(model), compiler=compiler)


def test_dynamic_batches_broadcast_when_one_is_1(compiler):
    g = Graph()
    model = g.model(g.MatMul(g.input(["a", 5, 6]), g.input(["b", 6, 17])))
    sizes = [(1, 1), (3, 3), (1, 4), (4, 1), (0, 1), (1, 0)]
    compiled = check_model(
        model, *(make_random_inputs(model, a=a, b=b) for a, b in sizes), compiler=compiler
    )
    with pytest.raises(ValueError, match="MatMul"):
        compiled.run(make_random_inputs(model, a=2, b=3))


def test_gemm_transposes_scales_and_addends(compiler):
    g = Graph()
    m, k, n = 13, 21, 35
    addends = itertools.cycle([[], [n], [m, 1], [1, n], [m, n], None, [1]])
    results = []
    for flip_a, flip_b, is_constant in itertools.product([0, 1], repeat=3):
        a = g.input([k, m] if flip_a else [m, k])
        b = make_operand(g, [n, k] if flip_b else [k, n], is_constant)
        shape = next(addends)
        c = [] if shape is None else [make_operand(g, shape, g.choose([False, True]))]
        alpha, beta = g.choose([1.0, 0.5, -3.0]), g.choose([1.0, 0.25, -2.0])
        results.append(g.Gemm(a, b, *c, transA=flip_a, transB=flip_b, alpha=alpha, beta=beta))
    model = g.model(*results)
    check_model(model, make_random_inputs(model), compiler=compiler)


@pytest.mark.parametrize("m, k, n", [(1, 20011, 33), (29, 9001, 70), (130, 2500, 3)])
def test_large_k_preserves_epilogue(compiler, m, k, n):
    g = Graph()
    matmul = g.MatMul(g.input([m, k]), g.random([k, n]))
    model = g.model(g.Relu(g.Add(g.Add(matmul, g.random([n])), g.input([m, n]))))
    check_model(model, make_random_inputs(model), compiler=compiler)


def test_other_element_types(compiler):
    g = Graph()
    matmuls = [
        g.MatMul(g.input(["m", 23], dtype), make_operand(g, [23, 37], is_constant, dtype))
        for dtype in (np.float64, np.int32, np.int64, np.uint32, np.uint64)
        for is_constant in (False, True)
    ]
    model = g.model(*matmuls)
    check_model(model, *(make_random_inputs(model, m=m) for m in (1, 18)), compiler=compiler)


EPILOGUES = {
    "gelu": lambda g, y: g.Gelu(g.Add(y, g.random([24]))),
    "gate": lambda g, y: g.Mul(y, g.Sigmoid(y)),
    "row_operand": lambda g, y: g.Mul(y, g.input(["m", 1])),
    "transposed_operand": lambda g, y: g.Add(y, g.Transpose(g.input([24, "m"]))),
    "transposed_result": lambda g, y: g.Neg(g.Transpose(y)),
    "split_heads": lambda g, y: g.Transpose(g.Reshape(y, [-1, 4, 6]), perm=[1, 0, 2]),
    "comparison": lambda g, y: g.Greater(y, 0.0),
    "widening_cast": lambda g, y: g.Cast(y, to=11),
    "wider_than_the_product": lambda g, y: g.Add(y, g.input([3, 1, 1])),
    "gathered_operand": lambda g, y: g.Add(y, g.Gather(g.random([20, 24]), g.input(["m"], "i8"))),
    "concatenated": lambda g, y: g.Concat(g.input(["m", 3]), g.Relu(y), axis=1),
    "scale_and_shift": lambda g, y: g.Sub(g.Mul(g.Add(y, g.random([24])), g.random([24])), 2.0),
    "reversed_subtraction": lambda g, y: g.Mul(g.Sub(g.random([24]), y), 3.0),
}


def test_epilogues(compiler):
    g = Graph()
    x = g.input(["m", 11])
    model = g.model(
        *(add_epilogue(g, g.MatMul(x, g.random([11, 24]))) for add_epilogue in EPILOGUES.values())
    )
    inputs = [make_random_inputs(model, m=m) for m in (1, 6, 31)]
    check_model(model, *inputs, reference=create_ort_reference, compiler=compiler)


@pytest.mark.parametrize("name", ["gelu", "gate", "row_operand", "comparison", "scale_and_shift"])
def test_epilogue_fuses_into_matmul(name):
    g = Graph()
    model = g.model(EPILOGUES[name](g, g.MatMul(g.input(["m", 11]), g.random([11, 24]))))
    inputs = make_random_inputs(model, m=9)
    assert len(check_model(model, inputs, reference=create_ort_reference).profile(inputs)) == 1


def test_nan_and_inf_propagate_only_within_rows(compiler):
    g = Graph()
    model = g.model(g.MatMul(g.input([9, 21]), g.random([21, 19])))
    inputs = make_random_inputs(model)
    inputs["x0"][[2, 5, 8], [0, 7, 20]] = np.nan, np.inf, -np.inf
    check_model(model, inputs, compiler=compiler)


def test_attention(compiler):
    g = Graph()
    x = g.input(["b", "t", 24])
    q, k, v = (
        g.Transpose(g.Reshape(g.MatMul(x, g.random([24, 24]) / 5), [0, 0, 3, 8]), perm=order)
        for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    scores = g.Add(g.Div(g.MatMul(q, k), 8**0.5), g.input(["b", 1, 1, "t"]))
    heads = g.Transpose(g.MatMul(g.Softmax(scores), v), perm=[0, 2, 1, 3])
    model = g.model(g.MatMul(g.Reshape(heads, [0, 0, 24]), g.random([24, 24])))
    sizes = [(1, 1), (2, 17), (3, 70)]
    check_model(model, *(make_random_inputs(model, b=b, t=t) for b, t in sizes), compiler=compiler)


def test_row_result_is_independent_of_batch_index(compiler):
    g = Graph()
    compiled = compiler(g.model(g.MatMul(g.input(["n", 100]), g.random([100, 20]))))
    x = g.random([30, 100])
    original = compiled(x)
    for rows in range(1, 16):
        np.testing.assert_array_equal(compiled(x[-rows:]), original[-rows:])
