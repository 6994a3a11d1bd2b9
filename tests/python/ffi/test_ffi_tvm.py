"""Calls in both directions between tensmith and apache-tvm-ffi."""

import ctypes
import os
import subprocess
import weakref
from pathlib import Path

import numpy as np
import pytest
from tensmith import ffi

tvm_ffi = pytest.importorskip("tvm_ffi")

SCALARS = [None, True, -(2**63), 1.5, "", "short", "a longer string é", b"a\0b", b"x" * 20]


@pytest.fixture(scope="module")
def tvm_library(tmp_path_factory):
    from tvm_ffi import libinfo

    library = tmp_path_factory.mktemp("tvm") / "kernels.so"
    source = Path(__file__).parent / "libraries/built_for_tvm.cpp"
    includes = [f"-I{path}" for path in libinfo.include_paths()]
    flags = ["-std=c++17", "-shared", "-fPIC", *includes, libinfo.find_libtvm_ffi()]
    subprocess.run(
        [*os.environ.get("CXX", "c++").split(), source, *flags, "-o", library], check=True
    )
    return library


@pytest.fixture(scope="module")
def kernels(tvm_library):
    return ffi.load_module(tvm_library)


@pytest.fixture(scope="module")
def tensmith_module(values):
    return tvm_ffi.load_module(values.__file__)


@pytest.mark.parametrize("value", SCALARS)
def test_scalars_round_trip(tensmith_module, kernels, value):
    assert repr(kernels.echo(value)) == repr(value)
    assert tensmith_module.echo(value) == value


def test_tvm_calls_tensmith_functions(tensmith_module):
    assert tensmith_module.add(1, 2) == 3
    assert dict(tensmith_module.sum_groups({"a": [1, 2], "a longer key": []})) == {
        "a": 3,
        "a longer key": 0,
    }
    assert list(tensmith_module.echo(tvm_ffi.List([1, "two"]))) == [1, "two"]
    assert dict(tensmith_module.echo(tvm_ffi.Dict({1: 2}))) == {1: 2}
    assert dict(tensmith_module.echo({})) == {}
    assert tensmith_module.echo(tvm_ffi.Shape([2, 3])) == (2, 3)
    assert tensmith_module.as_dtype("bfloat16") == tvm_ffi.dtype("bfloat16")
    assert tensmith_module.echo(tvm_ffi.device("cuda", 1)) == tvm_ffi.device("cuda", 1)


def test_tvm_calls_without_importing_tensmith(run_python, values):
    script = """
        import sys
        sys.modules["torch"] = None  # They would spend seconds importing it.
        import tvm_ffi
        ours = tvm_ffi.load_module(sys.argv[1])
        try:
            ours.echo_uint8(256)
        except Exception as error:
            print(ours.add(1, 2), "does not fit" in str(error), "tensmith" in sys.modules)
    """
    assert run_python(script, values.__file__) == "3 True False\n"


def test_tvm_shares_tensors_with_tensmith_functions(tensmith_module):
    array = np.zeros(4, np.float32)
    tensmith_module.fill(array, 2.0)
    assert tensmith_module.sum(array[::2]) == 4
    assert np.from_dlpack(tensmith_module.iota(3)).tolist() == [0, 1, 2]

    weak_reference = weakref.ref(array)
    tensmith_module.retain(array)
    del array
    assert np.from_dlpack(tensmith_module.get_retained()).tolist() == [2] * 4
    tensmith_module.retain(None)
    assert weak_reference() is None


def test_tvm_receives_errors_and_passes_callbacks(tensmith_module, control):
    control_module = tvm_ffi.load_module(control.__file__)
    with pytest.raises(TypeError, match=r"add\(int, int\) -> int: argument 2: expected int"):
        tensmith_module.add(1, "x")
    with pytest.raises(ValueError, match="on purpose"):
        control_module.fail("ValueError", "on purpose")
    with pytest.raises(TypeError, match="expected Function, got type"):
        control_module.Counter(1)
    assert control_module.apply(lambda x: x + 1, 1) == 2
    assert control_module.make_adder(2)(3) == 5
    assert list(control_module.run_in_threads(lambda i: i, 3)) == [0, 1, 2]
    assert control_module.catch_error(lambda: int("x"))[0] == "ValueError"
    # The same library still reports to tensmith when tensmith calls it.
    with pytest.raises(KeyError):
        control.fail("KeyError", "ours")


def test_tensmith_calls_tvm_kernels(kernels, control):
    x, y = np.arange(6, dtype=np.float32)[::2], np.zeros(3, np.float32)
    kernels.add_one(x, y)
    assert y.tolist() == [1, 3, 5]
    assert kernels.echo_tensor(x).data_ptr() == x.ctypes.data
    nested = {"a": [1, ffi.Shape([2]), {}], 2: ffi.DType("int8"), ffi.DType("bool"): None}
    assert kernels.echo(nested) == nested
    assert kernels.call(lambda text: text * 2, "abcde") == "abcdeabcde"

    with pytest.raises(ValueError, match="the sizes differ"):
        kernels.add_one(x, y[:1])
    with pytest.raises(TypeError, match="add_one"):
        kernels.add_one(1, 2)
    with pytest.raises(ZeroDivisionError):
        kernels.call(lambda x: 1 / x, 0)
    with pytest.raises(TypeError, match="Counter has no counterpart"):
        kernels.echo(control.Counter(1))


def test_streams_propagate_in_both_directions(kernels, tensmith_module, values):
    on_gpu = values.relabel_device(np.ones(1), "cuda:0")
    observed = values.call_on_stream(
        "cuda:0", ctypes.c_void_p(64), lambda: kernels.get_stream(on_gpu)
    )
    assert (observed.value, kernels.get_stream(on_gpu).value) == (64, None)
    with tvm_ffi.use_raw_stream(tvm_ffi.device("cuda", 0), 128):
        assert (
            tensmith_module.get_stream(tensmith_module.relabel_device(np.ones(1), "cuda:0")).value
            == 128
        )


def test_tvm_library_loads_without_importing_tvm_ffi(run_python, tvm_library):
    script = """
        import sys
        from tensmith import ffi
        print(ffi.load_module(sys.argv[1]).echo([1, "a"]), "tvm_ffi" in sys.modules)
    """
    assert run_python(script, tvm_library) == "[1, 'a'] False\n"


def test_missing_tvm_ffi_error_includes_install_command(run_python, tvm_library):
    script = """
        import sys
        from tensmith import ffi
        sys.modules["tvm_ffi"] = None
        try:
            ffi.load_module(sys.argv[1])
        except ImportError as error:
            print(error)
    """
    assert "pip install apache-tvm-ffi" in run_python(script, tvm_library)
