"""A compiled model without the tensmith package: from C, and under apache-tvm-ffi."""

import ctypes
import gc
import json
import multiprocessing
import platform
import re
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensmith
import tvm_ffi
from support.commands import run_command
from support.models import Graph, build_small_cnn, build_small_transformer, make_random_inputs
from support.reference import assert_close, create_float64_reference
from tensmith.compiler import compile_with_report

from support import ROOT, emulation

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
LINK = ["-L.", "-Wl,-rpath,$ORIGIN"]
requires_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 CPU")


def build_c_deploy(source, target, c_compiler):
    tensmith.compile(source, target).save("model.tar")
    with tarfile.open("model.tar") as tar:
        for name in ("mod.so", "mod.h"):
            tar.makefile(tar.getmember(name), name)
    main = ROOT / "apps/c_deploy/main.c"
    run_command(c_compiler, "-std=c99", *STRICT, "-I.", main, *LINK, "-l:mod.so", "-o", "run_model")


def check_c_deploy(source, launcher):
    inputs = make_random_inputs(source, n=5)
    inputs["x0"].tofile("x.bin")
    printed = run_command(*launcher, "./run_model", "x.bin", ",".join(map(str, inputs["x0"].shape)))
    for line, expected in zip(
        printed.splitlines(), create_float64_reference(source)(inputs), strict=True
    ):
        path, shape = line.split(": float32")
        assert_close(np.fromfile(path, np.float32).reshape(json.loads(shape)), expected)


@pytest.mark.parametrize("make", [build_small_cnn, build_small_transformer])
def test_cross_compiled_model_runs_from_c_on_aarch64(directory, make):
    emulation.require_emulator()
    build_c_deploy(make(), emulation.TARGET, emulation.CROSS_COMPILER)
    check_c_deploy(make(), [*emulation.EMULATOR, "-cpu", "cortex-a53"])


@requires_x86
@pytest.mark.parametrize("make", [build_small_cnn, build_small_transformer])
def test_portable_library_runs_from_c_on_each_cpu(directory, make):
    emulation.require_emulator()
    build_c_deploy(make(), "llvm", "cc")
    check_c_deploy(make(), [])
    for cpu in ("Haswell", "SandyBridge", "qemu64"):
        check_c_deploy(make(), ["qemu-x86_64", "-cpu", cpu])


@requires_x86
def test_open_fails_on_missing_cpu_feature(directory):
    emulation.require_emulator()
    g = Graph()
    build_c_deploy(g.model(g.Relu(g.input([4]))), "llvm -mcpu=haswell", "cc")
    np.ones(4, np.float32).tofile("x.bin")
    command = ["qemu-x86_64", "-cpu", "SandyBridge", "./run_model", "x.bin"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert re.search(r'cannot run the model "default".*another CPU.*lacks avx2', result.stderr)


@pytest.mark.parametrize("target", ["native", emulation.TARGET])
def test_library_needs_only_libc_and_exports_only_its_api(tmp_path, classifier, target):
    compile_with_report(classifier, target, name="my net").model.save(tmp_path / "model.so")
    listing = run_command("readelf", "--wide", "--dynamic", "--dyn-syms", tmp_path / "model.so")
    assert re.findall(r"NEEDED.*\[(.*)\]", listing) == ["libm.so.6", "libpthread.so.0", "libc.so.6"]
    assert set(re.findall(r"DEFAULT +\d+ (\S+)", listing)) == {
        *(f"my_net_model_{name}" for name in ("open", "run", "close")),
        "tensmith_model",
        "__tvm_ffi_main",
    }


TWO_MODELS = r"""
#include <stdio.h>
#include "a.h"
#include "b.h"

int main(void) {
  float x[3] = {-1, 2, -3}, y[3], z[3];
  TensmithInput input = {x, sizeof x, NULL};
  TensmithOutput first = {y, sizeof y, NULL, 0}, second = {z, sizeof z, NULL, 0};
  TensmithSession *a = default_model_open(1, NULL), *b = _2______x___model_open(1, NULL);
  if (default_model_run(a, &input, &first, NULL)) return 1;
  if (_2______x___model_run(b, &input, &second, NULL)) return 2;
  if (default_model_run(b, &input, &first, NULL) == 0) return 3;
  printf("%g %g %s", y[2], z[2], _2______x___model_inputs[0].name);
  default_model_close(a);
  _2______x___model_close(b);
  return 0;
}
"""


@pytest.mark.parametrize("language", [["cc", "-std=c99"], ["c++", "-xc++", "-std=c++11"]])
def test_two_models_link_into_one_program_with_escaped_names(directory, language):
    adversarial = '*/ "; exit(7); \\\n??/ %s {0} é\x019'
    for stem, operator, name in (("a", "Abs", "default"), ("b", "Relu", '2 */ "(x);')):
        g = Graph()
        source = g.model(g.node(operator, g.input([3], name=adversarial)))
        model = compile_with_report(source, name=name).model
        model.save(f"{stem}.so")
        Path(f"{stem}.h").write_text(model.c_header)
    Path("main.c").write_text(TWO_MODELS)
    run_command(*language, *STRICT, "main.c", *LINK, "-l:a.so", "-l:b.so")
    assert run_command("./a.out") == f"3 0 {adversarial}"


class Input(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("bytes", ctypes.c_size_t), ("shape", ctypes.c_void_p))


class Output(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("capacity", ctypes.c_size_t),
        ("shape", ctypes.c_void_p),
        ("bytes", ctypes.c_size_t),
    )


def wrap_input(array):
    return Input(array.ctypes.data, array.nbytes, ctypes.cast(array.ctypes.shape, ctypes.c_void_p))


def wrap_output(array):
    return Output(array.ctypes.data, array.nbytes)


class Session:
    """The C functions, through ctypes."""

    def __init__(self, path, threads):
        self.library = ctypes.CDLL(path)
        self.library.default_model_open.restype = ctypes.c_void_p
        error = ctypes.create_string_buffer(1024)
        self.handle = ctypes.c_void_p(self.library.default_model_open(threads, error))
        if not self.handle:
            raise ValueError(error.value.decode())

    def run(self, inputs, outputs):
        error = ctypes.create_string_buffer(1024)
        inputs, self.outputs = (Input * 2)(*inputs), (Output * 2)(*outputs)
        if self.library.default_model_run(self.handle, inputs, self.outputs, error) != 0:
            raise ValueError(error.value.decode())


@pytest.fixture(scope="module")
def lookup():
    """(x0: int64[n], x1: float32[200]) -> ([n, 300], [n, 1]), large enough to run in parallel."""
    g = Graph()
    rows = g.Add(g.Gather(g.random([20, 200]), g.input(["n"], np.int64)), g.input([200]))
    matmul = g.MatMul(rows, g.random([200, 300]))
    return g.model(matmul, g.ReduceMax(matmul, [1]))


@pytest.fixture(scope="module")
def library(tmp_path_factory, lookup):
    path = tmp_path_factory.mktemp("standalone") / "lookup.so"
    tensmith.compile(lookup).save(path)
    return path


@pytest.fixture
def session(library):
    opened = Session(library, 3)
    yield opened
    opened.library.default_model_close(opened.handle)


def allocate_outputs(n):
    return [np.full((n, 300), np.nan, np.float32), np.full((n, 1), np.nan, np.float32)]


def check_session(session, lookup, n):
    inputs, outputs = make_random_inputs(lookup, n=n), allocate_outputs(n)
    session.run(map(wrap_input, inputs.values()), map(wrap_output, outputs))
    for output, expected in zip(outputs, create_float64_reference(lookup)(inputs), strict=True):
        assert_close(output, expected)


def count_pool_threads():
    return [path.read_text() for path in Path("/proc/self/task").glob("*/comm")].count("tensmith\n")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_session_supports_threads_and_fork(session, lookup):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: check_session(session, lookup, n), [0, 1, 17, 150] * 8))

    def run_in_child():
        check_session(session, lookup, 150)
        assert count_pool_threads() == 2

    child = multiprocessing.get_context("fork").Process(target=run_in_child, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_undersized_output_buffer_reports_required_size(session, lookup):
    inputs, outputs = make_random_inputs(lookup, n=4), allocate_outputs(3)
    with pytest.raises(ValueError, match=r"float32\[4, 300\] and requires 4800 bytes.* has 3600"):
        session.run(map(wrap_input, inputs.values()), map(wrap_output, outputs))
    assert session.outputs[0].bytes == 4800
    assert np.isnan(outputs[0]).all()


def test_failed_call_frees_allocated_outputs(session):
    inputs = np.array([1, 77]), np.ones(200, np.float32)
    with pytest.raises(ValueError, match=r"out of range.*: 77 \(with n = 2\)"):
        session.run(map(wrap_input, inputs), [Output(), Output()])
    assert [(output.data, output.capacity) for output in session.outputs] == [(None, 0)] * 2


def test_c_api_reports_invalid_arguments(session, library):
    ids, x, (y, z) = np.array([1, 2]), np.ones(200, np.float32), allocate_outputs(2)
    low_precision, shared = ids.astype(np.int32), y.reshape(-1)
    good_ids, good_x, outputs = wrap_input(ids), wrap_input(x), [wrap_output(y), wrap_output(z)]
    for inputs, results, message in [
        ([Input(ids.ctypes.data, 16), good_x], outputs, r'"x0" needs a shape.*int64\[n\]'),
        ([wrap_input(low_precision), good_x], outputs, r'"x0" has 8 bytes.*int64\[2\]'),
        ([good_ids, wrap_input(x[:7])], outputs, r"must be float32\[200\], but is float32\[7\]"),
        ([good_ids, Input(None, 800)], outputs, '"x1" has no data'),
        ([good_ids, wrap_input(shared[400:])], outputs, 'shares memory with input "x1"'),
        ([good_ids, good_x], [outputs[0], wrap_output(shared[-2:])], "shares memory with output"),
    ]:
        with pytest.raises(ValueError, match=message):
            session.run(inputs, results)
    with pytest.raises(ValueError, match="threads must be from 1 to 1024, got -1"):
        Session(library, -1)


def test_tvm_ffi_returns_or_fills_outputs(library, lookup):
    module = tvm_ffi.load_module(str(library))
    inputs = make_random_inputs(lookup, n=150)
    inputs["x1"] = np.repeat(inputs["x1"], 2)[::2]
    filled = allocate_outputs(150)
    assert module.main(*inputs.values(), *filled) is None
    created = [np.from_dlpack(tensor) for tensor in module(*inputs.values())]
    for output, expected in zip(
        created + filled, create_float64_reference(lookup)(inputs) * 2, strict=True
    ):
        assert_close(output, expected)


def test_tvm_ffi_maps_errors_to_exceptions(library):
    main = tvm_ffi.load_module(str(library)).main
    ids, x, (y, z) = np.array([1, 2]), np.ones(200, np.float32), allocate_outputs(2)
    for arguments, error, message in [
        ([ids], TypeError, r'takes 2 input\(s\) \("x0", "x1"\), but got 1'),
        ([ids, "text"], TypeError, "argument 1 is not a tensor"),
        ([x, x], TypeError, r"must be int64\[n\], but is float32\[200\]"),
        ([ids + 50, x], ValueError, "out of range"),
        ([ids, x, z, y], ValueError, r"output .* must be float32\[2, 300\], but is .*\[2, 1\]"),
        ([ids, x, np.asfortranarray(y), z], ValueError, "must be contiguous"),
    ]:
        with pytest.raises(error, match=message):
            main(*arguments)


def test_tvm_ffi_output_outlives_library(tmp_path):
    g = Graph()
    tensmith.compile(g.model(g.Neg(g.input([400, 400])))).save(tmp_path / "neg.so")
    gc.collect()
    threads = count_pool_threads()
    module = tvm_ffi.load_module(str(tmp_path / "neg.so"), keep_module_alive=False)
    output = np.from_dlpack(module(np.ones((400, 400), np.float32)))
    del module
    assert "neg.so" not in Path("/proc/self/maps").read_text()
    assert count_pool_threads() <= threads
    assert np.all(output == -1)
