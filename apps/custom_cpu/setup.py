import site
import sys
from pathlib import Path

# pip hides the environment from a build, but this build needs the tensmith installed there.
for directory in [*site.getsitepackages(), site.getusersitepackages()]:
    site.addsitedir(directory)
try:
    from tensmith.packager import Project, setup
except ModuleNotFoundError as error:
    sys.exit(f"{error}. Install tensmith[packager], and build with pip or without isolation.")

setup(
    Project(
        Path(__file__).resolve().parent,
        "custom_cpu",
        sources=["CMakeLists.txt", "src", "tests"],
        always_tests=True,
    )
)
