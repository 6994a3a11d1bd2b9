"""The arrays that commands read, generate and write."""

import argparse
import io
import os
import tokenize
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tensmith._util.files import atomic_write
from tensmith._util.warnings import warn
from tensmith.runtime.typed_function import TensorSpec, is_builtin_dtype, to_builtin_dtype

NamedArrays = dict[str, NDArray[Any]]

# Relative: the unit roundoff of bfloat16, the coarsest type that inputs may be rounded to.
_MAX_ROUNDING_ERROR = 2**-8

# The exceptions that zipfile and NumPy raise for a corrupt or encrypted file.
_READ_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
    EOFError,
    OSError,
    RuntimeError,
    SyntaxError,
    ValueError,
)


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-i", "--inputs", help="an .npz file whose keys are the model's input names")
    help_text = "how to generate the inputs that --inputs omits"
    add("--fill-mode", choices=["zeros", "ones", "random"], help=help_text)


def get_input_path(path: str) -> str:
    """numpy.savez adds the suffix to a name that lacks it, as --outputs does."""
    return f"{path}.npz" if not os.path.isfile(path) and os.path.isfile(f"{path}.npz") else path


def get_output_path(path: str) -> str:
    return path if path.endswith(".npz") else f"{path}.npz"


def read_inputs(
    arguments: argparse.Namespace,
    specs: Sequence[TensorSpec],
    optional_specs: Sequence[TensorSpec] = (),
    *,
    allows_missing: bool = False,
) -> NamedArrays:
    """Reads --inputs: an .npz file, or an .npy file if the model has one input."""
    if arguments.inputs is None:
        return {}
    path = get_input_path(arguments.inputs)
    with open(path, "rb") as file:
        try:
            arrays = _read_arrays(file if file.seekable() else io.BytesIO(file.read()), specs)
        except _READ_ERRORS as error:
            raise ValueError(
                f"cannot read {path} ({error}); write it with numpy.savez and the keys "
                + ", ".join(repr(spec.name) for spec in specs)
            ) from None
    if allows_missing:
        specs, optional_specs = (), (*specs, *optional_specs)
    return convert_inputs(arrays, specs, path, arguments.fill_mode, optional_specs)


def _read_arrays(file: BinaryIO, specs: Sequence[TensorSpec]) -> NamedArrays:
    is_npy = file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX
    file.seek(0)
    if not is_npy:
        with np.lib.npyio.NpzFile(file) as archive:
            return {name: np.asarray(archive[name]) for name in archive}
    if len(specs) != 1:
        raise ValueError(
            f"an .npy file has one unnamed array, but the model has {len(specs)} inputs"
        )
    return {specs[0].name: np.load(file)}


def convert_inputs(
    arrays: Mapping[str, ArrayLike],
    specs: Sequence[TensorSpec],
    source: str,
    fill_mode: str | None,
    optional_specs: Sequence[TensorSpec] = (),
) -> NamedArrays:
    """Casts the inputs to the model's types. Some may be missing only if there is a `fill_mode`."""
    dtypes = {spec.name: spec.dtype for spec in (*specs, *optional_specs)}
    for name in arrays:
        if name not in dtypes:
            names = ", ".join(map(repr, dtypes))
            raise ValueError(f"{source} contains {name!r}, but the model's inputs are {names}")
    inputs = {
        name: _cast_input(np.asarray(arrays[name]), dtypes[name], name, source) for name in arrays
    }
    if missing_names := ", ".join(repr(spec.name) for spec in specs if spec.name not in arrays):
        if fill_mode is None:
            raise ValueError(
                f"{source} lacks the input(s) {missing_names}; add them, or pass --fill-mode "
                "to generate them"
            )
        warn(f"generating the input(s) {missing_names}, which {source} lacks")
    return inputs


def _cast_input(array: NDArray[Any], dtype: np.dtype[Any], name: str, source: str) -> NDArray[Any]:
    if array.dtype.name == dtype.name:
        return array.astype(dtype, copy=False)
    # NumPy saves the types of ml_dtypes, such as bfloat16, as bare bytes.
    if not is_builtin_dtype(dtype) and array.dtype == np.dtype(f"V{dtype.itemsize}"):
        return array.view(dtype)
    if is_builtin_dtype(array.dtype) and array.dtype.kind not in "biuf":
        raise TypeError(f"{name!r} in {source} has dtype {array.dtype}, not a real dtype")
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
        lost_indices = np.flatnonzero(_find_lost_values(array, cast))
    if lost_indices.size:
        first = lost_indices[0]
        raise ValueError(
            f"cannot cast input {name!r} in {source} from {array.dtype} to {dtype}: it would "
            f"change {lost_indices.size} value(s), such as {array.flat[first]} to "
            f"{cast.flat[first]}; save the input as {dtype}"
        )
    warn(f"casting input {name!r} from {array.dtype} to {dtype}")
    return cast


def _find_lost_values(array: NDArray[Any], cast: NDArray[Any]) -> NDArray[np.bool_]:
    """Floats may be rounded to a float type of 16 bits or more. Every other cast must be exact."""
    may_round = all("float" in x.dtype.name for x in (array, cast)) and cast.dtype.itemsize >= 2
    # A long double holds every 64-bit integer.
    wide_dtype: np.dtype[Any] = np.dtype(np.float64 if may_round else np.longdouble)
    before, after = array.astype(wide_dtype), cast.astype(wide_dtype)
    is_preserved = (before == after) | (np.isnan(before) & np.isnan(after))
    if may_round:
        # Underflow is harmless next to much larger values, as in the tail of a distribution.
        largest = np.max(np.abs(before), where=np.isfinite(before), initial=0)
        is_preserved |= np.abs(after - before) <= _MAX_ROUNDING_ERROR * largest
    return np.asarray(~is_preserved)


def fill_missing_inputs(
    arrays: NamedArrays, specs: Sequence[TensorSpec], mode: str, size: int = 1
) -> NamedArrays:
    """A dynamic dimension takes its size from `arrays`, and defaults to `size`."""
    sizes: dict[int | str, int] = {}
    for spec in specs:
        if spec.name in arrays:
            sizes.update(zip(spec.shape, arrays[spec.name].shape, strict=False))
    inputs = dict(arrays)
    for spec in specs:
        if spec.name in arrays:
            continue
        for dimension in spec.shape:
            if isinstance(dimension, str) and dimension not in sizes:
                warn(f"using {size} for the dynamic dimension {dimension}; --inputs can set it")
                sizes[dimension] = size
        shape = [sizes[extent] if isinstance(extent, str) else extent for extent in spec.shape]
        inputs[spec.name] = _generate_array(shape, spec.dtype, mode, seed=len(inputs))
    return inputs


def _generate_array(shape: list[int], dtype: np.dtype[Any], mode: str, seed: int) -> NDArray[Any]:
    if mode == "repeatable":
        # Zeros and ones are valid as masks and as indices.
        random = np.random.default_rng(seed)
        is_integer = dtype.kind in "biu"
        values = random.integers(2, size=shape) if is_integer else random.standard_normal(shape)
        return np.asarray(values).astype(dtype)
    if mode != "random":
        return np.full(shape, mode == "ones", dtype)
    random = np.random.default_rng()
    if dtype.kind in "iu" and dtype.itemsize == 1:
        return random.integers(128, size=shape).astype(dtype)
    return random.uniform(-1, 1, shape).astype(dtype)


def write_outputs(path: str, outputs: Sequence[NDArray[Any]]) -> None:
    named: dict[str, Any] = {f"output_{i}": to_builtin_dtype(y) for i, y in enumerate(outputs)}
    with atomic_write(get_output_path(path)) as file:
        np.savez(file, **named)
