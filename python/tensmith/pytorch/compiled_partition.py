"""Runs one partition, with its weights compiled in as constants while they are unchanged."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from tensmith import ffi
from tensmith.compiler.frontends.pytorch.describe import describe_graph
from tensmith.compiler.frontends.sources import Source
from tensmith.pytorch import nodes
from tensmith.pytorch.eager import create_eager_function
from tensmith.pytorch.fingerprints import WeightTracker, find_differences
from tensmith.pytorch.reports import FallbackReason, GraphReport, format_error
from tensmith.runtime.model import Model

CompileFunction = Callable[[Source, torch.device], Model]

# After this many compilations, the weights that differ between them become inputs.
_MAX_VERSIONS = 3
_CPU = torch.device("cpu")


class _Version(NamedTuple):
    model: Model | None  # None if compilation failed.
    input_indices: list[int]


class CompiledPartition:
    """A partition has no side effects, so PyTorch can rerun it after any failure.

    A TimeoutError propagates, since it comes from the caller's signal handler.
    """

    def __init__(
        self,
        module: fx.GraphModule,
        device: torch.device,
        weight_indices: Sequence[int],
        compile_source: CompileFunction,
        report: GraphReport,
        operators: list[str],
    ) -> None:
        self._module = module
        self._device = device
        self._run_model = self._run_on_cpu if device.type == "cpu" else self._run_on_gpu
        self._compile_source = compile_source
        self._report = report
        self._unreported_operators = operators
        self._inputs = module.graph.find_nodes(op="placeholder")
        self._has_scalar_inputs = any(map(nodes.is_scalar, self._inputs))
        outputs = [nodes.get_value(node) for node in module.graph.output_node().args[0]]
        self._output_dtypes = [output.dtype for output in outputs]
        self._output_devices = [output.device for output in outputs]
        self._lock = threading.Lock()
        self._tracker = WeightTracker()
        self._frozen_indices = [i for i in weight_indices if _should_freeze(self._inputs[i])]
        self._versions: dict[bytes, _Version] = {}

    def run_partition(self, *arguments: Any) -> Sequence[torch.Tensor]:
        try:
            with self._lock:
                model, input_indices = self._get_version(arguments)
            if model is not None:
                return self._run_model(model, [arguments[index] for index in input_indices])
            detail = ""
        except TimeoutError:
            raise
        except Exception as error:
            detail = format_error(error)
        # This raises eager mode's own exception if the arguments are invalid.
        outputs: Sequence[torch.Tensor] = self._eager_function(*arguments)
        self._report_failure(FallbackReason.RUNTIME_ERROR, detail)
        return outputs

    def _run_on_cpu(self, model: Model, inputs: list[Any]) -> Sequence[torch.Tensor]:
        # PyTorch cannot resize memory that it did not allocate, as `resize_` and `out=` require.
        outputs: list[Any] = [None] * len(self._output_dtypes)

        def allocate_output(index: int, shape: Sequence[int]) -> int:
            outputs[index] = torch.empty(shape, dtype=self._output_dtypes[index], device=_CPU)
            address: int = outputs[index].data_ptr()
            return address

        if self._has_scalar_inputs:
            inputs = [
                value if isinstance(value, torch.Tensor) else spec.convert_value(value)
                for value, spec in zip(inputs, model.inputs, strict=True)
            ]
        model._run_into(allocate_output, *inputs)
        return outputs

    def _run_on_gpu(self, model: Model, inputs: list[Any]) -> Sequence[torch.Tensor]:
        # A model gathers strided inputs itself only on the CPU.
        outputs = model(*[x.contiguous() if isinstance(x, torch.Tensor) else x for x in inputs])
        outputs = outputs if type(outputs) is tuple else (outputs,)
        # A call's outputs are all on the GPU if any input is, and a graph's need not be.
        return [
            torch.from_dlpack(ffi.from_dlpack(output)).to(device)
            for output, device in zip(outputs, self._output_devices, strict=True)
        ]

    @functools.cached_property
    def _eager_function(self) -> Callable[..., Any]:
        graph = fx.Graph()
        graph.output(graph.graph_copy(self._module.graph, {}))
        return create_eager_function(self._module, graph)

    def _report_failure(self, reason: FallbackReason, detail: str) -> None:
        operators, self._unreported_operators = self._unreported_operators, []
        self._report.record_failure(operators, reason, detail)

    def _get_version(self, arguments: Sequence[Any]) -> _Version:
        weights = [arguments[index] for index in self._frozen_indices]
        key, untracked = self._tracker.compute_fingerprints(weights) if weights else (b"", set())
        if not untracked and (version := self._versions.get(key)):
            return version
        if untracked or len(self._versions) == _MAX_VERSIONS:
            changed = untracked or find_differences([key, *self._versions])
            self._frozen_indices = [
                index for i, index in enumerate(self._frozen_indices) if i not in changed
            ]
            self._versions.clear()
            self._tracker = WeightTracker()
            return self._get_version(arguments)
        version = self._versions[key] = self._compile_version(arguments)
        return version

    def _compile_version(self, arguments: Sequence[Any]) -> _Version:
        weights = {self._inputs[index].name: arguments[index] for index in self._frozen_indices}
        input_indices = [i for i, node in enumerate(self._inputs) if node.name not in weights]
        try:
            source = Source("aten", describe_graph(self._module, weights))
            return _Version(self._compile_source(source, self._device), input_indices)
        except TimeoutError:
            raise
        except Exception as error:
            self._report_failure(FallbackReason.COMPILER_ERROR, format_error(error))
            return _Version(None, input_indices)


def _should_freeze(weight: fx.Node) -> bool:
    """An embedding lookup is no faster on a constant table."""
    return any(user.target is not torch.ops.aten.embedding.default for user in weight.users)
