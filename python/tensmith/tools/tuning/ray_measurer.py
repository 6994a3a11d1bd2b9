"""Measures trials in parallel, on the nodes of a Ray cluster that have this machine's CPU."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tensmith._util import ray_cluster
from tensmith._util.warnings import warn
from tensmith.compiler.frontends.sources import Source
from tensmith.compiler.tuning_records import TuningConfig
from tensmith.tools.tuning.measure import (
    BaselineInfo,
    Comparison,
    Inputs,
    LocalMeasurer,
    Trial,
    WorkloadCost,
)

_NODE_TIMEOUT_SECONDS = 120
_CPU_FIELDS = ("vendor_id", "cpu family", "model", "model name", "CPU implementer", "CPU part")


def get_cpu_name() -> str:
    """More specific than a target, which ignores clock rates and most cache sizes."""
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    values = (value.strip() for field, _, value in lines if field.strip() in _CPU_FIELDS)
    return " ".join(dict.fromkeys(values))


class _MeasurerActor:
    """Reserves all of a node's CPUs, so that no other Ray task disturbs the timing."""

    def get_cpu_name(self) -> str:
        return get_cpu_name()

    def build_baseline(
        self,
        sources: Sequence[Source],
        options: Mapping[str, Any],
        baseline_configs: Mapping[str, TuningConfig],
    ) -> BaselineInfo:
        try:
            self._measurer = LocalMeasurer(sources[0], options, baseline_configs)
        except (OSError, ValueError):
            self._measurer = LocalMeasurer(sources[-1], options, baseline_configs)
        return self._measurer.get_baseline()

    def compare_trials(self, trial: Trial) -> Comparison:
        [comparison] = self._measurer.compare_trials([trial])
        return comparison


def _list_source_variants(source: Source) -> list[Source]:
    """A model's bytes need no shared file system, but a model with external data needs its path."""
    if source.format != "onnx_file":
        return [source]
    content = Path(os.fsdecode(source.content)).read_bytes()
    return [Source("onnx", content), source._replace(content=os.path.abspath(source.content))]


class RayMeasurer:
    """A `Measurer`. A node that dies is dropped, and its trial is retried on another."""

    def __init__(self, ray: Any, local: LocalMeasurer, nodes: list[Any]) -> None:
        self._ray, self._local, self._nodes = ray, local, nodes
        self.concurrency = len(nodes)

    def get_baseline(self) -> BaselineInfo:
        return self._local.get_baseline()

    def measure_costs(self, inputs: Inputs) -> Mapping[str, WorkloadCost]:
        return self._local.measure_costs(inputs)

    def compare_trials(self, trials: Sequence[Trial]) -> list[Comparison]:
        results: dict[int, Comparison] = {}
        while pending := [index for index in range(len(trials)) if index not in results]:
            if not self._nodes:
                raise OSError("every Ray node that was measuring has died")
            assignments = list(zip(pending, self._nodes, strict=False))
            calls = [node.compare_trials.remote(trials[index]) for index, node in assignments]
            for (index, node), call in zip(assignments, calls, strict=True):
                try:
                    results[index] = self._ray.get(call)
                except (self._ray.exceptions.RayActorError, self._ray.exceptions.ObjectLostError):
                    warn("a Ray node died, and its trials are retried on the others")
                    self._nodes.remove(node)
        self.concurrency = len(self._nodes)
        return [results[index] for index in range(len(trials))]


def _find_matching_nodes(ray: Any, baseline: BaselineInfo, *model: Any) -> list[Any]:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    actor = ray.remote(_MeasurerActor)
    names = {}
    for node in ray.nodes():
        if node["Alive"] and (cpus := node["Resources"].get("CPU")):
            strategy = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            handle = actor.options(num_cpus=cpus, scheduling_strategy=strategy).remote()
            names[handle] = node["NodeName"]

    def filter_nodes(calls: dict[Any, Any], expected: Any, timeout: float | None) -> list[Any]:
        ready, _ = ray.wait(list(calls), num_returns=len(calls), timeout=timeout)
        matching = []
        for call, node in calls.items():
            try:
                reason = (
                    _describe_mismatch(ray.get(call), expected) if call in ready else "it is busy"
                )
            except ray.exceptions.RayError as error:
                reason = str(getattr(error, "cause", None) or error)
            if reason is None:
                matching.append(node)
            else:
                warn(f"not tuning on {names[node]}: {reason}")
                ray.kill(node)
        if not matching:
            raise OSError(
                "no Ray node matches this machine's CPU and build; run `tvmc tune` on one of the "
                "nodes"
            )
        return matching

    if not names:
        raise OSError("the Ray cluster has no node with CPUs")
    nodes = filter_nodes(
        {n.get_cpu_name.remote(): n for n in names}, get_cpu_name(), _NODE_TIMEOUT_SECONDS
    )
    shared = [ray.put(part) for part in model]
    return filter_nodes({n.build_baseline.remote(*shared): n for n in nodes}, baseline, None)


def _describe_mismatch(actual: str | BaselineInfo, expected: Any) -> str | None:
    if actual == expected:
        return None
    if isinstance(actual, str):
        return f"its CPU is {actual}, and this machine's is {expected}"
    if actual.tuning_key != expected.tuning_key:
        return f"it compiles for {actual.tuning_key}, and this machine for {expected.tuning_key}"
    return "it compiles the model differently; it may have another version of tensmith"


@contextlib.contextmanager
def start_ray_measurer(
    address: str,
    local: LocalMeasurer,
    source: Source,
    options: Mapping[str, Any],
    baseline_configs: Mapping[str, TuningConfig],
) -> Iterator[RayMeasurer]:
    """`local` must have the same `source`, `options` and `baseline_configs`."""
    with ray_cluster.connect_to_cluster(address) as ray:
        nodes = _find_matching_nodes(
            ray, local.get_baseline(), _list_source_variants(source), options, baseline_configs
        )
        yield RayMeasurer(ray, local, nodes)
