"""Tiling and fusion of contraction chains, and merged projections."""

import numpy as np
import pytest
import tensmith
from support.models import Graph, make_random_inputs
from support.reference import check_model, create_ort_reference


def make_two_thread_compiler(target):
    return lambda model: tensmith.compile(model, target, threads=2)


def check_and_list_kernels(model, *sizes, target="native"):
    """Checks the model at each of `sizes`, and returns the names of its kernels."""
    inputs = [make_random_inputs(model, **size) for size in sizes or [{}]]
    compiled = check_model(
        model, *inputs, reference=create_ort_reference, compiler=make_two_thread_compiler(target)
    )
    return [launch.kernel for launch in compiled.profile(inputs[-1])]


def make_weights(g, *shape):
    return g.random(list(shape)) / np.sqrt(np.prod(shape[1:]), dtype=np.float32)


def add_attention(g, x, heads, width, mask=None):
    def project_heads(order):
        y = g.Add(
            g.MatMul(x, make_weights(g, heads * width, heads * width)), g.random([heads * width])
        )
        return g.Transpose(g.Reshape(y, np.array([0, 0, heads, width])), perm=order)

    scores = g.MatMul(project_heads([0, 2, 1, 3]), project_heads([0, 2, 3, 1]))
    scores = g.Softmax(g.Add(scores, mask) if mask else scores, axis=-1)
    return g.MatMul(scores, project_heads([0, 2, 1, 3]))


@pytest.mark.parametrize(("batch", "heads", "tokens"), [(1, 4, 77), (3, 2, 50), (1, 2, 701)])
def test_attention_fuses_into_one_kernel_after_projection(batch, heads, tokens):
    g = Graph()
    x, mask = g.input([batch, tokens, heads * 24]), g.input([batch, 1, 1, tokens])
    kernels = check_and_list_kernels(g.model(add_attention(g, x, heads, 24, mask)))
    assert "matmul_reduce_matmul" in kernels[-1]
    assert sum("balance" not in kernel for kernel in kernels) == 2


@pytest.mark.parametrize("target", ["native", "llvm -mcpu=x86-64-v3"])
def test_attention_with_dynamic_sizes(target):
    g = Graph()
    model = g.model(add_attention(g, g.input(["b", "t", 128]), 4, 32))
    sizes = [{"b": b, "t": t} for b, t in [(1, 1), (2, 5), (1, 128), (1, 129), (2, 300)]]
    assert "blocks" in check_and_list_kernels(model, *sizes, target=target)[-1]


def test_scores_used_as_output_are_materialized():
    g = Graph()
    q, k = g.input([4, 200, 16]), g.input([4, 16, 200])
    scores = g.Softmax(g.MatMul(q, k), axis=-1)
    check_and_list_kernels(g.model(scores, g.MatMul(scores, g.input([4, 200, 16]))))


@pytest.mark.parametrize("rows", [4096, 3001])
def test_mlp_hidden_layer_is_tiled(rows):
    g = Graph()
    x = g.input([rows, 48])
    hidden = g.Tanh(g.MatMul(x, make_weights(g, 48, 400)))
    assert (
        len(check_and_list_kernels(g.model(g.Add(g.MatMul(hidden, make_weights(g, 400, 48)), x))))
        == 1
    )


@pytest.mark.parametrize("seed", range(10))
def test_random_inverted_residuals(seed):
    g = Graph(seed)
    height, width = (int(size) for size in g.rng.integers(70, 130, 2))
    stride, dilation = (int(step) for step in g.rng.integers(1, 3, 2))
    window = int(g.rng.choice([3, 5]))
    pads = [int(pad) for pad in g.rng.integers(0, window, 4)]
    x = g.input(["n" if seed % 2 else 1, 16, height, width])
    y = g.Relu(g.Conv(x, make_weights(g, 96, 16, 1, 1), g.random([96])))
    attributes = {"pads": pads, "strides": [stride] * 2, "dilations": [dilation] * 2}
    y = g.Relu(g.Conv(y, make_weights(g, 96, 1, window, window), group=96, **attributes))
    kernels = check_and_list_kernels(
        g.model(g.Conv(y, make_weights(g, 24, 96, 1, 1))), {"n": 1}, {"n": 3}
    )
    assert any("blocks" in kernel and "depthwise" in kernel for kernel in kernels)


@pytest.mark.parametrize("height", [64, 61])
def test_bottleneck_with_residual(height):
    g = Graph()
    x = g.Relu(g.Conv(g.input([2, 3, height, 60]), make_weights(g, 128, 3, 1, 1)))
    y = g.Relu(g.Conv(x, make_weights(g, 32, 128, 1, 1)))
    y = g.Relu(g.Conv(y, make_weights(g, 32, 32, 3, 3), pads=[1, 1, 1, 1]))
    y = g.Relu(g.Add(g.Conv(y, make_weights(g, 128, 32, 1, 1)), x))
    assert any("blocks" in kernel for kernel in check_and_list_kernels(g.model(y)))


def test_projections_with_and_without_bias_merge():
    g = Graph()
    x = g.input(["m", 40])
    parts = [g.MatMul(x, make_weights(g, 40, columns)) for columns in (8, 24, 5)]
    parts[1] = g.Add(g.random([24]), parts[1])
    kernels = check_and_list_kernels(
        g.model(*(g.Transpose(part) for part in parts)), {"m": 0}, {"m": 9}
    )
    assert sum("matmul" in kernel for kernel in kernels) == 1
