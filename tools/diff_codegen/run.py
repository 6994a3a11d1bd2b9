"""Compares the code that this tree generates with another commit's, apart from names."""

import argparse
import difflib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from cases import write_cases

ROOT = Path(__file__).resolve().parents[2]
WORK_DIRECTORY = ROOT / "build/diff-codegen"


def build_revision(revision: str) -> Path:
    """Returns the directory that holds the revision's Python package. It is built only once."""
    command = ["git", "rev-parse", "--verify", f"{revision}^{{commit}}"]
    commit = subprocess.check_output(command, cwd=ROOT, text=True).strip()
    tree = WORK_DIRECTORY / commit
    if not (tree / "python/tensmith/lib/libtensmith.so").exists():
        shutil.rmtree(tree, ignore_errors=True)
        options = ["-DTENSMITH_PYTHON=ON", f"-DPython_EXECUTABLE={sys.executable}"]
        for command in (
            ["git", "clone", "--quiet", "--shared", "--no-checkout", str(ROOT), str(tree)],
            ["git", "-C", str(tree), "checkout", "--quiet", commit],
            ["cmake", "-S", str(tree), "-B", f"{tree}/build/dev", "-G", "Ninja", *options],
            ["cmake", "--build", f"{tree}/build/dev"],
            ["cmake", "--install", f"{tree}/build/dev", "--prefix", f"{tree}/python/tensmith"],
        ):
            subprocess.run(command, env=os.environ | {"CCACHE_BASEDIR": str(tree)}, check=True)
    return tree / "python"


def dump_code(package_directory: Path, cases_path: Path, output_directory: Path) -> None:
    shutil.rmtree(output_directory, ignore_errors=True)
    output_directory.mkdir()
    command = [sys.executable, Path(__file__).with_name("dump.py"), cases_path, output_directory]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(package_directory)}, check=True)


def compare_dumps(expected_directory: Path, actual_directory: Path) -> int:
    """Prints the start of each difference, and returns the number of cases that differ."""
    paths, difference_count = sorted(expected_directory.iterdir()), 0
    for path in paths:
        expected = path.read_text().splitlines()
        actual = (actual_directory / path.name).read_text().splitlines()
        if actual != expected:
            difference_count += 1
            pairs = enumerate(zip([*expected, ""], [*actual, ""], strict=False))
            first = next(index for index, (left, right) in pairs if left != right)
            excerpts = (lines[max(first - 2, 0) : first + 6] for lines in (expected, actual))
            print(f"{path.name}, line {first + 1}:", *difflib.ndiff(*excerpts), sep="\n")
    print(f"{difference_count} of {len(paths)} cases differ; the dumps are in {WORK_DIRECTORY}.")
    return difference_count


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev diff-codegen", description=__doc__)
    parser.add_argument("revision", metavar="REV")
    parser.add_argument("-k", dest="pattern", default="", help="a regex that selects cases by name")
    arguments = parser.parse_args()
    WORK_DIRECTORY.mkdir(parents=True, exist_ok=True)
    cases_path = write_cases(WORK_DIRECTORY / "models", arguments.pattern)
    dump_code(build_revision(arguments.revision), cases_path, WORK_DIRECTORY / "expected")
    dump_code(ROOT / "python", cases_path, WORK_DIRECTORY / "actual")
    sys.exit(compare_dumps(WORK_DIRECTORY / "expected", WORK_DIRECTORY / "actual") > 0)


if __name__ == "__main__":
    main()
