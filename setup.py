"""Builds tensmith, or with TENSMITH_RUNTIME_ONLY=1 tensmith-runtime, which has no LLVM."""

import sys
import types
from pathlib import Path

ROOT = Path(__file__).resolve().parent

# Importing the real package would need the libraries that are about to be built.
sys.modules["tensmith"] = types.ModuleType("tensmith")
sys.modules["tensmith"].__path__ = [str(ROOT / "python/tensmith")]

from tensmith._util.environment import is_switch_on  # noqa: E402
from tensmith.packager import Project, setup  # noqa: E402

runtime_only = is_switch_on("TENSMITH_RUNTIME_ONLY")
system_packages = (ROOT / "3rdparty/debian-packages.txt").read_text().split()
linked = ["libdlpack-dev"]
if not runtime_only:
    linked += ["llvm-19-dev", "libzstd-dev", "libprotobuf-dev", "libfmt-dev"]
    linked += ["libdmlc-dev", "libgomp1"]  # The first needs the second.
    linked += ["libdnnl-dev", "ocl-icd-libopencl1"]  # The same; both are optional.

setup(
    Project(
        ROOT,
        "tensmith",
        sources=[
            *("CMakeLists.txt", "CHANGELOG.md", "3rdparty", "cmake", "ffi", "include", "src"),
            *("python/CMakeLists.txt", "python/tensmith/ffi/binding", "tests/cpp"),
        ],
        licences={
            name.removesuffix("-dev"): Path("/usr/share/doc", name, "copyright") for name in linked
        },
        cmake_options=["-DTENSMITH_PYTHON=ON", f"-DTENSMITH_COMPILER={not runtime_only}"],
        ctest_options=["-DTENSMITH_TESTS=ON"],
        unbundled=[],
        has_extension_module=True,
        distribution="tensmith-runtime" if runtime_only else None,
        advice="On Debian or Ubuntu, this installs all that the build needs:\n"
        f"  sudo apt-get install {' '.join(system_packages)}",
    )
)
