"""Loads libraries of custom ops, and looks up ops by name."""

import os
import sys
from collections.abc import Iterator

from tensmith.runtime import libraries
from tensmith.runtime.custom_ops.op import Op
from tensmith.runtime.custom_ops.schema import get_python_name, op_cache


class Library:
    """Each of its ops is an attribute, named without the namespace."""

    def __init__(self, ops: list[Op]) -> None:
        self._ops = ops

    def __getattr__(self, name: str) -> Op:
        matches = [op for op in vars(self).get("_ops", ()) if get_python_name(op.__name__) == name]
        if len(matches) != 1:
            problem = "several ops named" if matches else "no op"
            raise AttributeError(f"the library has {problem} {name!r}; see tensmith.ops.get")
        op: Op = matches[0]
        return op

    def __dir__(self) -> list[str]:
        return [get_python_name(op.__name__) for op in self._ops]

    def __iter__(self) -> Iterator[Op]:
        return iter(self._ops)

    def __repr__(self) -> str:
        return f"<tensmith.ops.Library {self._ops[0].library}: {', '.join(dir(self))}>"


def load(path: str | os.PathLike[str]) -> Library:
    """Loads a library of ops. It is native code: load only libraries that you trust.

    Raises OSError if `path` is not such a library, and ValueError if an op is already defined.
    """
    return Library([get(name) for name in libraries.load_runtime().load_ops(os.fsencode(path))])


def get(name: str) -> Op:
    """The op "namespace::name", from a loaded library, TENSMITH_OP_PATH or an installed package."""
    op = _get_cached_op(name)
    if sys.modules.get("torch") is not None:
        from tensmith.runtime.custom_ops import pytorch

        pytorch.register_op(op)
    return op


def loaded() -> list[Op]:
    return [_get_cached_op(name) for name in libraries.load_runtime().loaded_ops()]


def register_with_torch() -> None:
    """Puts the loaded ops in `torch.ops`, for a program that loaded them before importing torch."""
    from tensmith.runtime.custom_ops import pytorch

    for op in loaded():
        pytorch.register_op(op)


def _get_cached_op(name: str) -> Op:
    op: Op = op_cache.get(name) or Op(libraries.load_runtime().describe_op(name))
    op_cache[name] = op
    return op
