"""The random operators, by their distributions."""

import ctypes
import math
import multiprocessing
import subprocess
import sys

import numpy as np
import pytest
import tensmith
import tvm_ffi
from support.models import Graph, parse_model

COUNT = 200_000


def assert_distribution(samples, cumulative):
    """The Kolmogorov-Smirnov test at a significance level of 0.001."""
    expected = cumulative(np.sort(samples.ravel().astype(np.float64)))
    distance = np.abs(expected - (np.arange(samples.size) + 0.5) / samples.size).max()
    assert distance < 1.95 / math.sqrt(samples.size)


def assert_frequency(hits, probability):
    assert abs(hits.mean() - probability) <= 4 * math.sqrt(
        probability * (1 - probability) / hits.size
    )


def assert_uncorrelated(a, b):
    assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 4 / math.sqrt(a.size)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_uniform_and_normal(dtype):
    g = Graph()
    x = g.input(["n", 8], dtype)
    model = g.model(
        g.RandomUniformLike(x, low=-2.0, high=6.0, seed=0.0),
        g.RandomNormalLike(x, mean=3.0, scale=2.0, seed=0.0),
    )
    uniform, normal = tensmith.compile(model)(np.zeros([COUNT // 8, 8], dtype))
    assert uniform.dtype == normal.dtype == dtype
    assert_distribution(uniform, lambda x: (x + 2) / 8)
    assert_distribution(normal, np.vectorize(lambda x: math.erfc((3 - x) / math.sqrt(8)) / 2))
    for samples in [uniform, normal]:
        assert_uncorrelated(samples[1:], samples[:-1])
        assert_uncorrelated(samples[:, 1:], samples[:, :-1])


@pytest.mark.parametrize("operator", ["RandomUniform", "RandomNormal"])
def test_values_depend_only_on_node_and_seed(operator):
    def draw_samples(seed, threads):
        g = Graph()
        model = g.model(*(g.node(operator, shape=[COUNT], seed=seed) for _ in range(2)))
        return tensmith.compile(model, threads=threads).run({})

    first, second = draw_samples(1.0, threads=1)
    assert_uncorrelated(first, second)
    assert_uncorrelated(first, draw_samples(1.5, threads=1)[0])
    np.testing.assert_array_equal(first, draw_samples(1.0, threads=2)[0])


def test_bernoulli():
    g = Graph()
    probabilities = np.float32([0, 0.01, 0.5, 0.8, 1])
    compiled = tensmith.compile(g.model(g.Bernoulli(g.input(["n", 5]), seed=0.0)))
    drawn = compiled(np.tile(probabilities, [COUNT, 1]))
    assert set(np.unique(drawn)) == {0, 1}
    for column, probability in zip(drawn.T, probabilities, strict=True):
        assert_frequency(column, probability)


def test_multinomial():
    g = Graph()
    compiled = tensmith.compile(
        g.model(g.Multinomial(g.input(["n", 4]), sample_size=COUNT, seed=0.0))
    )
    probabilities = np.float32([[0.1, 0.2, 0.3, 0.4], [0.98, 0, 0.02, 0]])
    with np.errstate(divide="ignore"):
        drawn = compiled(np.log(probabilities) + 50)
    assert (drawn.dtype, drawn.shape) == (np.int32, (2, COUNT))
    for (row, choice), probability in np.ndenumerate(probabilities):
        assert_frequency(drawn[row] == choice, probability)


def test_dropout_with_runtime_training_mode():
    g = Graph()
    results = g.Dropout(g.input(["n"]), g.input([]), g.input([], bool), seed=3, outputs=2)
    compiled = tensmith.compile(g.model(*results))
    x, ratio = g.random([COUNT]), np.array(0.25, np.float32)
    y, is_kept = compiled(x, ratio, np.array(True))
    assert_frequency(is_kept, 0.75)
    np.testing.assert_allclose(y, x * is_kept / 0.75, rtol=1e-6)
    y, is_kept = compiled(x, ratio, np.array(False))
    assert is_kept.all()
    np.testing.assert_array_equal(y, x)


def make_all_operators(**seed):
    """Each output has enough random bits that two draws never agree by chance."""
    g = Graph()
    half = np.full([4, 64], 0.5, np.float32)
    dropout_seed = {name: int(value) for name, value in seed.items()}
    return g.model(
        g.RandomUniform(shape=[64], **seed),
        g.RandomNormal(shape=[64], **seed),
        g.RandomUniformLike(half, **seed),
        g.RandomNormalLike(half, **seed),
        g.Bernoulli(half, **seed),
        g.Multinomial(half, sample_size=16, **seed),
        g.Dropout(half, 0.5, True, **dropout_seed),
    )


def count_distinct(arrays):
    return len({array.tobytes() for array in arrays})


@pytest.mark.parametrize(("seed", "expected_count"), [({}, 20), ({"seed": 0.0}, 1)])
def test_only_unseeded_operators_differ_between_calls(seed, expected_count):
    compiled = tensmith.compile(make_all_operators(**seed))
    for draws in zip(*(compiled() for _ in range(20)), strict=True):
        assert count_distinct(draws) == expected_count


def test_unseeded_values_are_uniform_across_calls():
    g = Graph()
    compiled = tensmith.compile(g.model(g.RandomUniform(shape=[1])))
    samples = np.sort(np.concatenate([compiled() for _ in range(10_000)]))
    # By the DKW inequality, a uniform sample exceeds this with a probability of 3e-14.
    assert np.abs(samples - np.linspace(0, 1, samples.size)).max() < 0.04


def test_unseeded_operators_in_loops_and_branches(compiler):
    compiled = compiler(
        parse_model("""(int64 trips, bool flag) => (outer, captured, drawn) {
        outer = RandomUniform <shape = [8]> ()
        captured, drawn = Loop (trips, "") <body = body (int64 i, bool go) => (go, copy, inner) {
            copy = Identity (outer)
            inner = If (flag) <
                then_branch = yes () => (a) { a = RandomUniform <shape = [8]> () },
                else_branch = no () => (b) { b = RandomNormal <shape = [8]> () }> }> }""")
    )
    rows = []
    for flag in (True, True, False, False):
        outer, captured, drawn = compiled(5, flag)
        np.testing.assert_array_equal(captured, np.tile(outer, [5, 1]))
        rows += [outer, *drawn]
    assert count_distinct(rows) == 24


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_random_state_differs_across_forks_processes_and_runtimes(tmp_path):
    g = Graph()
    compiled = tensmith.compile(g.model(g.RandomUniform(shape=[8])))
    path = tmp_path / "model.so"
    compiled.save(path)
    embedded = tvm_ffi.load_module(str(path))

    def draw_from_both():
        return [compiled(), np.from_dlpack(embedded())]

    draws = draw_from_both()
    context = multiprocessing.get_context("fork")
    queue = context.SimpleQueue()
    script = "import sys, tensmith; sys.stdout.buffer.write(tensmith.load(sys.argv[1])().data)"
    for _ in range(2):
        child = context.Process(target=lambda: queue.put(draw_from_both()))
        child.start()
        child.join()
        assert child.exitcode == 0
        output = subprocess.check_output([sys.executable, "-c", script, path])
        draws += [*queue.get(), np.frombuffer(output, np.float32)]
    assert count_distinct(draws + draw_from_both()) == 10


@pytest.mark.parametrize(("seed", "function_count"), [({}, 8), ({"seed": 1.0}, 5)])
def test_only_unseeded_models_need_extended_host_table(tmp_path, seed, function_count):
    g = Graph()
    tensmith.compile(g.model(g.RandomUniformLike(g.input(["n"]), **seed))).save(tmp_path / "m.so")
    descriptor = (ctypes.c_int64 * 3).in_dll(ctypes.CDLL(tmp_path / "m.so"), "tensmith_model")
    assert descriptor[2] == 8 * function_count
