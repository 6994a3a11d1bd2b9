"""Operators that select elements by value, with data-dependent output sizes."""

import numpy as np
import pytest
import tensmith
from support.models import Graph, make_random_inputs
from support.reference import check_model, check_sizes, create_ort_reference

SIZES = [{"m": 19, "n": 37}, {"m": 1, "n": 1}, {"m": 0, "n": 3}]


@pytest.mark.parametrize("dtype", [bool, np.int32])
def test_nonzero_output_in_downstream_operators(compiler, dtype):
    g = Graph()
    indices = g.NonZero(g.input(["m", 3, "n"], dtype))
    values = g.GatherND(g.input(["m", 3, "n", 5]), g.Transpose(indices))
    model = g.model(indices, g.MatMul(values, g.random([5, 7])), g.Shape(indices))
    check_sizes(model, SIZES, compiler=compiler, reference=create_ort_reference)


def test_nonzero_counts_nan_but_not_minus_zero():
    g = Graph()
    compiled = tensmith.compile(g.model(g.NonZero(g.input([4]))))
    assert compiled(np.array([-0.0, np.nan, 0, 1e-45], np.float32)).tolist() == [[1, 3]]
    assert compiled(np.zeros(4, np.float32)).shape == (1, 0)


@pytest.mark.parametrize("attributes", [{}, {"axis": 0}])
def test_compress(attributes):
    g = Graph()
    check_sizes(g.model(g.Compress(g.input(["m", "n"]), g.input(["m"], bool), **attributes)), SIZES)


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("axis", [0, -1])
def test_top_k_breaks_ties_by_index(axis, largest):
    g = Graph()
    x, runtime_k = g.input(["m", "n"], np.int32), g.input([1], np.int64, "k")
    results = [g.TopK(x, k, axis=axis, largest=largest, outputs=2) for k in ([3], [33], runtime_k)]
    model = g.model(*np.concatenate(results))
    inputs = [make_random_inputs(model, m=35, n=70) | {"k": np.array([k])} for k in (1, 35)]
    check_model(model, *inputs, reference=create_ort_reference)


@pytest.mark.parametrize("k", [0, 1, 40, 499, 500, 1000])
def test_top_k_of_long_rows(k):
    g = Graph()
    compiled = tensmith.compile(g.model(*g.TopK(g.input([4, "n"]), g.input([1], int), outputs=2)))
    rising = np.arange(1000, dtype=np.float32)
    x = np.stack([g.random([1000]), g.random([1000]).round(), rising, -rising])
    expected = np.argsort(-x, kind="stable")[:, :k]
    np.testing.assert_array_equal(compiled(x, np.array([k]))[1], expected)


@pytest.mark.neon
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_among_ties_infinities_and_nans(largest, compiler):
    g = Graph()
    counts, x = (1, 7, 33, 90), g.input(["m", "n"])
    compiled = compiler(g.model(*(g.TopK(x, [k], largest=largest, outputs=2)[1] for k in counts)))
    rng = np.random.default_rng(0)
    for length in (90, 181, 700, 2500):
        rows = (rng.normal(size=(24, length)) * rng.choice([0, 1, 100], (24, 1))).round()
        is_special = rng.random(rows.shape) < rng.choice([0, 0.02, 0.97], (24, 1))
        rows[is_special] = rng.choice([np.nan, np.inf, -np.inf], is_special.sum())
        keys = np.nan_to_num(rows, nan=2e9, posinf=1e9, neginf=-1e9)
        order = np.argsort(-keys if largest else keys, kind="stable")
        for k, indices in zip(counts, compiled(rows.astype(np.float32)), strict=True):
            np.testing.assert_array_equal(indices, order[:, :k])


def test_top_k_rejects_k_exceeding_axis_size():
    g = Graph(opset=9)
    compiled = tensmith.compile(g.model(*g.TopK(g.input(["n"]), k=3, outputs=2)))
    assert compiled(np.arange(4, dtype=np.float32))[1].tolist() == [3, 2, 1]
    with pytest.raises(ValueError, match="k = 3 must be between 0 and the extent"):
        compiled(np.zeros(2, np.float32))


@pytest.mark.parametrize("is_sorted", [0, 1])
@pytest.mark.parametrize("attributes", [{}, {"axis": 1}])
def test_unique(attributes, is_sorted):
    g = Graph()
    x = g.Mod(g.input(["m", "n", 2], np.int64), 2 if attributes else 7)
    model = g.model(*g.Unique(x, outputs=4, sorted=is_sorted, **attributes))
    check_sizes(model, [{"m": 2, "n": 37}, {"m": 1, "n": 1}, {"m": 1, "n": 0}])


def test_unique_counts_all_nans_as_one():
    g = Graph()
    model = g.model(*g.Unique(g.input([5]), outputs=4))
    check_model(model, {"x0": np.array([np.nan, 1, np.nan, -np.inf, 1], np.float32)})


@pytest.mark.parametrize("centered", [0, 1])
@pytest.mark.parametrize("has_score_threshold", [False, True])
def test_non_max_suppression(centered, has_score_threshold):
    g = Graph()
    boxes, scores = g.input(["b", "n", 4]), g.input(["b", "c", "n"])
    limits = g.input([1], np.int64, "most"), g.input([1], name="overlap")
    operands = boxes, scores, *limits, *[[0.3]] * has_score_threshold
    model = g.model(g.NonMaxSuppression(*operands, center_point_box=centered))
    inputs = [
        make_random_inputs(model, b=b, c=c, n=n)
        | {"most": np.array([max_boxes]), "overlap": np.array([overlap], np.float32)}
        for b, c, n, max_boxes, overlap in [
            (2, 3, 300, 2**63 - 1, 0.3),
            (2, 3, 300, 7, 0.0),
            (1, 2, 50, 5, 0.9),
            (1, 1, 1, 1, 0.5),
            (1, 2, 9, 0, 0.5),
            (1, 2, 0, 4, 0.5),
        ]
    ]
    check_model(model, *inputs, reference=create_ort_reference)


def test_non_max_suppression_without_output_limit():
    g = Graph()
    operands = g.input([1, "n", 4]), g.input([1, 1, "n"]), [2**63 - 1], [0.4]
    check_sizes(g.model(g.NonMaxSuppression(*operands)), SIZES, reference=create_ort_reference)
