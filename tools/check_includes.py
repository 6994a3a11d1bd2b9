"""Fails if the directories of src/ include each other in a cycle."""

import graphlib
import itertools
import re
import sys
from pathlib import Path

SOURCE_DIRECTORY = Path(__file__).resolve().parents[1] / "src"


def find_dependencies() -> dict[Path, dict[Path, str]]:
    """For each directory, the directories that it includes, each with one such #include."""
    dependencies: dict[Path, dict[Path, str]] = {}
    for path in sorted([*SOURCE_DIRECTORY.rglob("*.h"), *SOURCE_DIRECTORY.rglob("*.cpp")]):
        for header in re.findall(r'^#include "(.+/.+)"', path.read_text(), re.MULTILINE):
            directory = (SOURCE_DIRECTORY / header).parent
            if directory != path.parent:
                example = f"{path.relative_to(SOURCE_DIRECTORY)} includes {header}"
                dependencies.setdefault(path.parent, {}).setdefault(directory, example)
    return dependencies


def main() -> None:
    dependencies = find_dependencies()
    try:
        graphlib.TopologicalSorter(dependencies).prepare()
    except graphlib.CycleError as error:
        edges = [dependencies[user][used] for used, user in itertools.pairwise(error.args[1])]
        sys.exit("\n  ".join(["The directories of src/ have an include cycle:", *edges]))


if __name__ == "__main__":
    main()
