"""`torch.compile(model, backend="tensmith")`."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from tensmith._util.torch_private import (
    RestartAnalysis,
    TracingContext,
    aot_autograd,
    inductor_config,
    list_mode_options,
    list_options,
    make_boxed_func,
)
from tensmith.compiler import compile_with_report
from tensmith.compiler.frontends.sources import Source
from tensmith.compiler.options import build_compiler_options
from tensmith.pytorch import decompositions, nodes
from tensmith.pytorch.aliasing import AliasGuard, get_dynamo_input_index
from tensmith.pytorch.partitioner import partition_graph
from tensmith.pytorch.reports import FallbackReason, GraphReport, format_error, publish_report
from tensmith.pytorch.upsampling import preserve_upsample_operators
from tensmith.runtime import libraries
from tensmith.runtime.model import Model

_OPTION_NAMES = ("target", "precision", "threads")


def compile_graph(
    module: fx.GraphModule,
    inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """The backend entry point. `options` may contain `target`, `precision` and `threads`.

    Inductor's modes and options are accepted and have no effect.
    """
    list_mode_options(mode)  # Raises for an unknown mode.
    compiler = _GraphCompiler(module, _select_options(options or {}))
    function = compiler.compile_graph(inputs)
    publish_report(compiler.report)
    return function


def _select_options(options: Mapping[str, Any]) -> dict[str, Any]:
    others = [name for name in options if name not in _OPTION_NAMES]
    if others and (unknown := {name.replace("-", "_") for name in others} - set(list_options())):
        raise TypeError(
            f"the options are target, precision, threads and Inductor's, not {sorted(unknown)}"
        )
    return {name: options[name] for name in _OPTION_NAMES if name in options}


def _get_gpu_options(device: torch.device) -> dict[str, Any]:
    major, minor = torch.cuda.get_device_capability(device)
    options = {"target": f"cuda -arch=sm_{major}{minor}"}
    if torch.get_float32_matmul_precision() != "highest":
        options["precision"] = "tf32"
    return options


class _GraphCompiler:
    """Compiles one Dynamo graph."""

    def __init__(self, module: fx.GraphModule, options: Mapping[str, Any]) -> None:
        self.report = GraphReport()
        self._module = module
        self._options = {"threads": torch.get_num_threads(), **options}
        self._mutated_indices: set[int | None] = set()

    def compile_graph(self, inputs: Sequence[Any]) -> Callable[..., Any]:
        tensors = [value for value in inputs if isinstance(value, torch.Tensor)]
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            message = "gradients may be needed; call the model under torch.no_grad() to compile it"
            return self._warn_and_run_eagerly(self._module, FallbackReason.GRADIENTS, message)
        if len(gpus := {tensor.device for tensor in tensors if tensor.is_cuda}) > 1:
            message = "its tensors are on more than one CUDA device"
            return self._warn_and_run_eagerly(self._module, FallbackReason.TENSOR_TYPE, message)
        # Invalid options must raise here: a later compiler error only causes a fallback.
        options = self._get_options(next(iter(gpus), torch.device("cpu")))
        libraries.load_compiler().check_options(
            build_compiler_options(shapes=None, values=None, **options)
        )
        try:
            # Without fallback_random, dead code elimination drops unused random operators.
            with inductor_config.patch(fallback_random=True), preserve_upsample_operators():
                function = aot_autograd(
                    inference_compiler=self._compile_inference_graph,
                    fw_compiler=self._compile_training_graph,
                    decompositions=decompositions.get_dynamo_decompositions(),
                )(self._module, inputs)
        except RestartAnalysis:
            raise
        except Exception as error:
            self.report = GraphReport()
            self._record_graph(self._module, FallbackReason.TRACING_ERROR, format_error(error))
            self.report.log_new_fallbacks()
            function = self._module.forward
        else:
            if self._mutated_indices:
                function = self._add_alias_guard(function, inputs)
        return function  # type: ignore[no-any-return]

    def _compile_inference_graph(
        self, module: fx.GraphModule, _inputs: Sequence[Any]
    ) -> Callable[..., Any]:
        metadata = TracingContext.get().fw_metadata
        placeholders = module.graph.find_nodes(op="placeholder")
        # Effect tokens precede the inputs.
        pairs = zip(reversed(placeholders), reversed(metadata.input_info), strict=False)
        mutated = {node for node, info in pairs if info.mutates_data}
        self._mutated_indices = set(map(get_dynamo_input_index, mutated))
        static_indices = set(metadata.static_input_indices)
        weights = {
            *(node for index, node in enumerate(placeholders) if index in static_indices),
            *module.graph.find_nodes(op="get_attr"),
        }
        # Detecting a write to GPU memory would need a synchronization in every call.
        weights = {node for node in weights - mutated if _is_cpu_tensor(node)}
        function = partition_graph(module, weights, self._compile_source, self.report)
        report = self.report

        def run_graph(*arguments: Any) -> Any:
            try:
                return function(*arguments)
            finally:
                if len(report.fallbacks) > report.logged_count:
                    report.log_new_fallbacks()

        return make_boxed_func(run_graph)  # type: ignore[no-any-return]

    def _compile_training_graph(
        self, module: fx.GraphModule, _inputs: Sequence[Any]
    ) -> Callable[..., Any]:
        message = "it enables gradients"
        function = self._warn_and_run_eagerly(module, FallbackReason.GRADIENTS, message)
        return make_boxed_func(function)  # type: ignore[no-any-return]

    def _compile_source(self, source: Source, device: torch.device) -> Model:
        return compile_with_report(source, **self._get_options(device)).model

    def _get_options(self, device: torch.device) -> dict[str, Any]:
        defaults = _get_gpu_options(device) if device.type == "cuda" else {"target": "native"}
        return defaults | self._options

    def _add_alias_guard(
        self, function: Callable[..., Any], inputs: Sequence[Any]
    ) -> Callable[..., Any]:
        guard = AliasGuard(self._module, inputs, self._mutated_indices)

        def run_guarded(*arguments: Any) -> Any:
            if guard.accepts_inputs(arguments):
                return function(*arguments)
            self.report.record_failure(self.report.compiled_operators, FallbackReason.ALIASING)
            self.report.log_new_fallbacks()
            return self._module.forward(*arguments)

        return run_guarded

    def _warn_and_run_eagerly(
        self, module: fx.GraphModule, reason: FallbackReason, message: str
    ) -> Callable[..., Any]:
        warnings.warn(f"tensmith leaves a graph to PyTorch: {message}", stacklevel=2)
        self._record_graph(module, reason, message)
        return module.forward  # type: ignore[no-any-return]

    def _record_graph(self, module: fx.GraphModule, reason: FallbackReason, detail: str) -> None:
        calls = [node for node in module.graph.nodes if node.op.startswith("call_")]
        self.report.record_failure(map(nodes.get_operator_name, calls), reason, detail)


def _is_cpu_tensor(node: fx.Node) -> bool:
    return nodes.is_tensor(node) and nodes.get_value(node).device.type == "cpu"
