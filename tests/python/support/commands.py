"""Runs commands, and compiled models through tvmc and apps/cpp_deploy."""

import subprocess
import sys

import numpy as np

from support import ROOT

TVMC = [sys.executable, "-m", "tensmith"]


def run_command(*command, **options):
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build_cpp_deploy(directory, tvmc=TVMC):
    """Builds against the installed package only."""
    package = run_command(*tvmc, "config", "--cmake-dir").strip()
    source = ROOT / "apps/cpp_deploy"
    flags = "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror"
    run_command(
        "cmake", "-GNinja", "-S", source, "-B", directory, f"-Dtensmith_DIR={package}", flags
    )
    run_command("cmake", "--build", directory)
    return directory / "run_model"


def run_in_cpp(program, library, arrays, directory):
    """`arrays` are in the model's input order, and `directory` must not exist."""
    directory.mkdir()
    paths = [directory / f"input_{i}.npy" for i in range(len(arrays))]
    for path, array in zip(paths, arrays, strict=True):
        np.save(path, array)
    run_command(program, library, *paths, "-o", directory)
    return [np.load(path) for path in sorted(directory.glob("output_*.npy"))]


def run_in_tvmc(library, inputs, directory):
    directory.mkdir()
    np.savez(directory / "in.npz", **inputs)
    run_command(*TVMC, "run", library, "-i", directory / "in.npz", "-o", directory / "out.npz")
    with np.load(directory / "out.npz") as outputs:
        return list(outputs.values())
