"""Builds wheels and sdists of a Python package whose libraries CMake builds.

A project's setup.py is one call: `packager.setup(Project(root, "name", sources=[...]))`. CMake's
install prefix is the package directory. The build needs setuptools, setuptools-scm, wheel,
auditwheel and patchelf, and reads these environment variables (a switch set to 0 is off):

  CMAKE_ARGS               extra options for CMake
  TENSMITH_CTEST           run ctest, and build no wheel unless it passes
  TENSMITH_SKIP_BUNDLING   link to this system's libraries instead of bundling them
  TENSMITH_SKIP_CMAKE      skip CMake, for an editable install whose libraries are built separately
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import setuptools
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build import build
from setuptools.command.build_ext import build_ext
from setuptools.command.sdist import sdist

from tensmith._util.environment import is_switch_on
from tensmith.distribution.revision import Revision, get_revision

_EXCLUDED_DIRECTORIES = (".git", "doc", "docs", "man", "info", "examples", "test", "tests", "media")
_EXCLUDED_FILES = ("*.png", "*.jpg", "*.jpeg", "*.gif", "*.svg", "*.mp4", "*.pdf")
# The symbols that the C++ standard library's headers define in every library.
_STANDARD_SYMBOL = re.compile(r"_Z(T[ISVT]|GV)?Z?N?K?(S[tabsiod]|9__gnu_cxx)|_Z(nw|na|dl|da)")


@dataclass(frozen=True)
class Project:
    root: Path  # Contains CMakeLists.txt, and a pyproject.toml with a dynamic version.
    package: str
    # The files and directories that a build from the sdist needs, besides the Python package.
    sources: Sequence[str]
    # Third-party directories, whose docs, media and tests are excluded from the sdist.
    third_party: Sequence[str] = ("3rdparty",)
    # The license files of linked and bundled code, by name. Missing files are skipped.
    licences: Mapping[str, Path] = field(default_factory=dict)
    cmake_options: Sequence[str] = ()
    ctest_options: Sequence[str] = ()  # The CMake options that build the tests.
    always_tests: bool = False  # As if TENSMITH_CTEST were set.
    # The module to generate in the package, with a function for each of the libraries' custom ops.
    op_module: str | None = None
    # Libraries that another package or the system provides, as patterns.
    unbundled: Sequence[str] = ("libtensmith*.so", "libcuda.so.*", "libOpenCL.so.*")
    # Without an extension module, one wheel serves every version of Python.
    has_extension_module: bool = False
    distribution: str | None = None  # Replaces the name in pyproject.toml, for a variant.
    first_version: str = "0.1.0"  # The next version while there is no release tag.
    advice: str = ""  # Printed when CMake's configure step fails.


def setup(project: Project) -> None:
    (project.root / "MANIFEST.in").write_text(generate_manifest(project))
    # Disables the file finder of setuptools-scm, which adds every tracked file to the sdist.
    os.environ["SETUPTOOLS_SCM_IGNORE_VCS_ROOTS"] = str(project.root.resolve())
    setuptools.setup(
        setup_requires=["setuptools-scm>=9.2"],
        distclass=type("Distribution", (_Distribution,), {"project": project}),
        # Any extension makes setuptools run build_ext, and give the wheel a platform.
        ext_modules=[setuptools.Extension(f"{project.package}._libraries", [])],
        cmdclass={"build": _Build, "build_ext": _CMake, "bdist_wheel": _Wheel, "sdist": _Sdist},
    )


def generate_manifest(project: Project) -> str:
    lines = ["# Written by the packager, from the sources that setup.py names."]
    for source in project.sources:
        lines.append(f"{'graft' if (project.root / source).is_dir() else 'include'} {source}")
    for directory in project.third_party:
        paths = sorted((project.root / directory).glob("**/*"))
        excluded = (path for path in paths if path.name in _EXCLUDED_DIRECTORIES and path.is_dir())
        # A template cannot quote a space, but a wildcard matches one.
        lines += [f"prune {str(p.relative_to(project.root)).replace(' ', '?')}" for p in excluded]
        lines.append(f"recursive-exclude {directory} {' '.join(_EXCLUDED_FILES)}")
    return "\n".join([*lines, "global-exclude *.pyc *.o", ""])


class _Distribution(setuptools.Distribution):
    project: Project
    revision: Revision

    def parse_config_files(self, *arguments: Any, **options: Any) -> None:
        # Deferred to here, since the build frontend first has to install `setup_requires`.
        self.revision = get_revision(self.project.root, self.project.first_version)
        self.metadata.version = self.revision.version
        super().parse_config_files(*arguments, **options)
        self.metadata.name = self.project.distribution or self.metadata.name


class _Build(build):
    def run(self) -> None:
        # Files left by an earlier build, perhaps of another variant, would get into the wheel.
        shutil.rmtree(self.build_lib, ignore_errors=True)
        super().run()


class _CMake(build_ext):
    distribution: _Distribution

    def run(self) -> None:
        if is_switch_on("TENSMITH_SKIP_CMAKE"):
            return
        project, directory = self.distribution.project, Path(self.build_temp).resolve()
        _build_with_cmake(project, directory)
        if self.editable_mode:
            build_py: Any = self.get_finalized_command("build_py")
            _install_with_cmake(project, directory, Path(build_py.get_package_dir(project.package)))
            return
        package = Path(self.build_lib, *project.package.split("."))
        _install_with_cmake(project, directory, package)
        self.distribution.revision.save_to_directory(package)
        for name, license_file in project.licences.items():
            if license_file.is_file():
                (package / "licenses").mkdir(exist_ok=True)
                shutil.copyfile(license_file, package / "licenses" / f"{name}.txt")


class _Sdist(sdist):
    distribution: _Distribution

    def make_release_tree(self, base_dir: Any, files: Any) -> None:
        super().make_release_tree(base_dir, files)
        self.distribution.revision.save_to_directory(Path(base_dir))


class _Wheel(bdist_wheel):
    distribution: _Distribution

    def get_tag(self) -> tuple[str, str, str]:
        python, abi, platform = super().get_tag()
        is_abi_specific = self.distribution.project.has_extension_module
        return (python, abi, platform) if is_abi_specific else ("py3", "none", platform)

    def run(self) -> None:
        if is_switch_on("TENSMITH_SKIP_BUNDLING"):
            super().run()
            return
        destination = Path(self.dist_dir or "dist")
        with tempfile.TemporaryDirectory() as directory:
            self.dist_dir, self.compression = directory, "stored"
            super().run()
            (wheel,) = Path(directory).glob("*.whl")
            _bundle_libraries(self.distribution.project, wheel, destination)


def _run_command(*command: str | Path, advice: str = "", **options: Any) -> None:
    try:
        subprocess.run(command, check=True, **options)
    except FileNotFoundError:
        sys.exit(f"The build needs {command[0]}. {advice}")
    except subprocess.CalledProcessError:
        sys.exit(f"{shlex.join(map(str, command))} failed; see its output above. {advice}")


def _build_with_cmake(project: Project, directory: Path) -> None:
    runs_tests = project.always_tests or is_switch_on("TENSMITH_CTEST")
    options = ["-GNinja", "-DCMAKE_BUILD_TYPE=Release", f"-DPython_EXECUTABLE={sys.executable}"]
    if project.package != "tensmith":
        from tensmith.ffi.config import get_cmake_dir

        options += [f"-Dtensmith_DIR={get_cmake_dir()}", "--no-warn-unused-cli"]
    options += [*project.cmake_options, *(project.ctest_options if runs_tests else ())]
    options += shlex.split(os.environ.get("CMAKE_ARGS", ""))
    # Lets every copy of the source, pip's among them, share one compiler cache.
    environment = {**os.environ, "CCACHE_BASEDIR": str(project.root)}
    # Cached paths may point into a build environment that pip has removed.
    (directory / "CMakeCache.txt").unlink(missing_ok=True)
    _run_command("cmake", "-S", project.root, "-B", directory, *options, advice=project.advice)
    _run_command("cmake", "--build", directory, env=environment)
    if runs_tests:
        _run_command("ctest", "--test-dir", directory, "--output-on-failure", "--no-tests=error")


def _install_with_cmake(project: Project, build_directory: Path, package: Path) -> None:
    excluded = shutil.ignore_patterns(*_EXCLUDED_DIRECTORIES, *_EXCLUDED_FILES)
    with tempfile.TemporaryDirectory() as directory:
        _run_command("cmake", "--install", build_directory, "--strip", "--prefix", directory)
        if not _find_libraries(Path(directory)):
            sys.exit("CMake installed no library: CMakeLists.txt needs an install(TARGETS ...).")
        # share/ is where third parties' CMake files put their manuals and samples.
        shutil.copytree(
            directory,
            package,
            ignore=lambda parent, names: (
                excluded(parent, names) if f"{directory}/share" in parent else ()
            ),
            copy_function=_replace_file,
            dirs_exist_ok=True,
        )
    package.chmod(0o755)
    if project.op_module is not None:
        _write_op_module(package.resolve(), project.op_module)


def _write_op_module(package: Path, name: str) -> None:
    """Loading the libraries also shows that they can be loaded."""
    from tensmith.ops.stubs import write_module

    def has_ops(library: Path) -> bool:
        return any(s.startswith("tensmith_ops_v") for s in _list_symbols(library, "--defined-only"))

    libraries = list(filter(has_ops, _find_libraries(package)))
    if not libraries:
        sys.exit("CMake installed no library of ops: one source file needs TENSMITH_OPS.")
    try:
        write_module(libraries, package / f"{name}.py")
    except (OSError, ValueError) as error:
        sys.exit(f"The ops cannot be packaged: {error}")


def _replace_file(source: str, destination: str) -> None:
    """Overwriting a library in place would crash the processes that have it loaded."""
    Path(destination).unlink(missing_ok=True)
    shutil.copy(source, destination)


def _find_libraries(directory: Path) -> list[Path]:
    return sorted(path for path in directory.rglob("*") if re.search(r"\.so(\.\d+)*$", path.name))


def _bundle_libraries(project: Project, wheel: Path, destination: Path) -> None:
    """Bundles the system libraries outside the manylinux policy, and hides their symbols."""
    work_dir = wheel.parent
    # auditwheel appends this to the distribution name. Inside the package, it is relocatable.
    name = wheel.name.partition("-")[0]
    directory = "/bundled" if name == project.package else ".libs"
    options = ["-z0", f"--lib-sdir={directory}", *(f"--exclude={x}" for x in project.unbundled)]
    advice = "With TENSMITH_SKIP_BUNDLING=1, the wheel is built for this system alone."
    module = [sys.executable, "-m"]
    _run_command(
        *module, "auditwheel", "repair", *options, "-w", work_dir / "repaired", wheel, advice=advice
    )
    (repaired,) = (work_dir / "repaired").iterdir()
    _run_command(*module, "wheel", "unpack", "--dest", work_dir / "unpacked", repaired)
    (tree,) = (work_dir / "unpacked").iterdir()
    _hide_symbols(
        tree, _find_libraries(tree / f"{name}{directory}"), f"_{name}_", work_dir / "names"
    )
    destination.mkdir(parents=True, exist_ok=True)
    _run_command(*module, "wheel", "pack", "--dest-dir", destination, tree)


def _hide_symbols(tree: Path, bundled: Sequence[Path], prefix: str, table: Path) -> None:
    """Prefixes the symbols, so that another copy in the process cannot interpose them."""
    defined = {symbol for library in bundled for symbol in _list_symbols(library, "--defined-only")}
    names = {symbol for symbol in defined if not _STANDARD_SYMBOL.match(symbol)}
    table.write_text("".join(f"{name} {prefix}{name}\n" for name in sorted(names)))
    for library in _find_libraries(tree):
        if names.intersection(_list_symbols(library)):
            _run_command("patchelf", "--rename-dynamic-symbols", table, library)


def _list_symbols(library: Path, *options: str) -> list[str]:
    command = ["nm", "--dynamic", "--portability", *options, str(library)]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    # Type A is the name of a symbol version.
    return [name.partition("@")[0] for name, kind, *_ in map(str.split, lines) if kind != "A"]
