"""Conformance checks for custom ops."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensmith.compiler import compile_with_report
from tensmith.compiler.frontends.sources import Source
from tensmith.runtime.custom_ops import registry
from tensmith.runtime.custom_ops.op import Op
from tensmith.runtime.typed_function import get_numpy_dtype

Arrays = list[NDArray[Any]]
Inputs = Sequence[NDArray[Any] | None]

_REDZONE_BYTES = 512
# As a float the first is NaN, and as an integer it is -1.
_FILLS = (0xFF, 0x00)


class ConformanceError(AssertionError):
    """Lists every failed check."""


def check(
    op: Op | str,
    inputs: Sequence[Any],
    attributes: Mapping[str, Any] | None = None,
    *,
    reference: Callable[..., Any] | None = None,
    tolerance: float = 1e-4,
    fixed: Collection[str] = (),
    targets: Sequence[str] = ("native",),
) -> None:
    """Tests an op on sample NumPy inputs, and on resized copies of them.

    `inputs` has one item per input parameter. `reference` takes those and the attributes, and
    returns the expected outputs; `tolerance` is the allowed error relative to an output's norm.
    `fixed` names the inputs whose shapes must be static. A model of the op is compiled for each of
    `targets`, such as "cuda". Raises ConformanceError.
    """
    op = registry.get(op) if isinstance(op, str) else op
    if unknown := set(fixed) - {p.name for p in op.parameters if p.is_input}:
        raise ValueError(f"{op.name} has no input {min(unknown)!r}")
    flat, bound = op.bind_arguments(inputs, attributes or {})
    sample = [None if x is None else np.array(x, order="C") for x in flat]
    checker = _Checker(op, bound, reference, tolerance, fixed)
    if failures := list(checker.find_failures(sample, targets)):
        raise ConformanceError("\n  ".join([f"{op.name} does not conform:", *failures]))


class _GuardedArray:
    """An array between two redzones, all filled with the byte `fill`."""

    def __init__(self, shape: Sequence[int], dtype: np.dtype[Any], fill: int, shift: int) -> None:
        size = math.prod(shape) * dtype.itemsize
        self._memory = np.full(size + 2 * _REDZONE_BYTES + 128, fill, np.uint8)
        self._fill = fill
        self._start = _REDZONE_BYTES + -self._memory.ctypes.data % 64 + shift * dtype.itemsize
        self._end = self._start + size
        self.array = self._memory[self._start : self._end].view(dtype).reshape(shape)

    def is_intact(self) -> bool:
        redzones = np.concatenate([self._memory[: self._start], self._memory[self._end :]])
        return bool((redzones == self._fill).all())


class _Checker:
    def __init__(
        self,
        op: Op,
        attributes: dict[str, Any],
        reference: Callable[..., Any] | None,
        tolerance: float,
        fixed: Collection[str],
    ) -> None:
        self._op, self._attributes = op, attributes
        self._reference, self._tolerance, self._fixed = reference, tolerance, fixed

    def find_failures(self, sample: Inputs, targets: Sequence[str]) -> Iterator[str]:
        # An invalid sample is the caller's error, and raises as a call would.
        self._infer_types(sample)
        cases = [sample, *filter(self._accepts_inputs, self._generate_resized_inputs(sample))]
        seen = set()
        for case in cases:
            for failure in self._check_case(case, is_sample=case is sample):
                if failure not in seen:
                    seen.add(failure)
                    yield f"{failure} (with inputs of {_format_shapes(case)})"
        # A kernel that accesses memory out of bounds is unsafe to run without redzones.
        if not seen:
            for target in targets:
                yield from self._check_compiled_model(cases, target)

    def _get_input_names(self, inputs: Inputs) -> list[str]:
        names = [p.name for p in self._op.parameters if p.is_input]
        return [names[min(i, len(names) - 1)] for i in range(len(inputs))]

    def _generate_resized_inputs(self, sample: Inputs) -> Iterator[Inputs]:
        """Resizes all axes of equal extent together, since the op may require them to match."""
        free = [name not in self._fixed for name in self._get_input_names(sample)]
        for old in sorted({extent for x in sample if x is not None for extent in x.shape}):
            for new in sorted({0, 1, old + 1, 2 * old + 3} - {old}):
                yield [
                    np.resize(x, [new if extent == old else extent for extent in x.shape])
                    if x is not None and is_free
                    else x
                    for x, is_free in zip(sample, free, strict=True)
                ]

    def _accepts_inputs(self, inputs: Inputs) -> bool:
        try:
            self._infer_types(inputs)
        except ValueError:
            return False
        return True

    def _infer_types(self, inputs: Inputs, is_symbolic: bool = False) -> Any:
        types: list[Any] = []
        symbols: list[int] = []
        for name, x in zip(self._get_input_names(inputs), inputs, strict=True):
            if x is not None and is_symbolic and name not in self._fixed:
                symbols += x.shape
                types.append((x.dtype.name, [None] * x.ndim))
            else:
                types.append(None if x is None else (x.dtype.name, x.shape))
        return self._op.infer_types(types, self._attributes, symbols)

    def _check_case(self, inputs: Inputs, is_sample: bool) -> Iterator[str]:
        try:
            outputs, conditions = self._infer_types(inputs, is_symbolic=True)
            if outputs != self._infer_types(inputs)[0] or not all(holds for holds, _ in conditions):
                yield "its inference gives different shapes on symbolic sizes than on static sizes"
        except (ValueError, RuntimeError) as error:
            yield f"its inference fails on symbolic sizes: {error}"
        if "cpu" not in self._op.devices:
            return
        try:
            yield from self._check_kernel(inputs)
        except (ValueError, IndexError):
            # Resizing may invalidate values, such as an index into a shorter table.
            if is_sample:
                raise

    def _check_kernel(self, inputs: Inputs) -> Iterator[str]:
        failures: list[str] = []
        first = self._run_kernel(inputs, failures, threads=1, fill=_FILLS[0])
        repeated = self._run_kernel(inputs, failures, threads=1, fill=_FILLS[0])
        refilled = self._run_kernel(inputs, failures, threads=1, fill=_FILLS[1])
        threaded = self._run_kernel(inputs, failures, threads=3, fill=_FILLS[0], shift=1)
        yield from failures
        runs = first, repeated, refilled, threaded
        for name, a, b, c, d in zip(self._op.outputs, *runs, strict=True):
            if a.tobytes() != b.tobytes():
                yield f"the output {name} differs from one call to the next"
            elif a.tobytes() != c.tobytes():
                yield f"the output {name} is not all written, or is read from outside the inputs"
            elif difference := self._describe_difference(d, a):
                yield f"with 3 threads and unaligned tensors, the output {name} {difference}"
        if self._reference is not None and all(x is None or x.size for x in inputs):
            yield from self._compare_outputs(first, inputs, "compared with the reference")

    def _run_kernel(
        self, inputs: Inputs, failures: list[str], threads: int, fill: int, shift: int = 0
    ) -> Arrays:
        allocations: list[_GuardedArray] = []

        def allocate_array(shape: Sequence[int], dtype: str) -> NDArray[Any]:
            is_output = len(allocations) < len(self._op.outputs)
            allocations.append(
                _GuardedArray(shape, get_numpy_dtype(str(dtype)), fill, shift if is_output else 0)
            )
            return allocations[-1].array

        copies = [
            None if x is None else _GuardedArray(x.shape, x.dtype, fill, shift) for x in inputs
        ]
        for copy, x in zip(copies, inputs, strict=True):
            if copy is not None:
                copy.array[...] = x
        self._op.run(self._attributes, threads, allocate_array, *[c and c.array for c in copies])
        for name, copy, x in zip(self._get_input_names(inputs), copies, inputs, strict=True):
            if copy is None or x is None:
                continue
            if not copy.is_intact() or copy.array.tobytes() != x.tobytes():
                failures.append(f"it writes to the input {name}")
        for i, block in enumerate(allocations):
            if not block.is_intact():
                is_output = i < len(self._op.outputs)
                region = f"the output {self._op.outputs[i]}" if is_output else "what it allocated"
                failures.append(f"it writes outside {region}")
        return [block.array for block in allocations[: len(self._op.outputs)]]

    def _compute_expected(self, inputs: Inputs) -> Arrays:
        if self._reference is None:
            return self._run_kernel(inputs, [], threads=1, fill=0)
        with np.errstate(all="ignore"):
            outputs = self._reference(*self._op.group_inputs(inputs).values(), **self._attributes)
        return [np.asarray(y) for y in (outputs if len(self._op.outputs) > 1 else [outputs])]

    def _compare_outputs(self, outputs: Arrays, inputs: Inputs, context: str) -> Iterator[str]:
        expected = self._compute_expected(inputs)
        for name, y, reference in zip(self._op.outputs, outputs, expected, strict=True):
            if difference := self._describe_difference(y, reference):
                yield f"{context}, the output {name} {difference}"

    def _describe_difference(self, actual: NDArray[Any], reference: NDArray[Any]) -> str:
        if actual.shape != reference.shape:
            return f"has the shape {actual.shape}, expected {reference.shape}"
        if actual.dtype.kind in "biu":
            return "" if np.array_equal(actual, reference) else "has different values"
        actual, reference = actual.astype(np.float64), reference.astype(np.float64)
        finite = np.isfinite(reference)
        if not np.array_equal(actual[~finite], reference[~finite], equal_nan=True):
            return "has different infinities or NaNs"
        distance = np.linalg.norm(actual[finite] - reference[finite])
        is_close = distance <= self._tolerance * np.linalg.norm(reference[finite])
        return "" if is_close else f"is off by more than the tolerance {self._tolerance:g}"

    def _check_compiled_model(self, cases: Sequence[Inputs], target: str) -> Iterator[str]:
        if self._reference is None and "cpu" not in self._op.devices:
            raise ValueError(f"{self._op.name} has no kernel for the CPU, so it needs a reference")
        model = compile_with_report(self._build_source(cases[0]), target).model
        for case in cases:
            inputs = {f"x{i}": x for i, x in enumerate(case) if x is not None}
            try:
                outputs = model.run(inputs)
            except (ValueError, IndexError):
                if case is cases[0]:
                    raise
                continue
            if all(x.size for x in inputs.values()):
                for failure in self._compare_outputs(outputs, case, f"for {target}"):
                    yield f"{failure} (with inputs of {_format_shapes(case)})"
                    return

    def _build_source(self, sample: Inputs) -> Source:
        """Builds a one-node graph with a distinct symbol for each axis that is not fixed."""
        parameters: dict[str, Any] = {
            f"x{i}": (
                x.dtype.name,
                [
                    [(extent, [])] if name in self._fixed else [(1, [f"s{i}_{axis}"])]
                    for axis, extent in enumerate(x.shape)
                ],
            )
            for i, (name, x) in enumerate(zip(self._get_input_names(sample), sample, strict=True))
            if x is not None
        }
        inputs = self._op.group_inputs(
            [None if x is None else {"value": f"x{i}", "result": 0} for i, x in enumerate(sample)]
        )
        node = {
            "name": "op",
            "target": f"{self._op.namespace}.{self._op.__name__}.default",
            "arguments": {**inputs, **self._attributes},
            "tensor_arguments": list(inputs),
            "results": [(str(t), [None] * len(shape)) for t, shape in self._infer_types(sample)[0]],
            "working_dtype": "",
        }
        results = {f"y{i}": {"value": "op", "result": i} for i in range(len(self._op.outputs))}
        return Source(
            "aten", {"parameters": parameters, "weights": {}, "nodes": [node], "results": results}
        )


def _format_shapes(inputs: Inputs) -> str:
    return ", ".join("None" if x is None else str(list(x.shape)) for x in inputs)
