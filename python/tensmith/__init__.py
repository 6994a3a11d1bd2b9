"""Compiles ONNX models into one fast native library, and runs them.

>>> model = tensmith.compile("model.onnx")
>>> model.save("model.so")
>>> tensmith.load("model.so")(x)
"""

import importlib
from types import ModuleType

from tensmith import ffi
from tensmith._util.warnings import TensmithWarning
from tensmith.compiler import compile
from tensmith.runtime.model import KernelTime, Model, load
from tensmith.runtime.typed_function import TensorSpec

__all__ = ["KernelTime", "Model", "TensmithWarning", "TensorSpec", "compile", "ffi", "load"]


def __getattr__(name: str) -> ModuleType:
    """Imports the subpackages lazily, which keeps `import tensmith` fast."""
    if name in ("devices", "kernel", "onnx_backend", "ops", "records", "tvmc", "version"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
