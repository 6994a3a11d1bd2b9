"""Times kernels written in tensmith.kernel against NumPy and PyTorch, and their compilation."""

import functools
import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
from measure import measure_median_seconds
from result_tables import Table, create_parser, publish_tables
from tensmith import kernel as tk

MAX_COMPILE_SECONDS = 1.0


@tk.define
def matmul(a: tk.Tensor, b: tk.Tensor) -> tk.Tensor:
    (n, k), (_, m) = a.shape, b.shape
    return tk.compute((n, m), lambda i, j: tk.sum(k, lambda r: a[i, r] * b[r, j]))


@tk.define
def scheduled_matmul(a: tk.Tensor, b: tk.Tensor) -> tk.Tensor:
    c: tk.Tensor = matmul(a, b)
    s = c.schedule()
    rows, row = s.split("i", 6)
    panels, panel = s.split("j", 64)
    vectors, lanes = s.split(panel, 16)
    s.reorder(panels, rows, "r", row, vectors, lanes)
    s.parallel(panels)
    s.unroll(row, vectors)
    s.vectorize(lanes)
    s.cache(b)
    return c


@tk.define
def softmax(x: tk.Tensor) -> tk.Tensor:
    n, m = x.shape
    row_max = tk.compute(n, lambda i: tk.max(m, lambda k: x[i, k]))
    exponentials = tk.compute((n, m), lambda i, j: tk.exp(x[i, j] - row_max[i]))
    row_sum = tk.compute(n, lambda i: tk.sum(m, lambda k: exponentials[i, k]))
    return tk.compute((n, m), lambda i, j: exponentials[i, j] / row_sum[i])


@tk.define
def convolution(x: tk.Tensor, w: tk.Tensor) -> tk.Tensor:
    (batch, channels, height, width), filters = x.shape, w.shape[0]
    return tk.compute(
        (batch, filters, height, width),
        lambda n, f, p, q: tk.sum(
            (channels, 3, 3), lambda c, r, s: x.get((n, c, p + r - 1, q + s - 1)) * w[f, c, r, s]
        ),
    )


@tk.define
def recurrence(gates: tk.Tensor, x: tk.Tensor) -> tk.Tensor:
    return tk.scan(x.shape, lambda h, t, j: tk.sigmoid(gates[t, j]) * h[j] + x[t, j])


def run_torch_recurrence(gates: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    states = [torch.zeros_like(x[0])]
    for rate, row in zip(gates.sigmoid(), x, strict=True):
        states.append(torch.addcmul(row, rate, states[-1]))
    return torch.stack(states[1:])


PEERS: dict[tk.Kernel, tuple[str, Callable[..., Any]]] = {
    matmul: ("NumPy", np.matmul),
    scheduled_matmul: ("NumPy", np.matmul),
    softmax: ("PyTorch", functools.partial(torch.softmax, dim=1)),
    convolution: ("PyTorch", functools.partial(torch.conv2d, padding=1)),
    recurrence: ("PyTorch", run_torch_recurrence),
}


class Case(NamedTuple):
    kernel: tk.Kernel
    shapes: list[tuple[int, ...]]
    symbolic: list[tuple[str, ...]] | None = None  # Replaces `shapes` when compiling.
    min_speedup: float | None = None

    @property
    def title(self) -> str:
        sizes = " by ".join("x".join(map(str, shape)) for shape in self.shapes)
        return f"{self.kernel.function.__name__} {sizes}{', symbolic' if self.symbolic else ''}"


CASES = [
    Case(matmul, [(1024, 1024)] * 2, min_speedup=1),
    Case(matmul, [(1024, 1024)] * 2, [("n", "k"), ("k", "m")]),
    Case(matmul, [(100, 300), (300, 77)]),
    Case(matmul, [(3000, 500), (500, 2000)]),
    Case(scheduled_matmul, [(1024, 1024)] * 2),
    Case(softmax, [(1024, 1024)], min_speedup=2),
    Case(softmax, [(1024, 1024)], [("n", "m")]),
    Case(softmax, [(64, 100)]),
    Case(softmax, [(2364, 197)]),
    Case(softmax, [(16, 50257)]),
    Case(softmax, [(4096, 4096)]),
    Case(convolution, [(1, 64, 56, 56), (64, 64, 3, 3)]),
    Case(recurrence, [(1024, 768)] * 2),
]


def measure_compile_seconds(index: int) -> float:
    """Runs in a new process, so the time includes loading the compiler."""
    case = CASES[index]
    start = time.perf_counter()
    case.kernel.compile(*case.symbolic or case.shapes)
    return time.perf_counter() - start


def measure_case(case: Case, rounds: int, seconds: float) -> tuple[float, float]:
    """Returns the milliseconds of tensmith and of the peer. Both allocate their results."""
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, np.float32) for shape in case.shapes]
    model = case.kernel.compile(*case.symbolic or case.shapes)
    peer_name, peer = PEERS[case.kernel]
    convert: Callable[[Any], Any] = torch.from_numpy if peer_name == "PyTorch" else np.asarray
    expected = np.asarray(peer(*[convert(x.astype(np.float64)) for x in arrays]))
    error = np.linalg.norm(model(*arrays) - expected) / np.linalg.norm(expected)
    if not error <= 1e-4:
        raise SystemExit(f"{case.title} has a relative error of {error:.2g}, above 1e-4")
    calls = functools.partial(model, *arrays), functools.partial(peer, *map(convert, arrays))
    times = [
        [1000 * measure_median_seconds(call, seconds) for call in calls] for _ in range(rounds)
    ]
    tensmith_ms, peer_ms = map(statistics.median, zip(*times, strict=True))
    return tensmith_ms, peer_ms


def main() -> None:
    parser = create_parser("kernel", __doc__)
    parser.add_argument(
        "filter", nargs="?", default="", help="only the cases with this in the title"
    )
    parser.add_argument("--turns", dest="rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.1, help="the duration of a round")
    arguments = parser.parse_args()

    indices = [index for index, case in enumerate(CASES) if arguments.filter in case.title]
    # Forked before the compiler is loaded, and before any library has started threads.
    compile_times = []
    for index in indices:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            compile_times.append(process.submit(measure_compile_seconds, index).result())

    rows = []
    for index, seconds in zip(indices, compile_times, strict=True):
        case = CASES[index]
        tensmith_ms, peer_ms = measure_case(case, arguments.rounds, arguments.seconds)
        rows.append([case.title, tensmith_ms, PEERS[case.kernel][0], peer_ms / tensmith_ms])
        print(f"{case.title} compiles in {seconds:.2f} s")
        target = case.min_speedup
        if target and (peer_ms / tensmith_ms < target or seconds >= MAX_COMPILE_SECONDS):
            print(f"  MISSED: speedup >= {target}, compiled in < {MAX_COMPILE_SECONDS:g} s")
    columns = {"Kernel": "", "Milliseconds": ".3g", "Baseline": "", "Speedup": ".3g"}
    table = Table("Time per call, and the speedup over the baseline", columns, rows)
    publish_tables({"speed": table}, arguments, ["numpy", "torch"])


if __name__ == "__main__":
    main()
