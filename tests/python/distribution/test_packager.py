"""The packager on a small third-party project, and versions from git."""

import os
import subprocess
import sys
import tarfile
import zipfile

import pytest
from packaging.version import Version
from support.commands import run_command
from tensmith import version
from tensmith.distribution.revision import get_revision

FILES = {
    "pyproject.toml": """
[project]
name = "doubler"
dynamic = ["version"]
[tool.setuptools]
packages = ["doubler"]
""",
    "setup.py": """
from pathlib import Path
from tensmith.packager import Project, setup
root = Path(__file__).resolve().parent
sources = ["CMakeLists.txt", "twice.c", "3rdparty"]
setup(Project(root, "doubler", sources, licences={"dep": root / "3rdparty/dep/COPYING"}))
""",
    "CMakeLists.txt": """
cmake_minimum_required(VERSION 3.22)
project(doubler C)
add_library(twice SHARED twice.c)
target_link_libraries(twice zstd)
enable_testing()
add_test(NAME verdict COMMAND ${CMAKE_COMMAND} -E ${VERDICT})
if(NOT FORGETS_TO_INSTALL)
  install(TARGETS twice DESTINATION lib)
endif()
install(FILES 3rdparty/dep/dep.h DESTINATION share/dep)
install(FILES 3rdparty/dep/dep.h DESTINATION share/dep/docs)
""",
    "twice.c": """
#include <zstd.h>
int twice(int x) { return ZSTD_versionNumber() > 0 ? 2 * x : 0; }
""",
    "doubler/__init__.py": """
import ctypes, pathlib
twice = ctypes.CDLL(pathlib.Path(__file__).parent / "lib/libtwice.so").twice
""",
    "3rdparty/dep/dep.h": "",
    "3rdparty/dep/COPYING": "Do as you like.",
    "3rdparty/dep/logo.png": "",
    "3rdparty/dep/docs/manual.md": "",
    "3rdparty/dep/sub project/tests/test.c": "",
}


def run_git(directory, *args):
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    return run_command("git", *identity, *args, cwd=directory).strip()


def create_commit(directory):
    run_git(directory, "commit", "--allow-empty", "-m", "More")
    return run_git(directory, "rev-parse", "HEAD")


@pytest.fixture
def project(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    run_git(tmp_path, "init")
    run_git(tmp_path, "add", ".")
    create_commit(tmp_path)
    return tmp_path


def build_project(project, *options, **variables):
    command = [sys.executable, "-m", "build", "--no-isolation", *options]
    environment = {**os.environ, **variables}
    return subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True)


@pytest.mark.install
def test_project_builds_sdist_and_wheel(project):
    run_git(project, "tag", "v1.2.3")
    result = build_project(project, TENSMITH_CTEST="1", CMAKE_ARGS="-DVERDICT=true")
    assert result.returncode == 0, result.stdout + result.stderr
    with tarfile.open(project / "dist/doubler-1.2.3.tar.gz") as tar:
        vendored = [m.name.split("/dep/")[1] for m in tar if m.isfile() and "/dep/" in m.name]
    assert sorted(vendored) == ["COPYING", "dep.h"]
    assert run_git(project, "status", "--porcelain", "--untracked-files=no") == ""

    (wheel,) = project.glob("dist/doubler-1.2.3-py3-none-manylinux*.whl")
    zipfile.ZipFile(wheel).extractall(project / "site")
    package = project / "site/doubler"
    assert (package / "licenses/dep.txt").read_text() == "Do as you like."
    assert os.listdir(package / "share/dep") == ["dep.h"]
    assert "_doubler_ZSTD_versionNumber" in run_command("nm", "-D", package / "lib/libtwice.so")
    script = "import doubler; print(doubler.twice(21))"
    assert run_command(sys.executable, "-c", script, cwd=project / "site") == "42\n"


@pytest.mark.install
@pytest.mark.parametrize(
    "variables, cause",
    [
        ({"TENSMITH_CTEST": "1", "CMAKE_ARGS": "-DVERDICT=false"}, "ctest --test-dir"),
        ({"CMAKE_ARGS": "-DFORGETS_TO_INSTALL=ON"}, "installed no library"),
    ],
)
def test_failed_build_produces_no_wheel(project, variables, cause):
    result = build_project(project, "--wheel", **variables)
    assert result.returncode != 0
    assert cause in result.stdout + result.stderr
    assert list(project.glob("dist/*.whl")) == []


def test_versions_increase_with_git_history(project):
    observed = []

    def assert_version(text, is_tagged):
        head = run_git(project, "rev-parse", "HEAD")
        assert get_revision(project) == (text.replace("HASH", head[:7]), head, is_tagged)
        observed.append(Version(get_revision(project).version))

    run_git(project, "tag", "v9-not-a-release")
    assert_version("0.1.0.dev1+gHASH", False)
    run_git(project, "tag", "v1.9.0rc1")
    assert_version("1.9.0rc1", True)
    create_commit(project)
    assert_version("1.9.0rc2.dev1+gHASH", False)
    run_git(project, "tag", "-a", "-m", "Release", "v1.9.0")
    assert_version("1.9.0", True)
    (project / "twice.c").write_text("changed")
    assert_version("1.9.1.dev0+gHASH.dirty", False)
    run_git(project, "add", ".")
    create_commit(project)
    run_git(project, "tag", "v1.10.0")
    assert_version("1.10.0", True)
    assert observed == sorted(observed)


def test_source_tree_without_git_has_no_commit(project):
    assert get_revision(project / "3rdparty") == ("0.1.0.dev0", "", False)


def test_version_module(capsys):
    assert Version(version.full_version).release == (version.major, version.minor, version.patch)
    assert int(version.llvm_version.partition(".")[0]) >= 19
    assert {"native", "llvm"} <= set(version.backends)
    version.show()
    assert version.full_version in capsys.readouterr().out
