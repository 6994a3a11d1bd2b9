"""Random kernels against NumPy in float64. KERNEL_SEEDS=1000 searches further."""

import os

import pytest
import tensmith
from support.random_kernels import check_random_kernel

COUNT = int(os.environ.get("KERNEL_SEEDS", "30"))


@pytest.mark.parametrize("seed", range(COUNT))
def test_random_kernel(seed):
    check_random_kernel(seed, tensmith.compile)


@pytest.mark.parametrize("seed", range(COUNT, 3 * COUNT))
def test_random_schedule(seed):
    target = "native" if seed % 4 else "llvm -mcpu=generic"
    check_random_kernel(seed, lambda source: tensmith.compile(source, target), "cpu")


@pytest.mark.parametrize("seed", range(3 * COUNT, 3 * COUNT + COUNT // 3))
def test_accesses_stay_within_guard_pages(seed, guarded_host):
    check_random_kernel(seed, guarded_host.compile, "cpu" if seed % 3 else None)
