"""Random kernels with random legal schedules, compared with NumPy in float64.

Each kernel is generated against a language, which is `tensmith.kernel` or `NumpyLanguage`.
"""

import functools
import random

import numpy as np
from tensmith import kernel as tk

from support.reference import assert_close

SIZES = "abc"
MAX_INDEX_COUNT = 8


class Array:
    """An out-of-range read returns NaN, so a finite result proves that none was used."""

    def __init__(self, data):
        self.data, self.shape = data, data.shape

    def get(self, index, default):
        inside = functools.reduce(
            np.logical_and,
            [(i >= 0) & (i < n) for i, n in zip(index, self.shape, strict=True)],
            True,
        )
        padded = np.pad(self.data, (0, 1)) if self.shape else self.data
        return np.where(inside, padded[tuple(np.where(inside, i, 0) for i in index)], default)

    def __getitem__(self, index):
        return self.get(index, np.nan if self.data.dtype.kind == "f" else -1)


class NumpyLanguage:
    """Evaluates a kernel by broadcasting, with each index on a separate axis."""

    where = staticmethod(np.where)
    minimum, maximum, tanh, exp = np.minimum, np.maximum, np.tanh, np.exp

    def __init__(self):
        self.depth = 0

    def evaluate_over(self, extents, formula):
        first, last = self.depth, self.depth + len(extents)
        shape = [1] * first + list(extents) + [1] * (MAX_INDEX_COUNT - last)
        self.depth = last
        values = formula(*np.indices(shape, sparse=True)[first:last])
        self.depth = first
        return values + np.zeros(shape)

    def compute(self, shape, element):
        return Array(self.evaluate_over(shape, element).reshape(shape))

    def reduce(self, op, extents, term):
        axes = tuple(range(self.depth, self.depth + len(extents)))
        initial = {"sum": 0, "max": -np.inf, "min": np.inf}[op]
        return getattr(np, op)(
            self.evaluate_over(extents, term), axes, keepdims=True, initial=initial
        )

    def scan(self, shape, step, initial, axis):
        line = shape[:axis] + shape[axis + 1 :]
        result, previous = np.zeros(shape), self.compute(line, initial)
        for t in range(shape[axis]):
            previous = self.compute(line, lambda *i: step(previous, *i[:axis], t, *i[axis:]))  # noqa: B023
            np.moveaxis(result, axis, 0)[t] = previous.data
        return Array(result)


class KernelGenerator:
    """Generates the kernel of a seed. Tensor axes and indices are labeled with size names."""

    def __init__(self, language, seed, inputs, labels, device):
        self.lang, self.seed, self.device = language, seed, device
        *self.tensors, self.table = zip(inputs, labels, strict=True)
        self.inputs = list(self.tensors)
        self.size = {s: n for x, axes in self.tensors for s, n in zip(axes, x.shape, strict=True)}

    def run(self):
        count = random.Random(self.seed).randint(1, 3)
        stages = [self.generate_stage(f"{self.seed}/{number}") for number in range(count)]
        return tuple(stages[-2:])

    def generate_stage(self, seed):
        rng = random.Random(seed)
        axes = rng.choices(SIZES, k=rng.choice([0, 1, 2, 2, 2, 3, 3]))
        shape = tuple(self.size[s] for s in axes)
        kind = rng.choice(
            ["map", "reduce", "reduce", "product", "product"] + ["scan", "mix"] * bool(axes)
        )
        self.read_now, time = [], None

        def compute_element(*i):
            rng, indices = random.Random(seed), list(zip(i, axes, strict=True))
            if kind == "map":
                return self.generate_value(rng, indices, 3)
            total = self.generate_reduction(rng, indices, 2, is_contraction=kind == "product")
            return total + self.generate_value(rng, indices, 0) if rng.random() < 0.5 else total

        def compute_step(previous, *i):
            rng, indices = random.Random(seed), list(zip(i, axes, strict=True))
            line = indices[:time] + indices[time + 1 :]
            carried = previous[tuple(index for index, _ in line)]
            if kind == "mix":
                carried = self.generate_read(rng, line, (previous, [s for _, s in line]))
            elif rng.random() < 0.3:
                return carried + self.generate_value(rng, indices, 1)
            return carried * self.lang.tanh(
                self.generate_value(rng, indices, 1)
            ) + self.generate_value(rng, indices, 1)

        def compute_initial(*i):
            rng, line = random.Random(seed), axes[:time] + axes[time + 1 :]
            return (
                0.0
                if rng.random() < 0.5
                else self.generate_value(rng, list(zip(i, line, strict=True)), 0)
            )

        if kind in ("scan", "mix"):
            time = rng.randrange(len(axes))
            result = self.lang.scan(shape, compute_step, compute_initial, axis=time)
        else:
            result = self.lang.compute(shape, compute_element)
        if self.device and kind != "mix" and rng.random() < 0.85:
            schedule_randomly(rng, result.schedule(self.device), self.device, time, self.read_now)
        self.tensors.append((result, axes))
        return result

    def generate_value(self, rng, indices, depth):
        lang = self.lang
        kind = rng.randrange(9) if depth else None
        if kind is None or kind == 0:
            return self.generate_read(rng, indices, rng.choice(self.tensors))
        if kind == 1 and len(indices) < 5:
            return self.generate_reduction(
                rng, indices, depth - 1, is_contraction=rng.random() < 0.3
            )
        a = self.generate_value(rng, indices, depth - 1)
        if kind == 2:
            return lang.exp(-abs(a)) + self.generate_index(rng, indices) * 0.125
        b = self.generate_value(rng, indices, depth - 1)
        if kind == 3:
            return lang.where(
                self.generate_index(rng, indices) <= self.generate_index(rng, indices), a, b
            )
        if kind == 4:
            # Inputs are equal in float32 and float64, so both select the same branch.
            return lang.where(self.generate_read(rng, indices, rng.choice(self.inputs)) > 0, a, b)
        return rng.choice([a + b, a - 0.5 * b, a * b, a / (1 + b * b), lang.maximum(a, b)])

    def generate_reduction(self, rng, indices, depth, is_contraction):
        axes = rng.choices(SIZES, k=rng.choice([1, 1, 2]))
        op = "sum" if is_contraction else rng.choice(["sum", "max", "min"])

        def compute_term(*k):
            inside = indices + list(zip(k, axes, strict=True))
            if not is_contraction:
                return self.generate_value(rng, inside, depth)
            factors = [self.generate_value(rng, inside, 0) for _ in range(rng.choice([2, 2, 3]))]
            return functools.reduce(lambda a, b: a * b, factors)

        total = self.lang.reduce(op, [self.size[s] for s in axes], compute_term)
        return total if op == "sum" else self.lang.tanh(total)

    def generate_index(self, rng, indices):
        """Any integer, which may be out of range."""
        if not indices:
            return rng.randint(-1, 2)
        a, b = rng.choice(indices)[0], rng.choice(indices)[0]
        return rng.choice([a, a + 1, a - 2, a + b - 1, 2 * a - b, a // 3, a % 4])

    def generate_read(self, rng, indices, source):
        tensor, axes = source
        self.read_now.append(tensor)
        offset, unsafe = [], []
        for label in axes:
            n, compatible = self.size[label], [i for i, s in indices if s == label]
            if compatible and rng.random() < 0.85:
                i = rng.choice(compatible)
                # Avoids NumPy's division-by-zero warning when the extent is 0.
                wrapped = (i + 1) % self.lang.maximum(n, 1)
                clamped = self.lang.minimum(i + 1, n - 1)
                offset.append(rng.choice([i] * 8 + [n - 1 - i, i // 2, wrapped, clamped]))
            else:
                offset.append(self.generate_index(rng, indices))
                if rng.random() < 0.2:
                    offset[-1] = self.table[0].get((offset[-1],), -1)
                unsafe.append((offset[-1] >= 0) & (offset[-1] < n))
        if not unsafe:
            return tensor[tuple(offset)]
        if rng.random() < 0.6:
            return tensor.get(tuple(offset), rng.choice([0.0, 0.0, 0.5]))
        inside = functools.reduce(lambda a, b: a & b, unsafe)
        return self.lang.where(inside, tensor[tuple(offset)] * 2, 0.25)


def schedule_randomly(rng, s, device, time, tensors):
    """Applies random legal splits, reorders, bindings, unrolls and caches."""
    is_gpu = device == "gpu"
    fixed = {}
    for _ in range(rng.randint(2 * is_gpu, 4) if s.loops else 0):
        loop, factor = rng.choice(s.loops), rng.choice([1, 2, 3, 4, 5, 8])
        outer, inner = s.split(loop, factor)
        if loop in fixed:
            fixed[outer] = -(-fixed.pop(loop) // factor)
        fixed[inner] = factor
    steps = [loop for loop in s.loops if loop.startswith(f"i{time}")]
    elements = [loop for loop in s.loops if loop.startswith("i") and loop not in steps]
    tasks = rng.sample(elements, rng.randint(0, len(elements)) // rng.choice([1, 2]))
    rest = rng.sample(s.loops, len(s.loops))
    in_order = iter(steps)
    s.reorder(*tasks, *[next(in_order) if x in steps else x for x in rest if x not in tasks])
    for loop in tasks:
        s.bind(loop, "block") if is_gpu else s.parallel(loop)

    concurrent_loops, vector, folding, copies, threads = [], None, None, 1, 1
    for loop, extent in fixed.items():
        choice = None if loop in tasks else rng.choice("vutttt-" if is_gpu else "vvuu-")
        folds = loop.startswith("k")
        if choice == "u" and copies * extent <= 12:
            s.unroll(loop)
            copies *= extent
        elif loop in steps:
            continue
        elif choice == "v" and not vector and (folds or not folding):
            s.vectorize(vector := loop)
            concurrent_loops.append(loop)
        elif choice == "t" and threads * extent <= 64:
            if folds and (folding or extent in (3, 5) or vector in elements):
                continue
            s.bind(loop, "thread")
            concurrent_loops.append(loop)
            threads, folding = threads * extent, folding or folds
    cache_levels = [None, *(loop for loop in s.loops if loop not in concurrent_loops)]
    for tensor in {id(x): x for x in tensors if rng.random() < 0.3}.values():
        is_small = all(isinstance(n, int) for n in tensor.shape) and np.prod(tensor.shape) < 1500
        if is_small or not is_gpu:
            try:
                s.cache(tensor, at=rng.choice(cache_levels))
            except ValueError as error:
                # Constant folding of a `where` condition has removed the read.
                assert "does not read it" in str(error)


def check_random_kernel(seed, compile_source, device=None):
    """Compiles the seed's kernel, with schedules if `device` is given, and compares its results."""
    rng = random.Random(f"inputs {seed}")
    labels = [
        list(SIZES),
        *(rng.choices(SIZES, k=rng.choice([1, 2, 2, 3])) for _ in range(3)),
        ["a"],
    ]
    rng.shuffle(labels[0])
    dynamic = rng.sample(SIZES, rng.choice([0, 0, 1, 3]))
    fixed = {s: rng.choice([1, 2, 3, 5, 7, 8, 12, 17]) for s in SIZES if s not in dynamic}
    dtypes = ["float32"] * 4 + ["int32"]
    kernel = tk.define(lambda *x: KernelGenerator(tk, seed, x, labels, device).run())
    types = [
        tk.Input([fixed.get(s, s) for s in axes], dtype)
        for axes, dtype in zip(labels, dtypes, strict=True)
    ]
    model = compile_source(kernel.source(*types))

    data = np.random.default_rng(seed)
    for choices in [[9, 10, 17], [2, 3, 5], [0, 1, 4]] if dynamic else [[]]:
        sizes = fixed | {s: rng.choice(choices) for s in dynamic}
        arrays = [data.standard_normal([sizes[s] for s in axes], np.float32) for axes in labels[:4]]
        arrays.append(data.integers(-2, 12, sizes["a"], np.int32))
        widened = [Array(x.astype(np.float64 if x.dtype.kind == "f" else np.int64)) for x in arrays]
        expected = KernelGenerator(NumpyLanguage(), seed, widened, labels, None).run()
        outputs = model.run({spec.name: x for spec, x in zip(model.inputs, arrays, strict=True)})
        for output, expected_output in zip(outputs, expected, strict=True):
            assert np.isfinite(expected_output.data).all()
            assert_close(output, expected_output.data, f"seed {seed} with {sizes}")
