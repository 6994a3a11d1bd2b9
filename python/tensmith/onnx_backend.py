"""ONNX's standard backend API, which needs the onnx package.

>>> tensmith.onnx_backend.prepare(model).run([x])

A model is compiled once if possible. If the compiler needs an input's value (such as an axis) or
the input shapes, the model is specialized for each distinct set.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper
from onnx.backend import base

import tensmith
from tensmith.compiler.api import InputValuesRequiredError

_MAX_CACHED_MODELS = 64

_Shapes = tuple[tuple[str, tuple[int, ...]], ...]
_Values = tuple[tuple[str, np.dtype[Any], tuple[int, ...], bytes], ...]


def _compile_specialization(
    model: onnx.ModelProto, options: dict[str, Any], shapes: _Shapes, values: _Values
) -> tensmith.Model:
    arrays = {key: np.frombuffer(data, dtype).reshape(shape) for key, dtype, shape, data in values}
    return tensmith.compile(model, shapes=dict(shapes), values=arrays, **options)


class BackendRep(base.BackendRep):
    """A prepared model. `options` are those of `tensmith.compile`."""

    def __init__(self, model: onnx.ModelProto, **options: Any) -> None:
        graph = model.graph
        constants = {tensor.name for tensor in graph.initializer}
        constants |= {tensor.values.name for tensor in graph.sparse_initializer}
        inputs = [value for value in graph.input if value.name not in constants]
        tensors = [value.type.tensor_type for value in inputs]
        for value in inputs:
            if not value.type.HasField("tensor_type"):
                raise NotImplementedError(f"input {value.name!r}: only tensors are supported")
        self._names = [value.name for value in inputs]
        self._overridable_names = {value.name for value in graph.input} & constants
        self._outputs = base.namedtupledict("Outputs", [value.name for value in graph.output])
        self._fixed_inputs: frozenset[str] = frozenset()
        self._fixes_shapes = not all(tensor.HasField("shape") for tensor in tensors)
        self._has_dynamic_shapes = any(
            not size.HasField("dim_value") for tensor in tensors for size in tensor.shape.dim
        )
        # A copy, so that later specializations do not see the caller's changes.
        source = onnx.ModelProto()
        source.CopyFrom(model)
        self._compile_cached: Callable[[_Shapes, _Values], tensmith.Model] = functools.lru_cache(
            _MAX_CACHED_MODELS
        )(functools.partial(_compile_specialization, source, options))
        if not self._fixes_shapes:
            try:
                self._compile_cached((), ())
            except NotImplementedError as error:
                self._specialize_further(error)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list in the model's order, a dict by name, or a single array."""
        named = self._name_inputs(inputs)
        model = self._get_specialization(named)
        free = {spec.name: named[spec.name] for spec in model.inputs}
        overrides = {name: named[name] for name in self._overridable_names & named.keys()}
        return self._outputs(*model.run(free | overrides))

    def _name_inputs(self, inputs: Any) -> Mapping[str, Any]:
        if isinstance(inputs, Mapping):
            if set(inputs) - self._overridable_names != set(self._names):
                raise TypeError(f"the model's inputs are {self._names}, not {list(inputs)}")
            return inputs
        ordered = inputs if isinstance(inputs, Sequence) else [inputs]
        if len(ordered) != len(self._names):
            raise TypeError(f"the model's inputs are {self._names}, but got {len(ordered)}")
        return dict(zip(self._names, ordered, strict=True))

    def _get_specialization(self, named: Mapping[str, Any]) -> tensmith.Model:
        while True:
            fixed = {name: np.asarray(named[name]) for name in sorted(self._fixed_inputs)}
            values = tuple((name, x.dtype, x.shape, x.tobytes()) for name, x in fixed.items())
            shaped = [name for name in self._names if self._fixes_shapes and name not in fixed]
            try:
                return self._compile_cached(
                    tuple((name, np.shape(named[name])) for name in shaped), values
                )
            except NotImplementedError as error:
                self._specialize_further(error)

    def _specialize_further(self, error: NotImplementedError) -> None:
        """Fixes the inputs that `error` lists, or else the shapes. Re-raises if neither helps."""
        required_names: frozenset[str] = frozenset()
        if isinstance(error, InputValuesRequiredError):
            required_names = error.input_names.intersection(self._names)
        if required_names - self._fixed_inputs:
            self._fixed_inputs |= required_names
        elif self._has_dynamic_shapes and not self._fixes_shapes:
            self._fixes_shapes = True
        else:
            raise error


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Takes the `target`, `precision` and `threads` of `tensmith.compile`.

        Other keywords are ignored, since ONNX's test runner passes its tolerances here.
        """
        if not cls.supports_device(device):
            raise NotImplementedError(f"the device must be 'CPU', not {device!r}")
        options = {key: kwargs[key] for key in ("target", "precision", "threads") if key in kwargs}
        return BackendRep(model, **options)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node, at the newest opset unless `opset_version` is given."""
        names = [name for name in node.input if name]
        named = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        arrays: dict[str, NDArray[Any]] = {name: np.asarray(x) for name, x in named.items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opsets = {node.domain: 1, "": kwargs.get("opset_version", onnx.defs.onnx_opset_version())}
        model = helper.make_model(
            helper.make_graph([node], node.op_type, declared, outputs),
            opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()],
        )
        return cls.run_model(model, arrays, device, **kwargs)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
