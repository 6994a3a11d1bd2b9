"""Measures each kernel's time and its roofline lower bound."""

import statistics
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tensmith.runtime import libraries
from tensmith.runtime.device_names import get_target_device
from tensmith.runtime.model import KernelTime, Model

_MIN_RUNS, _MAX_RUNS, _DURATION_SECONDS = 5, 200, 0.3


class Kernel(NamedTuple):
    """Summed over its launches in one call."""

    name: str
    us: float
    launches: int
    argument_shapes: str
    nodes: list[str]
    operations: int
    weight_bytes: int
    data_bytes: int
    floor_us: float  # The roofline lower bound.
    bound: str  # Its dominant term: "compute", "weights" or "data".

    @property
    def gflops(self) -> float:
        return self.operations / (self.us or 1) / 1e3

    @property
    def roofline_share(self) -> float:
        return self.floor_us / (self.us or 1)


class Profile(NamedTuple):
    kernels: list[Kernel]  # The slowest comes first.
    total_us: float  # Of a call that is not profiled.
    threads: int
    device: str  # Peaks are measured only on a CPU; elsewhere every lower bound is 0.
    peak_gflops: float
    weights_gb_per_second: float
    timeline: list[KernelTime]  # The launches of the median call.


class _Roofline:
    """Uses the bandwidth of the smallest cache level that fits the weights, or the data."""

    def __init__(self, threads: int, weight_bytes: int) -> None:
        self._threads, self._bandwidths = threads, dict[int, float]()
        self._runtime = libraries.load_runtime()
        self.operations_per_second: float = self._runtime.peak_operations_per_second(threads)
        self.weight_bytes_per_second = self._measure_bandwidth(weight_bytes)

    def _measure_bandwidth(self, size: int) -> float:
        # Rounding down limits the probe count, and keeps the lower bound valid.
        size = 1 << min(max(size.bit_length() - 1, 14), 28)
        if size not in self._bandwidths:
            self._bandwidths[size] = self._runtime.peak_bytes_per_second(self._threads, size)
        return self._bandwidths[size]

    def compute_lower_bound(self, launch: KernelTime) -> tuple[float, str]:
        return max(
            (launch.operations / launch.peak_speedup / self.operations_per_second, "compute"),
            (launch.weight_bytes / self.weight_bytes_per_second, "weights"),
            (launch.data_bytes / self._measure_bandwidth(launch.data_bytes), "data"),
        )


def profile_model(model: Model, inputs: Mapping[str, Any]) -> Profile:
    """Times are medians over several calls."""
    runs: list[list[KernelTime]] = []
    totals, end = [], time.perf_counter() + _DURATION_SECONDS
    while len(runs) < _MIN_RUNS or (len(runs) < _MAX_RUNS and time.perf_counter() < end):
        runs.append(model.profile(inputs))
        start = time.perf_counter()
        model.run(inputs)
        totals.append(time.perf_counter() - start)

    launches = defaultdict(list)
    for repeats in zip(*runs, strict=True):
        median_seconds = statistics.median(launch.seconds for launch in repeats)
        launches[repeats[0].kernel].append(repeats[0]._replace(seconds=median_seconds))
    # A loop launches the same kernel on the same weights many times.
    weights = {(launch.kernel, launch.nodes): launch.weight_bytes for launch in runs[0]}
    device = get_target_device(model.target)
    roofline = _Roofline(model.threads, sum(weights.values())) if device == "cpu" else None
    kernels = [_sum_launches(group, roofline) for group in launches.values()]
    runs.sort(key=lambda run: sum(launch.seconds for launch in run))
    return Profile(
        kernels=sorted(kernels, key=lambda kernel: -kernel.us),
        total_us=1e6 * statistics.median(totals),
        threads=model.threads,
        device=device,
        peak_gflops=roofline.operations_per_second / 1e9 if roofline else 0,
        weights_gb_per_second=roofline.weight_bytes_per_second / 1e9 if roofline else 0,
        timeline=runs[len(runs) // 2],
    )


def _sum_launches(launches: Sequence[KernelTime], roofline: _Roofline | None) -> Kernel:
    lower_bounds: defaultdict[str, float] = defaultdict(float)
    for seconds, bound in map(roofline.compute_lower_bound, launches) if roofline else [(0, "")]:
        lower_bounds[bound] += seconds
    return Kernel(
        name=launches[0].kernel,
        us=1e6 * sum(launch.seconds for launch in launches),
        launches=len(launches),
        argument_shapes=launches[0].argument_shapes,
        nodes=list(dict.fromkeys(n for launch in launches for n in launch.source_nodes)),
        operations=sum(launch.operations for launch in launches),
        weight_bytes=sum(launch.weight_bytes for launch in launches),
        data_bytes=sum(launch.data_bytes for launch in launches),
        floor_us=1e6 * sum(lower_bounds.values()),
        bound=max(lower_bounds, key=lower_bounds.__getitem__),
    )
