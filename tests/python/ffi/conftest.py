import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from tensmith import ffi
from tensmith.ffi import config

LIBRARIES = Path(__file__).parent / "libraries"


@pytest.fixture(scope="session")
def inline_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("inline")


@pytest.fixture(scope="session")
def load_source(inline_cache):
    def load_inline_source(source, language="c++", cflags=(), **options):
        cflags = [*cflags, "-O0", "-Wall", "-Wextra", "-Werror"]
        return ffi.load_inline(
            source, language=language, cflags=cflags, cache_dir=inline_cache, **options
        )

    return load_inline_source


@pytest.fixture(scope="session")
def values(load_source):
    return load_source((LIBRARIES / "values.cpp").read_text())


@pytest.fixture(scope="session")
def control(load_source):
    return load_source((LIBRARIES / "control.cpp").read_text())


@pytest.fixture(scope="session")
def compile_file():
    """Builds with only the flags that the installed package reports."""

    def build_file(source, output, *flags):
        is_c = source.suffix == ".c"
        compiler = os.environ.get("CC", "cc") if is_c else os.environ.get("CXX", "c++")
        package_flags = [*config.get_cflags("c" if is_c else "c++"), *config.get_ldflags()]
        subprocess.run(
            [*compiler.split(), *package_flags, source, "-o", output, *flags], check=True
        )
        return output

    return build_file


@pytest.fixture(scope="session")
def run_python():
    """Runs a script in a new interpreter, which must exit with 0 and an empty stderr."""

    def run_script(script, *arguments):
        command = [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    return run_script
