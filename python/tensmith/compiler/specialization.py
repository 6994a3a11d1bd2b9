"""Compiles an ONNX model again for a call that ONNX Runtime accepts and its library does not.

A library has one rank for each input and output, and has folded its large initializers.
"""

import functools
import os
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tensmith.compiler.frontends.sources import Source
from tensmith.runtime.model import Model

_MAX_CACHED_MODELS = 32
_INDEPENDENT_SIZE = -2  # kIndependentSize in src/frontends/frontend.h
_MAX_AXIS_COUNT = 32

_Shapes = Mapping[str, tuple[int, ...]]
_DeclaredShapes = Mapping[str, Sequence[int | str]]
_FrozenShapes = tuple[tuple[str, tuple[int, ...]], ...]
_FrozenValues = tuple[tuple[str, tuple[int, ...], tuple[int, ...]], ...]
# Takes a source, and the `shapes` and `values` to compile it for.
CompileFunction = Callable[[Source, _Shapes, Mapping[str, Any]], Model]


class _SourceSnapshot:
    """Keeps a model available on disk for later compilations."""

    def __init__(self, source: Source) -> None:
        self._path = os.path.abspath(source.content) if source.format == "onnx_file" else None
        if self._path is not None:
            self._file_version = _get_file_version(self._path)
            return
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._file.write(source.content)
        self._file.flush()

    def get_source(self) -> Source:
        if self._path is None:
            with open(f"/proc/self/fd/{self._file.fileno()}", "rb") as file:
                return Source("onnx", file.read())
        if _get_file_version(self._path) != self._file_version:
            raise ValueError(
                f"these inputs need another compilation, but {os.fsdecode(self._path)} has changed"
            )
        return Source("onnx_file", self._path)


def _get_file_version(path: bytes) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return status.st_size, status.st_mtime_ns


def _accepts_shape(declared: Sequence[int | str], shape: tuple[int, ...]) -> bool:
    """ONNX Runtime's check, which an input without declared dimensions always passes."""
    return not declared or (
        len(shape) == len(declared)
        and all(isinstance(e, str) or e == size for e, size in zip(declared, shape, strict=True))
    )


def _freeze_axis_values(values: Mapping[str, Any]) -> _FrozenValues:
    """Those of `values` that may be axes, which the compiler has to know."""
    arrays = {name: np.asarray(value) for name, value in values.items()}
    return tuple(
        (name, array.shape, tuple(array.ravel().tolist()))
        for name, array in sorted(arrays.items())
        if array.dtype.kind in "bi" and array.size <= _MAX_AXIS_COUNT
    )


class _Specializer:
    """The `fallback` of a model: it receives each call that the model's library rejects."""

    def __init__(
        self,
        model: Model,
        report: Mapping[str, Any],
        source: Source,
        compile_specialized: CompileFunction,
    ) -> None:
        parameters = {spec.name: spec.shape for spec in model.inputs + model.optional_inputs}
        self._positional_names = list(parameters)
        self._required_names = {spec.name for spec in model.inputs}
        overridable = {name: shape for name, _, shape in report["overridable_inputs"]}
        self._declared_shapes: _DeclaredShapes = overridable | parameters
        self._has_case_splits: bool = report["has_case_splits"]
        self._has_library: bool = report.get("has_library", True)
        self._model = weakref.ref(model)
        snapshot = _SourceSnapshot(source)

        @functools.lru_cache(_MAX_CACHED_MODELS)
        def compile_cached(shapes: _FrozenShapes, values: _FrozenValues) -> Model | Exception:
            arrays = {name: np.reshape(elements, shape) for name, shape, elements in values}
            free_shapes = {name: shape for name, shape in shapes if name not in arrays}
            try:
                return compile_specialized(snapshot.get_source(), free_shapes, arrays)
            except (ValueError, NotImplementedError) as error:
                return type(error)(*error.args)

        self._compile_cached = compile_cached

    def __call__(
        self, error: Exception, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        feed = dict(zip(self._positional_names, arguments, strict=False)) | keywords
        has_each_once = len(feed) == len(arguments) + len(keywords)
        if not has_each_once or not feed.keys() <= self._declared_shapes.keys():
            raise error
        feed = {name: value for name, value in feed.items() if value is not None}
        folded = {name: value for name, value in feed.items() if name not in self._positional_names}
        if not self._required_names <= feed.keys() or (isinstance(error, TypeError) and not folded):
            raise error
        shapes = {name: tuple(np.shape(value)) for name, value in feed.items()}
        changes_signature = bool(folded) or not self._has_library
        for name, shape in shapes.items():
            declared = self._declared_shapes[name]
            if not _accepts_shape(declared, shape):
                mismatch = f"input {name!r} must have the shape {list(declared)}, not {list(shape)}"
                raise ValueError(mismatch) if changes_signature else error from None
        changes_signature |= any(s and not self._declared_shapes[n] for n, s in shapes.items())

        for candidate in self._list_candidates(shapes, changes_signature):
            values: _FrozenValues = ()
            model = self._compile_cached(candidate, values)
            if isinstance(model, NotImplementedError) and (values := _freeze_axis_values(folded)):
                model = self._compile_cached(candidate, values)
            try:
                return self._call_model(model, feed, {name for name, *_ in values})
            except (ValueError, NotImplementedError) as candidate_error:
                if changes_signature:
                    error = candidate_error
        raise error from None

    def _call_model(
        self, model: Model | Exception, feed: Mapping[str, Any], fixed_names: set[str]
    ) -> Any:
        if isinstance(model, Exception):
            raise type(model)(*model.args)
        if not self._has_library and (deferred_model := self._model()) is not None:
            deferred_model.outputs = model.outputs
        return model(**{name: value for name, value in feed.items() if name not in fixed_names})

    def _list_candidates(self, shapes: _Shapes, changes_signature: bool) -> Iterator[_FrozenShapes]:
        """The shapes to compile for, from the most general to the exact ones."""
        axes_by_input = {
            name: list(zip(self._declared_shapes[name] or [""] * len(shape), shape, strict=True))
            for name, shape in sorted(shapes.items())
        }
        sizes_by_name: dict[str, set[int]] = {}
        for axes in axes_by_input.values():
            for dimension, size in axes:
                if isinstance(dimension, str):
                    sizes_by_name.setdefault(dimension, set()).add(size)
        conflicts = [sizes for name, sizes in sizes_by_name.items() if name and len(sizes) > 1]

        def fix_sizes(is_fixed: Callable[[int], bool]) -> _FrozenShapes:
            return tuple(
                (name, tuple(n if n == e or is_fixed(n) else _INDEPENDENT_SIZE for e, n in axes))
                for name, axes in axes_by_input.items()
            )

        if changes_signature and not conflicts:
            yield fix_sizes(lambda _: False)
        # Sizes of 1 decide what Squeeze removes and what is broadcast.
        if any(1 in s for s in (sizes_by_name.values() if self._has_case_splits else conflicts)):
            yield fix_sizes(lambda size: size == 1)
        if changes_signature or conflicts or self._has_case_splits:
            yield fix_sizes(lambda _: True)


def attach_fallback(
    model: Model, report: Mapping[str, Any], source: Source, compile_specialized: CompileFunction
) -> None:
    """Does nothing if the model's library accepts every call that ONNX Runtime accepts."""
    specs = model.inputs + model.optional_inputs
    size_names = [extent for spec in specs for extent in spec.shape if isinstance(extent, str)]
    if (
        report["has_case_splits"]
        or len(report["overridable_inputs"]) > len(model.optional_inputs)
        or not all(spec.shape for spec in specs)
        or len(set(size_names)) < len(size_names)
    ):
        model.fallback = _Specializer(model, report, source, compile_specialized)
