"""Tensors inside a kernel, and their schedules."""

from __future__ import annotations

from typing import Literal

from tensmith import ffi
from tensmith.kernel._native import Handle, get_builder
from tensmith.kernel.expression import Expr, Operand, Value, as_size, get_handle


def _get_index_handles(index: Value | tuple[Value, ...]) -> list[Handle]:
    return [get_handle(item) for item in (index if isinstance(index, tuple) else (index,))]


class Tensor(Operand):
    """`tensor[i, j]` is an element. Each item of `shape` is an int, or a symbolic size."""

    # Python would otherwise iterate with __getitem__ forever.
    __iter__ = None

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        name, dtype, shape = get_builder().describe_tensor(handle)
        self.name: str = name
        self.dtype = ffi.DType(dtype)
        self.shape = tuple(map(as_size, shape))
        self.ndim = len(shape)

    def _to_expression_handle(self) -> Handle:
        return get_builder().read(self._handle, [])

    def __getitem__(self, index: Value | tuple[Value, ...]) -> Expr:
        """An index out of range is an error. A negative one is out of range."""
        return Expr(get_builder().read(self._handle, _get_index_handles(index)))

    def get(self, index: Value | tuple[Value, ...], default: Value = 0) -> Expr:
        """The element, or `default` where the index is out of range."""
        return Expr(
            get_builder().read_or(self._handle, _get_index_handles(index), get_handle(default))
        )

    def schedule(self, device: Literal["cpu", "gpu"] = "cpu") -> Schedule:
        """Schedules this tensor manually on `device`. The other device stays auto-scheduled."""
        return Schedule(get_builder().schedule(self._handle, device))

    def __repr__(self) -> str:
        return f"<Tensor {self.name}: {self.dtype}[{', '.join(map(str, self.shape))}]>"


class Schedule:
    """Created by `Tensor.schedule`. A directive that could change the result raises `ValueError`.

    Initially each index has a serial loop, named after the lambda's parameter: first the tensor's
    indices, and then those of its reduction, if exactly one reduction is outermost.
    """

    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    @property
    def loops(self) -> tuple[str, ...]:
        """The loop names, outermost first."""
        return tuple(get_builder().describe_schedule(self._handle)[0])

    def split(self, loop: str, factor: int) -> tuple[str, str]:
        """Splits `loop` into an outer loop and an inner one of `factor` iterations.

        `factor` need not divide the extent.
        """
        outer, inner = get_builder().split(self._handle, loop, factor)
        return outer, inner

    def reorder(self, *loops: str) -> None:
        """Permutes `loops`, outermost first, among the positions that they occupy."""
        get_builder().reorder(self._handle, loops)

    def vectorize(self, loop: str) -> None:
        """Maps the loop's iterations to vector lanes."""
        get_builder().vectorize(self._handle, loop)

    vectorise = vectorize

    def unroll(self, *loops: str) -> None:
        """Fully unrolls `loops`. Inside a reduction, each accumulator then gets a register."""
        for loop in loops:
            get_builder().unroll(self._handle, loop)

    def parallel(self, *loops: str) -> None:
        """Distributes the iterations of the outermost loops over CPU threads."""
        for loop in loops:
            get_builder().parallel(self._handle, loop)

    def bind(self, loop: str, place: Literal["block", "thread"]) -> None:
        """Binds the loop to GPU blocks, or to the threads of each block."""
        get_builder().bind(self._handle, loop, place)

    def cache(self, tensor: Tensor, at: str | None = None) -> None:
        """Stages in fast memory the region of `tensor` that each iteration of `at` reads.

        That is per-thread scratch memory on a CPU, and shared memory on a GPU. An unscheduled
        compute is computed there. Without `at`, it is staged once per parallel task or block.
        """
        if not isinstance(tensor, Tensor):
            raise TypeError(f"only a tensor can be cached, not {tensor!r}")
        get_builder().cache(self._handle, tensor._handle, at)

    def __repr__(self) -> str:
        return f"<Schedule {get_builder().describe_schedule(self._handle)[1]}>"
