"""Einsum and Det against NumPy."""

import numpy as np
import pytest
import tensmith
from support.models import Graph, make_random_inputs
from support.reference import assert_close, assert_outputs


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ji", [["n", 3]]),
        ("ii", [["n", "n"]]),
        ("...ii->...i", [[2, "n", "n"]]),
        ("iji->j", [[3, "n", 3]]),
        ("i,i", [["n"], ["n"]]),
        ("i,j->ji", [["n"], [5]]),
        (",i->i", [[], ["n"]]),
        ("ij,j", [["n", 33], [33]]),
        ("aB,Bc", [["n", 4], [4, 19]]),
        ("bhqd, bkhd -> bhkq", [[2, 3, "n", 8], [2, 5, 3, 8]]),
        ("bqc,bchw->bqhw", [[2, 7, 9], [2, 9, "n", 3]]),
        ("abcd,dxb->ca", [[2, "n", 4, 5], [5, 3, "n"]]),
        ("...ij,...jk", [[2, 1, "n", 4], [3, 4, 5]]),
        ("i...j,j...->...i", [[3, "n", 4], [4, 1]]),
        ("ij,jk->ik", [["n", 1], [4, 5]]),
        ("ij,jk,kl,lm->im", [["n", 2], [2, 30], [30, 3], [3, 17]]),
        ("bi,oij,bj->bo", [["n", 4], [6, 4, 5], ["n", 5]]),
        ("iij,jkk->ik", [[3, 3, "n"], ["n", 4, 4]]),
    ],
)
def test_einsum(equation, shapes):
    g = Graph()
    model = g.model(g.Einsum(*map(g.input, shapes), equation=equation))
    compiled = tensmith.compile(model)
    for n in [0, 1, 21]:
        inputs = make_random_inputs(model, n=n)
        expected = np.einsum(equation, *(x.astype(np.float64) for x in inputs.values()))
        assert_outputs(compiled, inputs, [expected])


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float64])
def test_einsum_with_constant_lhs(dtype):
    g = Graph()
    weights, x = g.random([5, 4], dtype), g.random([3, 4, 6], dtype)
    model = g.model(g.Einsum(weights, g.input(x.shape, dtype), equation="oc,ncw->now"))
    assert_close(tensmith.compile(model)(x), np.einsum("oc,ncw->now", weights, x))


@pytest.mark.parametrize(
    ("equation", "message"),
    [
        ("ij", "one term for each of the 2 operand"),
        ("ijk,jk", '"ijk" must have one label for each axis'),
        ("ijk...,jk", '"ijk..." must have one label for each axis'),
        ("ij,ik", "3 and 4 must be equal|4 and 3 must be equal"),
        ("ij,jk->iz", "label z"),
        ("ij,jk->ii", "label i"),
        ("i.j,jk", "letters and at most one ellipsis"),
    ],
)
def test_invalid_equations_are_rejected(equation, message):
    g = Graph()
    with pytest.raises(ValueError, match=message):
        tensmith.compile(g.model(g.Einsum(g.input([3, 4]), g.input([4, 5]), equation=equation)))


def test_determinant():
    g = Graph()
    compiled = tensmith.compile(g.model(g.Det(g.input(["b", 2, "n", "n"]))))
    for n in [0, 1, 2, 3, 20]:
        x = g.random([3, 2, n, n])
        assert_close(compiled(x), np.linalg.det(x.astype(np.float64)))
    needs_a_swap, singular = [[0, 2], [3, 0]], [[0, 1], [0, 5]]
    assert compiled(np.float32([[needs_a_swap, singular]])).tolist() == [[-6, 0]]
