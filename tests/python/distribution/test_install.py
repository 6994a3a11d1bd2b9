"""Builds and installs the last commit, not the working tree, as users do."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import suite
from support.commands import build_cpp_deploy, run_command, run_in_cpp
from support.reference import assert_close

from support import ROOT

pytestmark = pytest.mark.install

BUILD = [sys.executable, "-m", "build"]
OUTSIDE = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}


class Environment:
    def __init__(self, directory, *requirements):
        self.directory = directory
        self.python, self.tvmc = directory / "bin/python", directory / "bin/tvmc"
        run_command(sys.executable, "-m", "venv", "--without-pip", directory)
        self.pip = [sys.executable, "-m", "pip", "--python", self.python]
        if requirements:
            run_command(*self.pip, "install", "--no-compile", *requirements, env=OUTSIDE)

    @property
    def package(self):
        return next(self.directory.glob("lib/*/site-packages/tensmith"))

    def run(self, *command, **variables):
        """Runs with an empty PATH, so no compiler or linker is available."""
        return run_command(*command, env={"PATH": "/nonexistent", **variables}, cwd=self.directory)


class MiniLM:
    def __init__(self, directory):
        from huggingface_hub import hf_hub_download

        self.path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        self.inputs, self.npz = suite.create_token_inputs(2, 37), directory / "in.npz"
        np.savez(self.npz, **self.inputs)
        (self.expected,) = onnxruntime.InferenceSession(self.path).run(None, self.inputs)

    def compile(self, environment, *tvmc, **variables):
        environment.run(*tvmc, "compile", self.path, "-o", "minilm.so", **variables)
        return environment.directory / "minilm.so"

    def check(self, environment, library, *tvmc, **variables):
        environment.run(*tvmc, "run", library, "-i", self.npz, "-o", "out.npz", **variables)
        assert_close(np.load(environment.directory / "out.npz")["output_0"], self.expected)


@pytest.fixture(scope="module")
def work_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("install")


@pytest.fixture(scope="module")
def minilm(work_directory):
    return MiniLM(work_directory)


@pytest.fixture(scope="module")
def checkout(work_directory):
    run_command("git", "clone", "--no-tags", ROOT, work_directory / "checkout")
    run_command("git", "tag", "v7.8.9", cwd=work_directory / "checkout")
    return work_directory / "checkout"


@pytest.fixture(scope="module")
def sdist(checkout, work_directory):
    run_command(
        *BUILD, "--sdist", "--no-isolation", checkout, "-o", work_directory / "sdist", env=OUTSIDE
    )
    return work_directory / "sdist/tensmith-7.8.9.tar.gz"


@pytest.fixture(scope="module")
def wheel(sdist, work_directory):
    """pip builds it from the sdist, exactly as it does to install that."""
    pip_wheel = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-cache-dir"]
    run_command(*pip_wheel, sdist, "-w", work_directory / "wheel", env=OUTSIDE)
    return next((work_directory / "wheel").glob("tensmith-7.8.9-*.whl"))


@pytest.fixture(scope="module")
def runtime_wheel(checkout, work_directory):
    variables = {**OUTSIDE, "TENSMITH_RUNTIME_ONLY": "1"}
    run_command(
        *BUILD,
        "--wheel",
        "--no-isolation",
        checkout,
        "-o",
        work_directory / "runtime",
        env=variables,
    )
    return next((work_directory / "runtime").glob("tensmith_runtime-7.8.9-*.whl"))


@pytest.fixture(scope="module")
def installed(wheel, work_directory):
    return Environment(work_directory / "from_wheel", wheel)


@pytest.fixture(scope="module")
def library(installed, minilm):
    return minilm.compile(installed, installed.tvmc)


def test_wheel_needs_no_toolchain(installed, minilm, library):
    minilm.check(installed, library, installed.tvmc)


def test_relocated_package_loads_only_bundled_and_system_libraries(
    installed, minilm, work_directory
):
    moved = work_directory / "somewhere else"
    moved.mkdir()
    home = installed.package
    shutil.move(home, moved)
    try:
        tvmc, path = [installed.python, "-m", "tensmith"], {"PYTHONPATH": str(moved)}
        minilm.check(installed, minilm.compile(installed, *tvmc, **path), *tvmc, **path)
        script = """if True:
            import numpy, pathlib
            maps = pathlib.Path("/proc/self/maps")
            before = maps.read_text()
            import tensmith
            tensmith.runtime.libraries.load_compiler()
            files = {line.split(None, 5)[-1] for line in maps.read_text().splitlines()}
            print(*(f for f in files if ".so" in f and f not in before), sep="\\n")
        """
        loaded = installed.run(installed.python, "-c", script, **path).splitlines()
    finally:
        shutil.move(moved / "tensmith", home)
    foreign = {Path(file).name for file in loaded if not file.startswith(str(moved))}
    assert f"{moved}/tensmith/lib/libtensmith.so" in loaded
    allowed = r"lib(stdc\+\+|gcc_s|m|z|crypto|ssl|bz2|lzma)\.so.*|.*\.cpython-.*"
    assert [name for name in foreign if not re.fullmatch(allowed, name)] == []


def test_libraries_are_stripped_and_hide_third_party_symbols(installed):
    libraries = list(installed.package.rglob("*.so*"))
    assert any("protobuf" in library.name for library in libraries)
    for library in libraries:
        assert ".symtab" not in run_command("readelf", "--sections", library)
        rows = run_command("nm", "--dynamic", "--portability", library).splitlines()
        # Type w is an undefined weak symbol.
        symbols = [name for name, kind, *_ in map(str.split, rows) if kind != "w"]
        assert [s for s in symbols if re.match(r"ZSTD_|LLVM|_ZNK?(6google|3fmt|4llvm)", s)] == []


@pytest.mark.parametrize("name, megabytes", [("wheel", 50), ("runtime_wheel", 2)])
def test_wheel_size_and_platform_tag(request, name, megabytes):
    wheel = request.getfixturevalue(name)
    assert wheel.stat().st_size < megabytes * 10**6
    verdict = " ".join(run_command(sys.executable, "-m", "auditwheel", "show", wheel).split())
    tag = re.search(r'consistent with the following platform tag: "(manylinux\w+)"', verdict)[1]
    assert tag in wheel.name


def test_wheel_contents(wheel, installed):
    names = set(zipfile.ZipFile(wheel).namelist())
    expected_names = [
        "lib/c_symbols_only.map",
        "lib/cmake/tensmith/tensmithConfig.cmake",
        "py.typed",
    ]
    expected_names += [
        "include/tensmith/runtime.h",
        "include/dlpack/dlpack.h",
        "configs/default.json",
    ]
    expected_names += ["licenses/libprotobuf.txt", "licenses/llvm-19.txt"]
    assert {f"tensmith/{name}" for name in expected_names} <= names
    assert (installed.package / "lib/libtensmith_runtime.so").stat().st_size < 500_000


def test_sdist_contains_only_sources(sdist):
    with tarfile.open(sdist) as tar:
        names = tar.getnames()
    assert "tensmith-7.8.9/src/driver/compile.cpp" in names
    assert [name for name in names if re.search(r"\.(so|onnx|npz|pyc)$|/build/", name)] == []


def test_version_comes_from_git_tag(installed, checkout):
    assert installed.run(installed.tvmc, "--version") == "7.8.9\n"
    displayed = installed.run(installed.python, "-c", "import tensmith; tensmith.version.show()")
    properties = dict(re.findall(r"(.+): +(.+)", displayed))
    assert properties["commit"] == run_command("git", "rev-parse", "HEAD", cwd=checkout).strip()
    assert (properties["version"], properties["tagged"]) == ("7.8.9", "yes")
    assert re.fullmatch(r"\d+\.\d+\.\d+", properties["LLVM"])
    assert "llvm" in properties["back ends"]


def test_build_does_not_modify_checkout(checkout, sdist, runtime_wheel):
    assert run_command("git", "status", "--porcelain", cwd=checkout) == ""


def test_cpp_builds_against_wheel(installed, minilm, library, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    program = build_cpp_deploy(tmp_path / "deploy", [installed.tvmc])
    (output,) = run_in_cpp(program, library, list(minilm.inputs.values()), tmp_path / "run")
    assert_close(output, minilm.expected)


def test_wheel_bundles_onednn(installed, minilm):
    assert list(installed.package.glob("bundled/libdnnl*"))
    command = [installed.tvmc, "compile", minilm.path, "--target=dnnl, native", "-o", "dnnl.so"]
    assert "\ndnnl " in installed.run(*command, "--dump-offloads=-")
    minilm.check(installed, "dnnl.so", installed.tvmc)


def test_device_plugins_build_against_wheel(installed, work_directory):
    installed.run(installed.tvmc, "new", "device", work_directory / "my_device")
    example = shutil.copytree(ROOT / "apps/custom_cpu", work_directory / "custom_cpu")
    run_command(
        *installed.pip, "install", work_directory / "my_device", example, "pytest", env=OUTSIDE
    )
    installed.run(installed.python, "-m", "pytest", work_directory / "my_device")
    assert "custom_cpu:1" in installed.run(installed.tvmc, "devices")
    installed.run(installed.tvmc, "devices", "--check", "custom_cpu")


def test_op_packages_build_against_wheel(installed, work_directory):
    installed.run(installed.tvmc, "new", "op", work_directory / "my_ops")
    ignored = shutil.ignore_patterns("build")
    example = shutil.copytree(ROOT / "apps/mamba_ops", work_directory / "mamba_ops", ignore=ignored)
    run_command(
        *installed.pip, "install", work_directory / "my_ops", example, "pytest", env=OUTSIDE
    )
    for project in (work_directory / "my_ops", example):
        installed.run(installed.python, "-m", "pytest", project)
    assert "mamba_ops::selective_scan" in installed.run(installed.tvmc, "ops")


def test_runtime_wheel_runs_models_and_rejects_compile(
    runtime_wheel, minilm, library, work_directory
):
    small = Environment(work_directory / "from_runtime_wheel", runtime_wheel)
    minilm.check(small, library, small.tvmc)
    command = [small.tvmc, "compile", minilm.path]
    result = subprocess.run(
        command, capture_output=True, text=True, env=OUTSIDE, cwd=work_directory
    )
    assert result.returncode == 4
    assert "install tensmith" in result.stderr


def test_pip_installs_from_git_url(checkout, minilm, work_directory):
    from_git = Environment(work_directory / "from_git", f"git+{checkout.as_uri()}")
    assert from_git.run(from_git.tvmc, "--version") == "7.8.9\n"
    minilm.check(from_git, minilm.compile(from_git, from_git.tvmc), from_git.tvmc)


def test_missing_system_package_error_includes_install_command(checkout, tmp_path):
    result = subprocess.run(
        [*BUILD, "--wheel", "--no-isolation", checkout, "-o", tmp_path],
        env={**OUTSIDE, "CMAKE_ARGS": "-DCMAKE_DISABLE_FIND_PACKAGE_fmt=ON"},
        capture_output=True,
        text=True,
    )
    assert result.returncode != 0
    assert "sudo apt-get install libfmt-dev" in result.stdout + result.stderr
