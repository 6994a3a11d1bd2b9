"""Operators that move elements: gathers, slices, pads, concatenations and other views."""

import itertools

import numpy as np
import pytest
import tensmith
from support.models import BOUNDARY_SIZES, Graph, make_random_inputs
from support.reference import assert_outputs, check_model, create_ort_reference

pytestmark = pytest.mark.neon

INT64 = np.iinfo(np.int64)


def test_gathers(compiler):
    g = Graph()
    data = g.input([10, 11, 19])
    results = [
        g.Gather(data, g.input(shape, dtype), axis=axis)
        for axis in range(3)
        for shape, dtype in [([], np.int64), (["n"], np.int32), ([2, "n"], np.int64)]
    ]
    results += [g.GatherElements(data, g.input([3, 5, 17], "i8"), axis=axis) for axis in range(3)]
    results += [g.GatherND(data, g.input(["n", depth], "i8")) for depth in (1, 2, 3)]
    results.append(g.GatherND(data, g.input([10, "n", 1], "i8"), batch_dims=1))
    model = g.model(*results)
    inputs = [make_random_inputs(model, n=n) for n in (0, 1, 21)]
    check_model(model, *inputs, reference=create_ort_reference, compiler=compiler)


GATHERS = {
    "rows": lambda g, i: g.Gather(g.random([5, 19]), i),
    "columns": lambda g, i: g.Gather(g.random([3, 5]), i, axis=1),
    "elements": lambda g, i: g.GatherElements(g.random([5]), i),
    "coordinates": lambda g, i: g.GatherND(g.random([5, 2]), g.Unsqueeze(i, [1])),
    "summed": lambda g, i: g.ReduceSum(g.Gather(g.random([5, 19]), i)),
    "multiplied": lambda g, i: g.MatMul(g.Gather(g.random([5, 4]), i), g.random([4, 9])),
    "nested": lambda g, i: g.Gather(g.random([3]), g.Gather([0, 1, 2, 1, 0], i)),
}


@pytest.mark.parametrize("name", GATHERS)
def test_out_of_range_index_is_rejected(compiler, name):
    g = Graph()
    model = g.model(GATHERS[name](g, g.input(["n"], np.int64)))
    valid = {"x0": np.arange(-5, 5).repeat(4)}
    compiled = compiler(model)
    for offset, index in zip([0, 17, 39, 20, 3], [5, -6, 2**32, INT64.max, INT64.min], strict=True):
        invalid = valid["x0"].copy()
        invalid[offset] = index
        with pytest.raises(ValueError, match=rf"Gather.*out of range.*{index}"):
            compiled(invalid)
    assert_outputs(compiled, valid, create_ort_reference(model)(valid))


def test_out_of_range_constant_index_is_rejected():
    g = Graph()
    model = g.model(g.Gather(g.input(["n", 2]), 3))
    compiled = check_model(model, make_random_inputs(model, n=4))
    for n in (0, 3):
        with pytest.raises(ValueError, match="Gather"):
            compiled.run(make_random_inputs(model, n=n))


def test_padded_gather_skips_index_check_in_padding(compiler):
    g = Graph()
    shifted = g.Sub(g.input(["n"], np.int64), 1000)
    model = g.model(g.Pad(g.Gather(g.random([5]), shifted), [3, 20]))
    check_model(model, {"x0": np.arange(1000, 1005)}, compiler=compiler)


@pytest.mark.parametrize("seed", range(2))
def test_slices_of_dynamic_axis(compiler, seed):
    g = Graph(seed)
    bounds = [0, 1, 2, 5, 18, -1, -2, -7, -19, INT64.max, INT64.min]
    boundaries = [
        (g.choose(bounds), g.choose(bounds), g.choose([1, 1, 2, 3, -1, -2, -5])) for _ in range(14)
    ]
    x = g.input([2, "n"])
    compiled = compiler(g.model(*(g.Slice(x, [a], [b], [1], [step]) for a, b, step in boundaries)))
    for n in (0, 1, 2, 6, 19, 50):
        x = g.random([2, n])
        # For a negative step, ONNX clamps the start to index 0; NumPy returns an empty slice.
        expected = [x[:, max(a, -n) : b : step] for a, b, step in boundaries]
        assert_outputs(compiled, {"x0": x}, expected)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pads(compiler, mode):
    g = Graph()
    results = []
    for dtype in (np.float32, np.int8, np.int64):
        pads = [int(amount) for amount in g.rng.integers(0, 4, 6)]
        fill = [g.input([], dtype)] if mode == "constant" else []
        results.append(g.Pad(g.input([4, "h", "w"], dtype), pads, *fill, mode=mode))
    model = g.model(*results)
    check_model(
        model,
        *(make_random_inputs(model, h=h, w=w) for h, w in [(4, 4), (5, 37)]),
        compiler=compiler,
    )


def test_negative_nested_and_empty_pads(compiler):
    g = Graph()
    x = g.input([5, "w"])
    model = g.model(
        g.Pad(x, [-1, 2, -2, 17], 7.0),
        g.Pad(g.Pad(x, [1, 1, 0, 2], 1.0), [0, 3, 2, 1], 2.0),
        g.Pad(g.Exp(x), [1, 1, 1, 1]),
        g.Exp(g.Pad(x, [1, 1, 1, 1])),
    )
    inputs = [make_random_inputs(model, w=w) for w in (0, 1, 18)]
    check_model(model, *inputs, reference=create_ort_reference, compiler=compiler)


def test_nested_repeated_and_empty_concatenations(compiler):
    g = Graph()
    a, b = g.input(["n", "a"]), g.input(["n", "b"])
    computed = g.Relu(a)
    inner = g.Concat(computed, b, computed, axis=1)
    outer = g.Concat(inner, g.Neg(inner), inner, axis=0)
    model = g.model(inner, g.Abs(outer), computed, g.Concat(a, axis=0), g.Concat(b, a, axis=-1))
    sizes = itertools.product([0, 3], [0, 1, 17], [0, 5])
    check_model(
        model, *(make_random_inputs(model, n=n, a=a, b=b) for n, a, b in sizes), compiler=compiler
    )


@pytest.mark.parametrize("dtype", ["bool", "int16", "float32", "int64"])
def test_every_transpose(compiler, dtype):
    g = Graph(len(dtype))
    results = [
        g.Transpose(
            g.input([g.choose(BOUNDARY_SIZES), "n", g.choose(BOUNDARY_SIZES)], dtype), perm=order
        )
        for order in itertools.permutations(range(3))
    ]
    model = g.model(*results)
    check_model(model, *(make_random_inputs(model, n=n) for n in (0, 1, 35)), compiler=compiler)


def test_views_of_dynamic_sizes(compiler):
    g = Graph()
    x = g.input(["n", 8, "w"])
    blocks = g.Reshape(x, [0, 4, 2, -1])
    model = g.model(
        g.Reshape(g.Transpose(g.Reshape(x, [-1, 4])), [2, -1]),
        g.Flatten(g.Transpose(x, perm=[2, 0, 1]), axis=2),
        g.Tile(x, [2, 1, 3]),
        g.Expand(g.Unsqueeze(x, [1]), [2, 1, 3, 1, 1]),
        g.DepthToSpace(blocks, blocksize=2, mode="CRD"),
        g.SpaceToDepth(g.DepthToSpace(blocks, blocksize=2), blocksize=2),
        g.Trilu(x, -1),
        g.Reshape(x, g.Gather(g.Shape(x), [2, 0, 1])),
        *g.Split(x, [1, 7], axis=1, outputs=2),
    )
    sizes = [(1, 1), (3, 5), (2, 33)]
    check_model(model, *(make_random_inputs(model, n=n, w=w) for n, w in sizes), compiler=compiler)


def test_incompatible_reshape_is_rejected():
    g = Graph()
    model = g.model(g.Reshape(g.input(["n"]), [-1, 4]))
    with pytest.raises(ValueError, match=r"Reshape.*n = 6"):
        tensmith.compile(model).run(make_random_inputs(model, n=6))


@pytest.mark.parametrize("at_front", [False, True])
def test_incremental_concatenation_is_copy_free(compiler, at_front):
    g = Graph()
    features = [g.Conv(g.input(["n", 3, 5, 7]), g.random([9, 3, 1, 1]))]
    for layer in range(5):
        joined = g.Concat(*(features[::-1] if at_front else features), axis=1)
        features.append(g.Conv(g.Tanh(joined), g.random([9, 9 * layer + 9, 1, 1])))
    model = g.model(features[-1])
    check_model(model, *[make_random_inputs(model, n=n) for n in (0, 1, 3)], compiler=compiler)
    launches = tensmith.compile(model).profile(make_random_inputs(model, n=1))
    # The last launch converts the output's layout.
    assert not any(launch.kernel.startswith("copy") for launch in launches[:-1])
