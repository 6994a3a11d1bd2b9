"""Custom ops called directly, their loading, and their generated Python functions."""

import importlib.util
import inspect
import json
import os
import typing
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal
from support.op_libraries import build_c_library
from tensmith import ops
from tensmith.ffi.config import get_lib_dir
from tensmith.ops.stubs import write_module

X = np.arange(10, dtype=np.float32)
DEFAULTS = '1|-3|1.0000000000000001e-05|it\'s "a"|7|0.5|inf|a b||'


def test_attributes_use_defaults(samples):
    assert samples.echo(X, lambda_=4).tobytes().decode() == DEFAULTS + "4"


def test_all_attribute_types_are_passed_and_promoted(samples):
    text = samples.echo(X, False, np.int64(2), 3, "é", (), [1, 2.5], ["x"], lambda_=-1)
    assert text.tobytes().decode() == "0|2|3|é|1|2.5|x|-1"


@pytest.mark.parametrize("dtype", [np.float64, np.int8, np.bool_, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("has_head", [False, True])
def test_optional_and_list_inputs_with_multiple_outputs(samples, dtype, has_head):
    matrix = np.arange(24).reshape(6, 4).astype(dtype)
    parts = [matrix[:, ::2], matrix[:0, :2], matrix.T[::-1, 1:3]]
    joined, heights = samples.join(*((parts[0], parts[1:]) if has_head else (None, parts)))
    assert_array_equal(joined, np.concatenate(parts), strict=True)
    assert heights.tolist() == [6, 0, 4]


def test_output_sizes_are_inferred(samples):
    assert_array_equal(samples.windows(X, 4, stride=3), sliding_window_view(X, 4)[::3])
    front, round_trip, total = samples.cut(X, at=20)
    assert (front.tolist(), round_trip.shape, total.shape, total) == (X.tolist(), (0,), (), 45)


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda s: s.windows(X), TypeError, "samples::windows: the attribute size is missing"),
        (lambda s: s.windows(size=2), TypeError, "the input x is missing"),
        (lambda s: s.windows(X, 2.5), TypeError, "size must be int, got float"),
        (lambda s: s.windows(X, {}), TypeError, "size must be a number"),
        (lambda s: s.windows(X, 2, step=1), TypeError, "unknown argument 'step'"),
        (lambda s: s.windows(X, 2, size=1), TypeError, "more than one value for 'size'"),
        (lambda s: s.windows(X, 2, 1, 1), TypeError, "takes 3 argument"),
        (lambda s: s.windows(X, 11), ValueError, r"window is too long \(11 > 10\)"),
        (lambda s: s.windows(X, 2, 0), ValueError, "divisor must be positive"),
        (lambda s: s.windows(X, -(2**62) + 1), ValueError, "cannot be negative"),
        (lambda s: s.windows(X, -(2**63)), (ValueError, RuntimeError), "size"),
        (lambda s: s.windows(X[0], 1), ValueError, "rank 0 has no axis 0"),
        (lambda s: s.windows(X.astype(complex), 1), TypeError, "complex128 are not supported"),
        (lambda s: s.echo(X, 2, lambda_=0), TypeError, "flag must be bool"),
        (lambda s: s.echo(X, mode="a\0", lambda_=0), ValueError, "NUL byte"),
        (lambda s: s.join(None, X), TypeError, "parts must be a list"),
        (lambda s: s.join(None, [None]), TypeError, "an item of the input parts is missing"),
        (lambda s: s.join(X[None], [[[1.0]]]), TypeError, "one type and width"),
        (lambda s: s.Take(X, [1] * 99 + [10]), IndexError, "com.example::Take: an index is out"),
        (lambda s: s.faulty(X, "shrinks"), ValueError, "extent cannot be negative"),
        (lambda s: s.faulty(X, "misreads"), TypeError, "does not match the tensor's element type"),
        (lambda s: s.faulty(X, "throws"), RuntimeError, "not derived from std::exception"),
        (lambda s: s.faulty(X, "allocates"), RuntimeError, "calls allocate inside parallel_for"),
        (lambda s: s.absent, AttributeError, "no op 'absent'"),
        (
            lambda s: ops.get("samples::absent"),
            FileNotFoundError,
            "samples::absent was not found in any",
        ),
    ],
)
def test_invalid_call_is_rejected(samples, call, error, message):
    with pytest.raises(error, match=message):
        call(samples)


def test_op_uses_runtime_thread_pool(samples):
    try:
        for threads in (3, 1):
            ops.set_threads(threads)
            assert samples.count_threads(X) == threads
    finally:
        ops.set_threads(None)


def test_concurrent_calls(samples):
    orders = [np.random.default_rng(seed).integers(0, 10, 50) for seed in range(200)]
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(lambda order: samples.Take(X, order), orders)), orders)


def test_load_is_idempotent_through_symlinks(samples, samples_path, tmp_path):
    (tmp_path / "link.so").symlink_to(samples_path)
    assert ops.load(tmp_path / "link.so").cut is samples.cut is ops.get("samples::cut")


def test_duplicate_name_error_lists_both_libraries(samples, samples_path, tmp_path):
    second = build_c_library(tmp_path / "libsecond.so", name="samples::cut")
    with pytest.raises(ValueError) as raised:
        ops.load(second)
    assert f"samples::cut is defined twice: by {samples_path} and by {second}" in str(raised.value)
    assert samples.cut(X, 1)[2] == 45


def test_c_library_with_extended_table_loads(tmp_path):
    library = ops.load(build_c_library(tmp_path / "lib.so", name="longer::twice", more_op_bytes=8))
    assert_array_equal(library.twice(X), 2 * X)


@pytest.mark.parametrize(
    "macros, reason",
    [
        ({"more_op_bytes": -8}, "struct_bytes below sizeof"),
        ({"more_host_bytes": 8}, "needs a newer tensmith"),
        ({"entry": "tensmith_ops_v2"}, "built for version 2 .* has version 1"),
        ({"name": "twice"}, "namespace::name"),
        ({"input": "x); import os; ("}, "not an identifier"),
    ],
)
def test_incompatible_library_is_rejected(tmp_path, macros, reason):
    with pytest.raises(OSError, match=f"cannot load {tmp_path}/lib.so: .*{reason}"):
        ops.load(build_c_library(tmp_path / "lib.so", **macros))


def test_non_op_library_is_rejected(samples_path, tmp_path):
    (tmp_path / "cut.so").write_bytes(samples_path.read_bytes()[:5000])
    for path, reason in [
        (tmp_path / "cut.so", "truncated"),
        (tmp_path / "absent.so", "No such file"),
        (get_lib_dir() / "libtensmith_ffi.so", "not a library of ops"),
    ]:
        with pytest.raises(OSError, match=reason):
            ops.load(path)


def test_generated_functions_are_typed_and_documented(samples, samples_path):
    path = samples_path.with_name("generated.py")
    write_module([samples_path], path)
    spec = importlib.util.spec_from_file_location("generated", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)

    assert module.echo(X, lambda_=4).tobytes().decode() == DEFAULTS + "4"
    assert module.join(None, [X[None], X[None]])[1].tolist() == [1, 1]
    assert inspect.getdoc(module.echo).startswith(samples.echo.__doc__)
    assert samples.echo.__doc__ == 'Spells its "attributes".\n\nEven \\ and """ stay text."'
    hints, tensor = typing.get_type_hints(module.cut), module._Tensor
    assert hints == {"x": tensor, "at": int, "return": tuple[tensor, tensor, tensor]}
    assert inspect.signature(module.windows).parameters["stride"].default == 1


def test_ops_command_lists_library_ops(samples_path, tvmc, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    assert "samples::windows(x, size, stride=1) -> y\n" in tvmc("ops", samples_path).stdout
    listed = json.loads(tvmc("ops", "--json", samples_path).stdout)["ops"]
    assert listed[1]["parameters"][1] == {"name": "parts", "kind": "Tensor[]", "default": None}
