"""Schedules change the loop nest but not the result. Illegal schedules are rejected."""

import numpy as np
import pytest
from support.kernel_examples import (
    apply_schedule,
    decay_scan,
    list_launched_kernels,
    lookup,
    matmul,
    sample_normal,
    softmax,
    tiled_matmul,
)
from support.reference import assert_close
from tensmith import kernel as tk


@pytest.mark.neon
def test_tiled_matmul_handles_partial_tiles(compiler):
    model = compiler(tiled_matmul.source(("n", "k"), ("k", "m")))
    for n, k, m in [(12, 9, 64), (13, 20, 85), (1, 1, 1), (2, 0, 3)]:
        a, b = sample_normal(n, k), sample_normal(k, m)
        assert_close(model(a, b), a.astype(np.float64) @ b)


def test_generated_loops_match_schedule():
    loops = tiled_matmul.listing((60, 100), (100, 64))
    assert loops.count("mul_add") == 6 * 2
    assert "float32x16" in loops
    assert "float32 scratch[3200]" in loops
    assert "parallel task0 in [0, 2)" in loops


def test_schedule_repr_lists_loops():
    def schedule_loops(s, a, b):
        assert s.loops == ("i", "j", "r")
        s.vectorize(s.split("j", 8)[1])
        s.reorder("r", "i")
        assert repr(s) == "<Schedule r < 5, j.outer < 3, j.inner < 8 vectorised, i < n>"

    apply_schedule(matmul, schedule_loops).source(("n", 5), (5, 20))


def test_gpu_schedule_does_not_affect_cpu():
    kernel = apply_schedule(matmul, lambda s, a, b: s.bind("i", "block"), "gpu")
    a, b = sample_normal(9, 12), sample_normal(12, 20)
    assert "matmul" in list_launched_kernels(kernel.compile(a, b), a, b)[-1]


def test_cached_compute_is_evaluated_per_tile():
    @tk.define
    def blur(x):
        n, m = x.shape
        rows = tk.compute((n, m - 2), lambda i, j: x[i, j] + x[i, j + 1] + x[i, j + 2])
        y = tk.compute((n - 2, m - 2), lambda i, j: rows[i, j] + rows[i + 1, j] + rows[i + 2, j])
        s = y.schedule()
        (block_rows, row), (block_columns, lanes) = s.split("i", 8), s.split("j", 16)
        s.reorder(block_rows, block_columns, row, lanes)
        s.parallel(block_rows)
        s.vectorize(lanes)
        s.cache(rows, at=block_columns)
        return y

    x = sample_normal(29, 43)
    model = blur.compile(("n", "m"))
    assert_close(model(x), np.lib.stride_tricks.sliding_window_view(x, (3, 3)).sum((2, 3), float))
    assert len(list_launched_kernels(model, x)) == 1
    assert "float32 scratch[160]" in blur.listing(x)


def test_scheduled_kernel_checks_data_dependent_indices():
    def schedule_loops(s, table, rows):
        s.vectorize(s.split("i", 8)[1])
        s.cache(table, at="j")

    model = apply_schedule(lookup, schedule_loops).compile((4, 3), tk.Input(["n"], "int64"))
    table = sample_normal(4, 3)
    np.testing.assert_array_equal(model(table, [3, 0, 2]), table[[3, 0, 2]])
    with pytest.raises(ValueError, match="out of range"):
        model(table, [3, 4, 2])


def split_then_apply(action, loop, factor):
    return lambda s, *_: getattr(s, action)(s.split(loop, factor)[1])


def compose_schedules(first, second):
    return lambda *arguments: (first(*arguments), second(*arguments))


@pytest.mark.parametrize(
    ("schedule_loops", "message"),
    [
        (lambda s, a, b: s.parallel("r"), '"r" cannot be parallel: .* reduction loop, .* race'),
        (lambda s, a, b: s.parallel("j"), '^c: loop "j" cannot be parallel inside "i"'),
        (
            lambda s, a, b: s.vectorize("i"),
            "its extent, n, is not a compile-time constant; split it",
        ),
        (lambda s, a, b: s.unroll("i"), "its extent, n, is not a compile-time constant"),
        (lambda s, a, b: s.vectorize("j"), "count is 100, and the limit is 64"),
        (lambda s, a, b: s.unroll("j", "r"), "count is 800, and the limit is 512"),
        (
            compose_schedules(
                split_then_apply("vectorize", "j", 4), lambda s, a, b: s.vectorize("r")
            ),
            "is already vectorised",
        ),
        (lambda s, a, b: (s.unroll("r"), s.vectorize("r")), "it is already unrolled"),
        (lambda s, a, b: (s.unroll("r"), s.split("r", 2)), "cannot be split: it is already"),
        (lambda s, a, b: s.split("i", 0), "the factor must be from 1"),
        (lambda s, a, b: s.split("i", 2**62), "the factor must be from 1"),
        (lambda s, a, b: (s.split("i", 2), s.unroll("i")), r"the loops are \[i.outer, i.inner, j"),
        (lambda s, a, b: s.reorder("j", "i", "j"), '"j" appears twice'),
        (lambda s, a, b: s.bind("i", "block"), r'use schedule\("gpu"\)'),
        (lambda s, a, b: s.cache(tk.constant([1])), "the scheduled stage does not read it"),
        (lambda s, a, b: (s.cache(a), s.cache(a, "i")), "cached already"),
        (lambda s, a, b: (s.cache(a, "i"), s.split("i", 2)), "is cached at it"),
        (lambda s, a, b: (s.cache(a, "r"), s.vectorize("r")), "its iterations share one cache"),
        (lambda s, a, b: a.schedule(), "it is an argument or a constant"),
    ],
)
def test_illegal_matmul_schedules(schedule_loops, message):
    with pytest.raises(ValueError, match=message):
        apply_schedule(matmul, schedule_loops).compile(("n", 8), (8, 100))


@pytest.mark.parametrize(
    ("schedule_loops", "message"),
    [
        (lambda s, a, b: s.parallel("i"), "parallel is for CPUs"),
        (lambda s, a, b: s.bind("i", "warp"), 'expects "block" or "thread", got "warp"'),
        (lambda s, a, b: s.bind("r", "block"), "race"),
        (lambda s, a, b: s.bind("i", "thread"), "not a compile-time constant"),
        (lambda s, a, b: s.bind("r", "thread"), "a power of two up to 32"),
        (lambda s, a, b: s.bind("j", "thread"), "need 600 threads, but the limit per block is 256"),
        (lambda s, a, b: s.cache(a), r"would hold \[n, 24\] elements, but needs a fixed size"),
        (lambda s, a, b: s.cache(b), r"would hold \[24, 600\] elements"),
        (
            lambda s, a, b: (s.bind(s.split("r", 4)[1], "thread"), s.vectorize(s.split("j", 4)[1])),
            "supports only scalars",
        ),
    ],
)
def test_illegal_gpu_schedules(schedule_loops, message):
    with pytest.raises(ValueError, match=message):
        apply_schedule(matmul, schedule_loops, "gpu").compile(("n", 24), (24, 600), target="opencl")


@pytest.mark.parametrize(
    "schedule_loops",
    [
        lambda s, *_: s.parallel("t"),
        split_then_apply("vectorize", "t", 4),
        lambda s, *_: s.reorder(*reversed(s.split("t", 4))),
    ],
)
def test_scan_axis_cannot_be_reordered(schedule_loops):
    with pytest.raises(ValueError, match="a scan has a loop-carried dependency"):
        apply_schedule(decay_scan, schedule_loops).compile((9, 4), (9, 4))


def test_schedule_rejects_nested_loops_and_coupled_scans():
    with pytest.raises(ValueError, match=r'no loop "k"; the loops are \[i, j\]'):
        apply_schedule(softmax, lambda s, x: s.unroll("k")).compile((4, 4))
    shifting = tk.define(lambda x: tk.scan(x.shape, lambda h, t, j: h.get(j - 1) + x[t, j]))
    with pytest.raises(ValueError, match="reads the previous value at other indices"):
        apply_schedule(shifting, lambda s, x: None).compile((4, 4))
