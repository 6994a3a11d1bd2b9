"""Building, loading and describing libraries."""

import ast
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from tensmith import ffi
from tensmith.ffi import config, stubs

APPS = Path(__file__).parents[3] / "apps"


def make_constant_source(expression, name="get", signature='"() -> int"'):
    """Returns C source, which compiles 20 times faster than C++."""
    return f"""
        static int call_{name}(void* c, const TensmithValue* a, int32_t n, TensmithValue* result) {{
          (void)c, (void)a, (void)n;
          *result = (TensmithValue){{.type = kTensmithInt, .integer = {expression}}};
          return 0;
        }}
        TENSMITH_EXPORT_PACKED({name}, call_{name}, {signature}, 0)
    """


def list_exported_symbols(library):
    listing = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    return [line.split()[-1] for line in listing.splitlines()]


def test_cpp_example(compile_file, tmp_path):
    library = compile_file(APPS / "ffi_cpp/kernels.cpp", tmp_path / "kernels.so", "-shared")
    command = [sys.executable, APPS / "ffi_cpp/main.py", library.name]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).splitlines() == [
        "add: 3",
        "relu: [0. 2.]",
        "integrate: 2.0000",
        "mean: 3.0 of 3",
    ]
    assert all(
        s.startswith(("tensmith_export_v1_", "__tvm_ffi_")) for s in list_exported_symbols(library)
    )


def test_c_example(compile_file, tmp_path):
    strict = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    library = compile_file(APPS / "ffi_c/library.c", tmp_path / "library.so", "-shared", *strict)
    host = compile_file(APPS / "ffi_c/host.c", tmp_path / "host", *strict)
    assert subprocess.check_output([host, library, "12", "18"]) == b"6\n"
    rejected = subprocess.run([host, library, "-1", "2"], capture_output=True)
    assert (rejected.returncode, rejected.stderr[:11]) == (1, b"ValueError:")
    assert ffi.load_module(library).gcd(12, 18) == 6


def test_ffi_library_exports_only_c_symbols():
    symbols = list_exported_symbols(config.get_lib_dir() / "libtensmith_ffi.so")
    assert "tensmith_ffi_module_load" in symbols
    assert all(symbol.startswith("tensmith_ffi_") for symbol in symbols)


def test_load_rejects_invalid_files(values, tmp_path):
    original = Path(values.__file__).read_bytes()
    for name, content, message in [
        ("empty.so", b"", "not a shared library"),
        ("text.so", b"hello" * 50, "not a shared library"),
        ("header.so", original[:40], "truncated"),
        ("half.so", original[: len(original) // 2], "truncated"),
        (
            "future.so",
            original.replace(b"tensmith_export_v1_", b"tensmith_export_v9_"),
            "ABI version 9",
        ),
    ]:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(OSError, match=f"{name}: .*{message}"):
            ffi.load_module(tmp_path / name)
    with pytest.raises(OSError, match="exports no packed functions"):
        ffi.load_module(config.get_lib_dir() / "libtensmith_ffi.so")
    with pytest.raises(FileNotFoundError, match="absent"):
        ffi.load_module(tmp_path / "absent.so")
    with pytest.raises(IsADirectoryError):
        ffi.load_module(tmp_path)
    with pytest.raises(ValueError, match="NUL"):
        ffi.load_module(values.__file__ + "\0")
    with pytest.raises(TypeError):
        ffi.load_module(None)
    with pytest.raises(AttributeError, match="exports no 'ad'; it exports add,"):
        values.ad()


def test_undefined_symbol_fails_at_load(load_source):
    with pytest.raises(OSError, match="undefined symbol: nowhere"):
        load_source("int nowhere(void);" + make_constant_source("nowhere()"), "c")


def test_library_registers_functions_without_exports(load_source):
    source = 'TENSMITH_REGISTER("tests.triple", [](int x) { return 3 * x; }, {.brief = true});'
    assert vars(load_source(source)) == {}
    assert ffi.get_function("tests.triple")(2) == 6
    assert ffi.get_function("tests.triple").brief


def test_inline_rebuilds_only_on_header_change(load_source, tmp_path):
    directory = tmp_path / "odd $name, #1"
    directory.mkdir()
    modules = []
    for number in "1", "22", "333":
        (directory / "number.h").write_text(f"#define NUMBER {number}\n")
        source = '#include "number.h"\n' + make_constant_source("NUMBER")
        modules.append(load_source(source, "c", [f"-I{directory}"]))
        built = os.stat(modules[-1].__file__)
        assert load_source(source, "c", [f"-I{directory}"]).get() == int(number)
        assert os.stat(modules[-1].__file__).st_mtime_ns == built.st_mtime_ns
    assert [module.get() for module in modules] == [1, 22, 333]

    os.unlink(modules[-1].__file__)
    assert load_source(source, "c", [f"-I{directory}"]).get() == 333


def test_concurrent_inline_builds_compile_once(run_python, tmp_path, monkeypatch):
    compiler = tmp_path / "counting-cc"
    compiler.write_text('#!/bin/sh\necho >> "$0.log"\nsleep 0.3\nexec cc "$@"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CC", str(compiler))
    monkeypatch.setenv("TENSMITH_CACHE_DIR", str(tmp_path / "cache"))
    script = "import sys, tensmith.ffi as f; print(f.load_inline(sys.argv[1], language='c').get())"
    with ThreadPoolExecutor(3) as pool:
        assert (
            list(pool.map(run_python, [script] * 3, [make_constant_source(9)] * 3)) == ["9\n"] * 3
        )
    assert (tmp_path / "counting-cc.log").read_text() == "\n"


def test_inline_errors(load_source, monkeypatch):
    with pytest.raises(ValueError, match=r"source\.c:2:.*undeclared_name"):
        load_source("\nint x = undeclared_name;", "c")
    with pytest.raises(ValueError, match="language"):
        load_source("", "fortran")
    with pytest.raises(TypeError, match="lists of arguments"):
        ffi.load_inline("", cflags="-O3")
    with pytest.raises(TypeError, match="must be a str"):
        ffi.load_inline(b"")
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(FileNotFoundError, match=r"no-such-compiler.*\$CXX"):
        load_source("")


@pytest.mark.skipif(shutil.which("nvcc") is None, reason="needs the CUDA Toolkit")
def test_inline_cuda_builds_and_loads(inline_cache):
    source = """
        __global__ void clear(float* x) { x[threadIdx.x] = 0; }
        struct Grid { int blocks; };
        TENSMITH_EXPORT(Grid, tensmith::ffi::Class<Grid>().constructor<int>());
        TENSMITH_EXPORT(launch, [](DLTensor* x) {
          if (x->device.device_type != kDLCUDA) throw tensmith::ffi::Error("ValueError", "no GPU");
          auto stream = static_cast<cudaStream_t>(tensmith::ffi::current_stream(x->device));
          clear<<<1, 1, 0, stream>>>(static_cast<float*>(x->data));
        }, {.brief = true});
    """
    module = ffi.load_inline(source, language="cuda", cache_dir=inline_cache)
    with pytest.raises(ValueError, match="no GPU"):
        module.launch(np.ones(1))


def test_stubs_enable_mypy_checks(values, control, tmp_path):
    pytest.importorskip("mypy")
    stubs.write_stubs(values.__file__, tmp_path / "values.pyi")
    stubs.write_stubs(control.__file__, tmp_path / "control.pyi")
    lines = [
        "import control, numpy, values",
        "total: float = values.sum(numpy.ones(2)) + values.sum(values.iota(2))",
        "sums: dict[str, int] = values.sum_groups({'a': (1, 2)})",
        "count: int = control.Counter(1).copy().add(control.apply(abs, 1))",
        "values.add(1, 'two')  # wrong",
        "values.sum([1.0])  # wrong",
        "control.Counter(1).version = 2  # wrong",
        "text: str = control.Counter(1).count  # wrong",
    ]
    (tmp_path / "use.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent"]
    files = ["use.py", "values.pyi", "control.pyi"]
    environment = {**os.environ, "MYPYPATH": str(config.get_lib_dir().parents[1])}
    if "site-packages" in environment["MYPYPATH"] or "dist-packages" in environment["MYPYPATH"]:
        del environment["MYPYPATH"]
    report = subprocess.run(
        [*command, *files], cwd=tmp_path, env=environment, capture_output=True, text=True
    ).stdout
    actual = [line.split(": ")[0] for line in report.splitlines() if ": error:" in line]
    assert actual == [f"use.py:{n}" for n, line in enumerate(lines, 1) if "wrong" in line], report


def test_stubs_escape_library_strings(values, load_source):
    source = (
        make_constant_source(0, "injected", '"(print(1), list[exit()]) -> int\\nimport os"')
        + make_constant_source(0, "calls", '"(print(1), list[exit()]) -> int"')
        + make_constant_source(0, "list")
        + make_constant_source(0, "lambda")
    )
    text = stubs.generate_stubs(load_source(source, "c"))
    assert not any(isinstance(node, ast.Call | ast.Import) for node in ast.walk(ast.parse(text)))
    assert "def calls(arg1: Any, arg2: Sequence[Any], /) -> int: ..." in text
    assert "def injected(*args: Any) -> Any: ..." in text

    body = ast.parse(stubs.generate_stubs(values)).body
    described = next(node for node in body if getattr(node, "name", "") == "brief_add")
    assert ast.get_docstring(described) == values.brief_add.__doc__


def test_stubs_are_written_atomically_next_to_library(values, tmp_path):
    library = shutil.copy(values.__file__, tmp_path / "kernels.so")
    assert "def add(arg1: int, arg2: int, /) -> int" in stubs.write_stubs(library).read_text()
    with pytest.raises(FileNotFoundError, match=r"absent/k\.pyi"):
        stubs.write_stubs(library, tmp_path / "absent/k.pyi")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["kernels.pyi", "kernels.so"]
