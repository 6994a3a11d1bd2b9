"""Winograd convolution and the fast inner product on adversarial data, against float64."""

from pathlib import Path

import numpy as np
import pytest
import tensmith
from support.models import Graph, make_random_inputs
from support.reference import check_model, convolve_3x3

# The error bound of an element, relative to the sum of its terms' magnitudes.
ELEMENT_ERROR = 3e-5


def join_kernel_names(compiled, inputs):
    return " ".join(launch.kernel for launch in compiled.profile(inputs))


def assert_each_close(actual, expected, magnitudes):
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    assert np.all(np.abs(actual[finite] - expected[finite]) <= ELEMENT_ERROR * magnitudes[finite])


def generate_adversarial_inputs(rng, shape):
    """The first axis is the batch, and the second holds the features."""

    def sample_normal():
        return rng.standard_normal(shape).astype(np.float32)

    def inject_value(value):
        x = sample_normal()
        x.flat[rng.integers(x.size, size=7)] = value
        return x

    per_feature = (shape[1], *[1] * (len(shape) - 2))
    yield from (sample_normal() * scale for scale in (1, 1e-25, 1e-3, 1e3, 1e25, 0))
    yield from map(inject_value, (300, 1e6, 1e30, np.nan, np.inf, -np.inf))
    yield sample_normal() * (10 ** rng.uniform(-3, 6, per_feature)).astype(np.float32)
    yield sample_normal() * np.where(rng.random(per_feature) < 0.02, 300, 1).astype(np.float32)
    yield np.maximum(sample_normal() - 2, 0)


def make_adversarial_weights(rng, shape):
    """The first axis is the output channel, and the second the input channel."""
    dense = rng.standard_normal(shape).astype(np.float32) * 0.02
    selector = np.zeros(shape, np.float32).reshape(shape[0], -1)
    selector[np.arange(shape[0]), rng.integers(selector.shape[1], size=shape[0])] = 1
    one_selector = dense.copy()
    one_selector[3] = selector[3].reshape(shape[1:])
    infinite = dense.copy()
    infinite.flat[5] = np.inf
    ones = [1] * (len(shape) - 2)
    return {
        "dense": dense,
        "uneven inputs": dense * (10 ** rng.uniform(-4, 0, (shape[1], *ones))).astype(np.float32),
        "uneven outputs": dense * (10 ** rng.uniform(-3, 0, (shape[0], 1, *ones))).astype("f"),
        "selector": selector.reshape(shape),
        "one selector": one_selector,
        "sparse": dense * (rng.random(shape) < 0.1),
        "infinite": infinite,
    }


DENSE = ["dense", "uneven inputs", "uneven outputs"]
WEIGHTS = [*DENSE, "selector", "one selector", "sparse", "infinite"]


@pytest.fixture(scope="module")
def fip_target():
    if "avx512f" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("needs AVX-512")
    return "llvm -mcpu=znver5"


@pytest.mark.parametrize("kind", WEIGHTS)
def test_fast_inner_product_on_adversarial_data(fip_target, kind):
    g = Graph()
    weights = make_adversarial_weights(g.rng, (520, 470))[kind].T
    model = g.model(g.MatMul(g.input([203, 470]), weights))
    compiled = tensmith.compile(model, fip_target)
    assert ("paired" in join_kernel_names(compiled, make_random_inputs(model))) == (kind in DENSE)
    speedups = [launch.peak_speedup for launch in compiled.profile(make_random_inputs(model))]
    assert max(speedups) == (1.5 if kind in DENSE else 1)
    for x in generate_adversarial_inputs(g.rng, (203, 470)):
        widened = x.astype(np.float64)
        with np.errstate(all="ignore"):
            assert_each_close(compiled(x), widened @ weights, np.abs(widened) @ np.abs(weights))


@pytest.mark.parametrize("k", [256, 769, 2051])
def test_fast_inner_product_with_dynamic_rows_and_shared_inputs(fip_target, k):
    g = Graph(k)
    x = g.input(["b", "m", k])
    model = g.model(
        *(g.Relu(g.Add(g.MatMul(x, g.random([k, n])), g.random([n]))) for n in (384, 333))
    )
    sizes = [(0, 4), (1, 1), (1, 9), (3, 7), (2, 150)]
    inputs = [make_random_inputs(model, b=b, m=m) for b, m in sizes]
    compiled = check_model(
        model, *inputs, compiler=lambda model: tensmith.compile(model, fip_target)
    )
    assert join_kernel_names(compiled, inputs[-1]).count("balance") == 1


@pytest.mark.parametrize("kind", WEIGHTS)
def test_winograd_on_adversarial_data(kind):
    g = Graph()
    shape = (2, 40, 23, 30)
    weights = make_adversarial_weights(g.rng, (56, 40, 3, 3))[kind]
    model = g.model(g.Conv(g.input(shape), weights, pads=[1, 1, 1, 1]))
    compiled = tensmith.compile(model)
    assert ("winograd" in join_kernel_names(compiled, make_random_inputs(model))) == (kind in DENSE)
    sizes = np.abs(weights)
    if kind in DENSE:
        # Winograd mixes a filter's taps, so each tap has the error of their mean magnitude.
        sizes = np.broadcast_to(sizes.mean(axis=(2, 3), keepdims=True), sizes.shape)
    for x in generate_adversarial_inputs(g.rng, shape):
        widened = x.astype(np.float64)
        with np.errstate(all="ignore"):
            expected, magnitudes = (
                convolve_3x3(widened, weights),
                convolve_3x3(np.abs(widened), sizes),
            )
        assert_each_close(compiled(x), expected, magnitudes)


@pytest.mark.neon
@pytest.mark.parametrize("pads", [[0, 0, 0, 0], [1, 1, 1, 1], [2, 0, 1, 3]])
def test_winograd_with_dynamic_images_and_epilogue(compiler, pads):
    g = Graph()
    x = g.input(["n", 35, "h", "w"])
    y = g.Relu(g.Conv(x, g.random([50, 35, 3, 3]), g.random([50]), pads=pads))
    model = g.model(g.Add(g.Conv(y, g.random([50, 50, 3, 3]), pads=[1, 1, 1, 1]), y))
    sizes = [(0, 5, 5), (1, 3, 3), (2, 6, 9), (1, 17, 12)]
    check_model(
        model, *(make_random_inputs(model, n=n, h=h, w=w) for n, h, w in sizes), compiler=compiler
    )
