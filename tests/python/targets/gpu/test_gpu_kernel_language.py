"""The kernel language on a GPU, with and without schedules."""

import os

import numpy as np
import pytest
from support.kernel_examples import lookup, sample_normal, tiled_matmul
from support.random_kernels import check_random_kernel
from support.reference import assert_close
from tensmith import kernel as tk

COUNT = int(os.environ.get("KERNEL_SEEDS", "8"))


@pytest.mark.parametrize("seed", range(COUNT))
def test_random_kernel(gpu, seed):
    check_random_kernel(seed, gpu.compile, "gpu" if seed % 4 else None)


def test_tiled_matmul_in_shared_memory(gpu):
    model = gpu.compile(tiled_matmul.source(("n", "k"), ("k", "m")))
    for n, k, m in [(64, 16, 32), (37, 21, 70)]:
        a, b = sample_normal(n, k), sample_normal(k, m)
        assert_close(model(a, b), a.astype(np.float64) @ b)


def test_cooperative_reduction(gpu):
    @tk.define
    def compute_row_maxima(x):
        y = tk.compute(x.shape[0], lambda i: tk.max(x.shape[1], lambda k: x[i, k]))
        s = y.schedule("gpu")
        blocks, rows = s.split("i", 2)
        s.bind(blocks, "block")
        s.bind(rows, "thread")
        s.bind(s.split("k", 32)[1], "thread")
        return y

    x = sample_normal(5, 77) - 9
    np.testing.assert_array_equal(
        gpu.compile(compute_row_maxima.source(("n", "m")))(x), x.max(axis=1)
    )


def test_negative_index_is_rejected(gpu):
    model = gpu.compile(lookup.source((3, 4), tk.Input([2], "int64")))
    with pytest.raises(ValueError, match="out of range"):
        model(np.zeros((3, 4), np.float32), [0, -1])
