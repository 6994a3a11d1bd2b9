"""Invalid kernels are rejected, at compile time where possible."""

import numpy as np
import pytest
from support.kernel_examples import lookup, matmul
from tensmith import kernel as tk

X = np.arange(6, dtype=np.float32)


def define_elementwise(element):
    return tk.define(lambda x: tk.compute(x.shape, lambda i: element(x, i), name="y"))


@pytest.mark.parametrize("size", [6, "n"])
@pytest.mark.parametrize(
    ("element", "message"),
    [
        (lambda x, i: x[i + 1], r"y: the index i \+ 1 reaches (6|n), .* axis 0 of x"),
        (lambda x, i: x[i - 1], "the index i - 1 reaches -1"),
        (lambda x, i: x[-1], "reaches -1"),
        (lambda x, i: x[x.shape[0] - i], "reaches (6|n)"),
    ],
)
def test_static_out_of_bounds_index_is_rejected_at_compile_time(element, message, size):
    with pytest.raises(ValueError, match=message):
        define_elementwise(element).compile([size])


def test_size_dependent_index_is_checked_per_call():
    evens = tk.define(lambda x, like: tk.compute(like.shape, lambda i: x[2 * i]))
    model = evens.compile(["n"], ["m"])
    assert model(X[:5], X[:3]).tolist() == [0, 2, 4]
    assert model(X[:0], X[:0]).tolist() == []
    with pytest.raises(ValueError, match=r"2\*i reaches 2\*m - 2, which is out of range"):
        model(X[:4], X[:3])


@pytest.mark.parametrize(
    "element",
    [
        lambda x, i: x[i * i % 7 + 2],
        lambda x, i: tk.where(i > 0, x[i - 2], 0),
        lambda x, i: tk.where(x[i] > 4, x[i + 1], 0),
    ],
)
def test_unbounded_index_is_checked_per_access(element):
    with pytest.raises(ValueError, match="y: an index is out of range for axis 0"):
        define_elementwise(element)(X)


@pytest.mark.parametrize("row", [-1, 2, 2**40])
def test_data_dependent_index_is_checked(row):
    with pytest.raises(ValueError, match=f"out of range.*{row}"):
        lookup(X.reshape(2, 3), np.int64([0, row, 1]))


def test_unselected_where_branch_is_not_read():
    assert define_elementwise(lambda x, i: tk.where(x[i] < 5, x[i + 1], -1))(X).tolist() == [
        1,
        2,
        3,
        4,
        5,
        -1,
    ]
    assert define_elementwise(lambda x, i: tk.where(i == 0, 9, x[i - 1] * 2))(X).tolist() == [
        9,
        0,
        2,
        4,
        6,
        8,
    ]
    picks = tk.define(lambda x, indices: tk.compute(indices.shape, lambda i: x.get(indices[i], 7)))
    model = picks.compile(["n"], tk.Input(["m"], "int64"))
    assert model(X, [-1, 3, 6]).tolist() == [7, 3, 7]
    assert model(X[:0], [0, 1]).tolist() == [7, 7]


def test_size_requirements():
    with pytest.raises(ValueError, match="inner dimensions must be equal"):
        matmul.compile((2, 3), (4, 2))
    with pytest.raises(ValueError, match="inner dimensions must be equal"):
        matmul.compile((2, "k"), ("l", 2))(X.reshape(2, 3), X[:4].reshape(2, 2))
    shorter = tk.define(lambda x: tk.compute(x.shape[0] - 2, lambda i: x[i + 2])).compile(["n"])
    assert shorter(X[:2]).size == 0
    with pytest.raises(ValueError, match="extent of i, which is n - 2, cannot be negative"):
        shorter(X[:1])


def build_deep_expression(x, i):
    value = x[i]
    for _ in range(2000):
        value += 1
    return value


@pytest.mark.parametrize(
    ("element", "error", "message"),
    [
        (
            lambda x, i: x[i, 0],
            ValueError,
            r"x has type float32\[6\]: expected 1 index\(es\), got 2",
        ),
        (lambda x, i: x + 1, ValueError, r"expected 1 index\(es\), got 0"),
        (lambda x, i: x[i / 2], ValueError, "must be an integer, not float32"),
        (lambda x, i: x[1:], TypeError, "not slice"),
        (lambda x, i: x[i] * X, TypeError, r"constant\(\)"),
        (lambda x, i: x[i] if x[i] > 0 else 0, TypeError, r"use where\(\)"),
        (lambda x, i: max(x[i], 0), TypeError, r"maximum\(\)"),
        (lambda x, i: tk.where(x[i], 1, 0), ValueError, "must be bool, got float32"),
        (lambda x, i: x[i] & 1, ValueError, "and does not support dtype float32"),
        (lambda x, i: x[i].astype("int8") + 200, ValueError, "200 is out of range for int8"),
        (lambda x, i: x[i].astype("uint64") + i, ValueError, "no integer dtype can represent both"),
        (lambda x, i: x[i].astype("complex64"), NotImplementedError, "complex64"),
        (lambda x, i: x[i // 0], ValueError, "divided by zero"),
        (lambda x, i: tk.sum(i + 1, lambda k: x[k]), ValueError, "mask it with where"),
        (lambda x, i: tk.sum(-1, lambda k: x[k]), ValueError, "cannot be negative"),
        (lambda x, i: tk.reduce("mean", 2, lambda k: k), ValueError, "sum, prod, min or max"),
        (
            lambda x, i: tk.compute(2, lambda j: i + j)[0],
            ValueError,
            "free index variable i",
        ),
        (
            lambda x, i: tk.scan(2, lambda h, t: h, axis=1)[0],
            ValueError,
            "has no axis 1: its rank is 1",
        ),
        (lambda x, i: tk.require(x[0] > 0, "") or 0, ValueError, "must compare only integers"),
        (build_deep_expression, ValueError, "depth exceeds the limit of 1000"),
    ],
)
def test_invalid_kernels_are_rejected(element, error, message):
    with pytest.raises(error, match=message):
        define_elementwise(element)(X)


def test_values_from_other_kernel_are_rejected():
    retained = []
    tk.define(lambda x: retained.append(x) or x).source(["n"])
    with pytest.raises(ValueError, match="x belongs to another kernel"):
        define_elementwise(lambda x, i: retained[0].get(i))(X)
    with pytest.raises(ValueError, match="size n belongs to another kernel"):
        define_elementwise(lambda x, i: x[i] + retained[0].shape[0])(X)


def test_kernel_must_return_tensors():
    with pytest.raises(TypeError, match="returned None"):
        tk.define(lambda x: None)(X)
    with pytest.raises(TypeError, match="b is a tensor, so it must be passed by position"):
        matmul(X, b=X)
