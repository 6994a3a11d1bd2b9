"""Bundles this build with the GPU tests and benchmark, for an offline machine without LLVM."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tensmith.distribution.revision import get_revision
from tensmith.ffi.config import get_lib_dir

ROOT = Path(__file__).resolve().parents[2]
MAX_BYTES = 60 * 10**6
PACKAGES = ["pytest", "pytest-timeout", "onnx~=1.24.0", "ml_dtypes", "numpy", "rich"]
SOURCES = ["pyproject.toml", ":(glob)benchmarks/*.py", "benchmarks/gpu", "python/tensmith"]
SOURCES += ["tests/python/conftest.py", "tests/python/support", "tests/python/targets/gpu"]
SOURCES += ["tests/python/frontends/onnx/cases", "tests/python/frontends/onnx/*.json"]
UNUSED_LIBRARIES = ("*records*", "*dnnl*")
UNBUNDLED_LIBRARIES = re.compile(r"lib(c|m|stdc\+\+|gcc_s|tensmith\w*)\.so")


def run_command(*command: str | Path) -> str:
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


def populate_bundle(tree: Path, python_version: str) -> None:
    for name in run_command("git", "ls-files", "-co", "--exclude-standard", *SOURCES).splitlines():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tree / name)
    package = tree / "python/tensmith"
    get_revision(ROOT).save_to_directory(package)
    shutil.copytree(get_lib_dir().with_name("include"), package / "include")
    shutil.copytree(
        get_lib_dir(), package / "lib", ignore=shutil.ignore_patterns(*UNUSED_LIBRARIES)
    )
    libraries = sorted(package.glob("lib/*.so"))
    for name, path in set(re.findall(r"(\S+) => (/\S+)", run_command("ldd", *libraries))):
        if not UNBUNDLED_LIBRARIES.match(name):
            shutil.copy(path, package / "lib" / name)  # tensmith's libraries search $ORIGIN first.
    run_command("strip", *libraries)

    options = ["--quiet", "--no-compile", "--only-binary=:all:", "--python-version", python_version]
    options += [f"--platform=manylinux{tag}_x86_64" for tag in ("_2_28", "_2_27", "_2_26", "2014")]
    run_command(
        sys.executable, "-m", "pip", "install", *options, "--target", tree / "python", *PACKAGES
    )
    shutil.move(tree / "benchmarks/gpu/run_bundle", tree / "run")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bundle", description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=ROOT / "build/tensmith-gpu.tar.xz")
    parser.add_argument("--python", default="3.12", help="the GPU machine's Python version")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.output.resolve().parent) as directory:
        populate_bundle(Path(directory, "tensmith-gpu"), arguments.python)
        archive = Path(directory, "archive")
        run_command("tar", "-C", directory, "-I", "xz -T0 -4", "-cf", archive, "tensmith-gpu")
        size = archive.stat().st_size
        if size > MAX_BYTES:
            sys.exit(
                f"The bundle is {size / 1e6:.1f} MB, above the limit of {MAX_BYTES / 1e6:.0f} MB."
            )
        archive.replace(arguments.output)
    print(f"Wrote {arguments.output} ({size / 1e6:.1f} MB). Unpack it, and start tensmith-gpu/run.")


if __name__ == "__main__":
    main()
