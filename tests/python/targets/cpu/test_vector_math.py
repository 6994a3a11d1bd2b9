"""float32 sin, cos, pow, exp, expm1 and log1p, against NumPy in float64."""

import numpy as np
import pytest
from support.models import Graph

SPECIAL = np.array(
    [
        0,
        1e-45,
        1e-39,
        1e-20,
        0.5,
        1,
        2,
        2.5,
        3,
        88.7,
        89,
        2**24 - 1,
        2**24,
        2**25 + 4,
        3e38,
        np.inf,
        np.nan,
    ],
    np.float32,
)
SPECIAL = np.concatenate([SPECIAL, -SPECIAL])

pytestmark = [pytest.mark.neon, pytest.mark.filterwarnings("ignore::RuntimeWarning")]


def compile_operator(compiler, operator, arity=1):
    g = Graph(opset=29)
    return compiler(g.model(g.node(operator, *(g.input(["n"]) for _ in range(arity)))))


def assert_within_ulps(actual, expected, ulps):
    rounded = expected.astype(np.float32)
    ordinary = np.isfinite(rounded) & (expected != 0)
    np.testing.assert_array_equal(actual[~ordinary], rounded[~ordinary])
    np.testing.assert_array_equal(
        np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0])
    )
    errors = np.abs(actual - expected)[ordinary] / np.spacing(np.abs(rounded[ordinary]))
    assert errors.max() <= ulps


@pytest.mark.parametrize("operator", ["Sin", "Cos", "Expm1", "Log1p"])
def test_unary_functions(operator, compiler):
    rng = np.random.default_rng(0)
    any_bits = rng.integers(2**32, size=200_000, dtype=np.uint32).view(np.float32)
    near_zeros = rng.integers(2**24, size=100_000) * (np.pi / 2)
    x = np.concatenate([SPECIAL, any_bits, near_zeros, rng.normal(0, 2, 200_001)]).astype(
        np.float32
    )
    expected = getattr(np, operator.lower())(x.astype(np.float64))
    assert_within_ulps(compile_operator(compiler, operator)(x), expected, 3)


def test_pow(compiler):
    rng = np.random.default_rng(0)
    bases = np.exp(rng.normal(0, 1, 200_000) * rng.choice([1e-5, 0.3, 20], 200_000)).astype(
        np.float32
    )
    exponents = rng.uniform(-105, 90, bases.size) / np.log(bases)
    x = np.concatenate([SPECIAL.repeat(SPECIAL.size), bases, -bases]).astype(np.float32)
    y = np.concatenate([np.tile(SPECIAL, SPECIAL.size), exponents, exponents.round()]).astype(
        np.float32
    )
    power = compile_operator(compiler, "Pow", 2)
    assert_within_ulps(power(x, y), np.power(x.astype(np.float64), y.astype(np.float64)), 1)

    integer_bases, integer_exponents = np.mgrid[-27:28, 0:6].reshape(2, -1)
    assert (
        power(integer_bases.astype(np.float32), integer_exponents.astype(np.float32)).tolist()
        == (integer_bases**integer_exponents).tolist()
    )


def test_exp_after_subtracting_maximum(compiler):
    g = Graph()
    x = g.input(["n"])
    compiled = compiler(g.model(g.Exp(g.Sub(x, g.ReduceMax(x)))))
    x = np.append(np.linspace(-110, 0, 300_001), [-np.inf, -3e38, -1e4]).astype(np.float32)
    expected = np.exp(x.astype(np.float64))
    assert_within_ulps(compiled(x), expected, 3)
    assert np.isnan(compiled(np.float32([1, np.nan, -200]))).all()


def test_exp_after_subtracting_other_row_maximum(compiler):
    g = Graph()
    x = g.input([2, 2])
    compiled = compiler(g.model(g.Exp(g.Sub(x, g.Transpose(g.ReduceMax(x, [1]))))))
    x = np.float32([[0, 85], [0, 0]])
    assert_within_ulps(compiled(x), np.exp(x.astype(np.float64) - [85, 0]), 3)
