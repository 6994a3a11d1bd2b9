"""The version of tensmith, and its build configuration."""

import importlib.metadata
import json
import re
from pathlib import Path

from tensmith.compiler import targets
from tensmith.distribution import revision
from tensmith.ffi.config import get_lib_dir

_PACKAGE = Path(__file__).resolve().parent
try:
    # The packager writes the revision into the package. A checkout queries git instead.
    _revision = revision.get_revision(
        _PACKAGE if (_PACKAGE / revision.FILE_NAME).exists() else _PACKAGE.parents[1]
    )
except ModuleNotFoundError:  # An editable install without setuptools-scm.
    _revision = revision.Revision(importlib.metadata.version("tensmith"), "", False)
_built_with = json.loads((get_lib_dir() / "built_with.json").read_bytes())

full_version: str = _revision.version
major, minor, patch = (int(part) for part in re.findall(r"\d+", full_version)[:3])
rc: int | None = int(_match[1]) if (_match := re.match(r"[\d.]+rc(\d+)", full_version)) else None
commit: str = _revision.commit
is_tagged: bool = _revision.is_tagged

# None for what this build lacks.
llvm_version: str | None = _built_with["llvm"] or None
cuda_version: str | None = _built_with["cuda"] or None
# The target kinds, and then the backend libraries.
backends: tuple[str, ...] = (
    *(targets.KINDS if llvm_version else ()),
    *sorted(
        path.stem.removeprefix("libtensmith_backend_")
        for path in get_lib_dir().glob("libtensmith_backend_*.so")
    ),
)


def show() -> None:
    properties = {
        "version": full_version,
        "commit": commit or "unknown",
        "tagged": "yes" if is_tagged else "no",
        "LLVM": llvm_version or "none",
        "CUDA": cuda_version or "none",
        "back ends": ", ".join(backends) or "none",
    }
    for name, value in properties.items():
        print(f"{name + ':':<11}{value}")
