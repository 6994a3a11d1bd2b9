"""Example kernels that several test files share."""

import numpy as np
from tensmith import kernel as tk


@tk.define
def matmul(a, b):
    (n, k), (rhs_rows, m) = a.shape, b.shape
    tk.require(k == rhs_rows, "the inner dimensions must be equal")
    return tk.compute((n, m), lambda i, j: tk.sum(k, lambda r: a[i, r] * b[r, j]), name="c")


@tk.define
def softmax(x):
    n, m = x.shape
    row_max = tk.compute(n, lambda i: tk.max(m, lambda k: x[i, k]))
    weights = tk.compute((n, m), lambda i, j: tk.exp(x[i, j] - row_max[i]))
    total = tk.compute(n, lambda i: tk.sum(m, lambda k: weights[i, k]))
    return tk.compute((n, m), lambda i, j: weights[i, j] / total[i])


@tk.define
def tiled_matmul(a, b):
    c = matmul(a, b)

    s = c.schedule("cpu")
    rows, row = s.split("i", 6)
    panels, panel = s.split("j", 32)
    vectors, lanes = s.split(panel, 16)
    s.reorder(panels, rows, "r", row, vectors, lanes)
    s.parallel(panels)
    s.unroll(row, vectors)
    s.vectorize(lanes)
    s.cache(b)

    s = c.schedule("gpu")
    (block_rows, tile_rows), (block_columns, tile_columns) = s.split("i", 32), s.split("j", 32)
    (y, row), (x, lanes) = s.split(tile_rows, 4), s.split(tile_columns, 4)
    k_blocks, step = s.split("r", 8)
    s.reorder(block_rows, block_columns, y, x, k_blocks, step, row, lanes)
    for loop, binding in [
        (block_rows, "block"),
        (block_columns, "block"),
        (y, "thread"),
        (x, "thread"),
    ]:
        s.bind(loop, binding)
    s.unroll(row)
    s.vectorize(lanes)
    s.cache(a, at=k_blocks)
    s.cache(b, at=k_blocks)
    return c


@tk.define
def decay_scan(rates, x):
    return tk.scan(x.shape, lambda h, t, j: rates[t, j] * h[j] + x[t, j])


@tk.define
def lookup(table, rows):
    return tk.compute((rows.shape[0], table.shape[1]), lambda i, j: table[rows[i], j])


def sample_normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def apply_schedule(kernel, schedule_loops, device="cpu"):
    """Returns `kernel` with `schedule_loops(schedule, *inputs)` applied to its result."""

    def compute_scheduled(*inputs):
        result = kernel(*inputs)
        schedule_loops(result.schedule(device), *inputs)
        return result

    return tk.define(compute_scheduled)


def list_launched_kernels(model, *arrays):
    """The names of the kernels that a call launches."""
    inputs = {spec.name: x for spec, x in zip(model.inputs, arrays, strict=True)}
    return [launch.kernel for launch in model.profile(inputs)]
