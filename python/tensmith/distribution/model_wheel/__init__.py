"""Builds a wheel of one compiled model, which depends only on NumPy."""

import base64
import hashlib
import json
import keyword
import os
import re
import stat
import sys
import zipfile
from pathlib import Path
from typing import Any

from tensmith._util.files import atomic_write, check_not_overwritten
from tensmith.tools import inspection

# The normalized PEP 440 versions, which a wheel's file name requires.
_NUMBER = r"(0|[1-9][0-9]*)"
_VERSION = re.compile(
    rf"{_NUMBER}(\.{_NUMBER})*((a|b|rc){_NUMBER})?(\.post{_NUMBER})?(\.dev{_NUMBER})?"
    r"(\+[a-z0-9]+(\.[a-z0-9]+)*)?"
)
_MIN_GLIBC_MINOR = 17
_CHUNK_BYTES = 1 << 22


def write_wheel(path: str, output_directory: str, name: str | None, version: str) -> str:
    """Returns the wheel's path."""
    module = _normalize_module_name(Path(path).name.partition(".")[0] if name is None else name)
    if not _VERSION.fullmatch(version):
        raise ValueError(f"{version!r} is not a version such as 1.2.0, 1.2.0rc1 or 1.2.0+avx2")
    with inspection.map_library(path) as library:
        model = inspection.describe_library(library, path)
        opener = re.search(r"TensmithSession\* (\w+)_open\(", model["c_header"])
        if opener is None:
            raise NotImplementedError(
                f"{path} needs tensmith's runtime, so it cannot be a standalone wheel"
            )
        signature = {key: model[key] for key in ("name", "target", "inputs", "outputs")}
        tag, dist_info = f"py3-none-{_get_platform_tag(model)}", f"{module}-{version}.dist-info"
        files = {
            f"{module}/__init__.py": Path(__file__).with_name("runner.py").read_bytes(),
            f"{module}/py.typed": b"",
            f"{module}/mod.json": json.dumps({**signature, "prefix": opener[1]}).encode(),
            f"{module}/mod.h": model["c_header"].encode(),
            f"{module}/mod.so": library.data,
            f"{dist_info}/METADATA": _format_metadata(module, version, model),
            f"{dist_info}/WHEEL": (
                f"Wheel-Version: 1.0\nGenerator: tensmith\nRoot-Is-Purelib: false\nTag: {tag}\n"
            ).encode(),
        }
        os.makedirs(output_directory, exist_ok=True)
        wheel = os.path.normpath(os.path.join(output_directory, f"{module}-{version}-{tag}.whl"))
        check_not_overwritten(wheel, path, "model")
        with atomic_write(wheel) as file, zipfile.ZipFile(file, "w") as archive:
            record = "".join(_add_entry(archive, *entry) for entry in files.items())
            _add_entry(archive, f"{dist_info}/RECORD", f"{record}{dist_info}/RECORD,,\n".encode())
    return wheel


def _normalize_module_name(name: str) -> str:
    module = re.sub(r"[-_. ]+", "_", name).lower()
    if not re.fullmatch(r"[a-z]([a-z0-9_]*[a-z0-9])?", module) or keyword.iskeyword(module):
        raise ValueError(f"{name!r} cannot be the name of a package; choose one with --name")
    if module in (*sys.stdlib_module_names, "numpy", "ml_dtypes", "tensmith", "pip"):
        raise ValueError(f"the name {module} belongs to another package; choose one with --name")
    return module


def _get_platform_tag(model: dict[str, Any]) -> str:
    needed = map(int, re.findall(r"GLIBC_2\.(\d+)", " ".join(model["versions_needed"])))
    return f"manylinux_2_{max([_MIN_GLIBC_MINOR, *needed])}_{model['architecture']}"


def _format_metadata(module: str, version: str, model: dict[str, Any]) -> bytes:
    lines = ["Metadata-Version: 2.1", f"Name: {module}", f"Version: {version}"]
    lines += ["Summary: A model compiled by tensmith", "Requires-Python: >=3.10"]
    lines.append("Requires-Dist: numpy>=1.24")
    dtypes = {spec["dtype"] for spec in model["inputs"] + model["outputs"]}
    if not all(re.fullmatch(r"bool|u?int(8|16|32|64)|float(16|32|64)", d) for d in dtypes):
        lines.append("Requires-Dist: ml_dtypes")
    return "\n".join([*lines, ""]).encode()


def _add_entry(archive: zipfile.ZipFile, name: str, content: bytes | memoryview) -> str:
    """Returns the entry's RECORD line. Weights compress poorly, so entries are stored."""
    entry = zipfile.ZipInfo(name)
    entry.file_size, entry.external_attr = len(content), (stat.S_IFREG | 0o644) << 16
    with archive.open(entry, "w") as stream:
        for start in range(0, len(content), _CHUNK_BYTES):
            stream.write(content[start : start + _CHUNK_BYTES])
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(content)}\n"
