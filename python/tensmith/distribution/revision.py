"""A project's version, from its git tags through setuptools-scm."""

import json
from pathlib import Path
from typing import Any, NamedTuple

# Stores the revision in an sdist or an installed package, which has no git history.
FILE_NAME = "revision.json"
_DESCRIBE_COMMAND = "git describe --dirty --tags --long --abbrev=40 --match v[0-9]*.[0-9]*.[0-9]*"


class Revision(NamedTuple):
    version: str
    commit: str  # Empty when it is not known.
    is_tagged: bool

    def save_to_directory(self, directory: Path) -> None:
        (directory / FILE_NAME).write_text(json.dumps(self._asdict(), indent=2) + "\n")


def get_revision(directory: Path, first_version: str = "0.1.0") -> Revision:
    """A clean checkout of the tag v1.2.3 is 1.2.3; five commits on, it is 1.2.4.dev5+gHASH."""
    if (directory / FILE_NAME).exists():
        saved = json.loads((directory / FILE_NAME).read_bytes())
        return Revision(saved["version"], saved["commit"], saved["is_tagged"])
    revision = Revision(f"{first_version}.dev0", "", False)
    # A copy inside another project's checkout must not take that project's version.
    if not (directory / ".git").exists():
        return revision
    from setuptools_scm import get_version
    from setuptools_scm.version import guess_next_version

    def format_version(scm: Any) -> str:
        nonlocal revision
        if commit := (scm.node or "").removeprefix("g"):
            has_tag = str(scm.tag) != "0.0"
            if has_tag and scm.exact:
                revision = Revision(str(scm.tag), commit, True)
            else:
                base = guess_next_version(scm) if has_tag else first_version
                local = f"g{commit[:7]}{'.dirty' * scm.dirty}"
                revision = Revision(f"{base}.dev{scm.distance}+{local}", commit, False)
        return revision.version

    get_version(
        str(directory),
        version_scheme=format_version,
        local_scheme="no-local-version",
        scm={"git": {"describe_command": _DESCRIBE_COMMAND}},
        fallback_version=revision.version,
    )
    return revision
