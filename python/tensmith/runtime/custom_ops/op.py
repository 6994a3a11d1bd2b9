"""The callable for one custom op."""

import sys
from typing import Any

import numpy as np

from tensmith.runtime.custom_ops import schema
from tensmith.runtime.custom_ops.schema import OpSchema


class Op(OpSchema):
    """Takes and returns NumPy arrays or PyTorch tensors. Several outputs are a tuple."""

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        inputs, attributes = self.bind_arguments(arguments, keywords)
        torch = sys.modules.get("torch")
        are_arrays = True
        for x in inputs:
            if x is None or type(x) is np.ndarray:
                continue
            if torch is not None and isinstance(x, torch.Tensor):
                # Dynamo must not guard on `call_on_torch`, which the import changes.
                if torch.compiler.is_compiling() or self.call_on_torch is None:
                    from tensmith.runtime.custom_ops import pytorch

                    return pytorch.call_op(self, inputs, attributes)
                return self.call_on_torch(self, inputs, attributes)
            are_arrays = False
        inputs = inputs if are_arrays else [_as_tensor(x) for x in inputs]
        outputs = self.run(attributes, schema.thread_count, None, *inputs)
        return outputs[0].numpy() if len(outputs) == 1 else tuple([y.numpy() for y in outputs])


def _as_tensor(value: Any) -> Any:
    is_tensor = hasattr(value, "__dlpack__") and not isinstance(value, np.generic)
    return value if value is None or is_tensor else np.asarray(value)
