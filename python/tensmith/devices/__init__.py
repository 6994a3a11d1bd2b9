"""The devices that models can run on: CUDA, OpenCL and plugins.

Devices are queried in child processes, so a plugin that crashes or hangs is reported as an error.
"""

import json
import os
import signal
import subprocess
import sys
from typing import Any, Literal, NamedTuple

from tensmith.runtime import libraries, plugins
from tensmith.runtime.device_names import parse_device_name

__all__ = ["Check", "Device", "Kind", "available", "check", "load"]

_PROBE_TIMEOUT_SECONDS = 120


class Device(NamedTuple):
    name: str  # Such as "cuda:0".
    description: str
    total_bytes: int | None
    free_bytes: int | None


class Kind(NamedTuple):
    name: str
    library: str  # Empty for a built-in device.
    devices: list[Device]
    problem: str | None  # The error that makes it unusable.


class Check(NamedTuple):
    name: str
    # "absent": an optional entry is not implemented.
    outcome: Literal["passed", "failed", "absent"]
    reason: str = ""


def load(path: str | os.PathLike[str]) -> str:
    """Loads the plugin at `path`, and returns the name of its device."""
    return str(libraries.load_runtime().add_device_plugin(os.fsencode(path)))


def available() -> list[Kind]:
    """Lists every installed device kind, including the unusable ones."""
    kinds = []
    for name in sorted({*_get_device_libraries(), *plugins.list_plugins("device")}):
        library, rows, problem = "", [], None
        try:
            library = _find_library(name)
            rows = _run_probe("describe", name, library)
        except OSError as error:
            problem = str(error)
        devices = [
            Device(f"{name}:{index}", text, *(size if size >= 0 else None for size in sizes))
            for index, (text, *sizes) in enumerate(rows)
        ]
        kinds.append(Kind(name, library, devices, problem))
    return kinds


def check(device: str) -> list[Check]:
    """Runs the conformance checks on a device, such as "cuda" or "cuda:1"."""
    name, index = parse_device_name(device)
    library = _find_library(name)
    _run_probe("describe", name, library)
    checks = []
    for title in [*libraries.load_runtime().conformance_checks(), "kernels"]:
        try:
            is_implemented = _run_probe("check", name, library, index, title)
            checks.append(Check(title, "passed" if is_implemented else "absent"))
        except OSError as error:
            checks.append(Check(title, "failed", str(error)))
    return checks


def _get_device_libraries() -> dict[str, str]:
    return {name: os.fsdecode(path) for name, path in libraries.load_runtime().device_libraries()}


def _find_library(name: str) -> str:
    paths = _get_device_libraries()
    return paths[name] if name in paths else os.fsdecode(plugins.find_plugin("device", name) or "")


def _run_probe(*request: Any) -> Any:
    command = [sys.executable, "-m", f"{__name__}.probe", json.dumps(request)]
    try:
        child = subprocess.run(command, capture_output=True, timeout=_PROBE_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        raise OSError(
            f"the device probe timed out after {_PROBE_TIMEOUT_SECONDS} seconds"
        ) from None
    if child.returncode < 0:
        raise OSError(f"the device probe crashed: {signal.strsignal(-child.returncode)}")
    if child.returncode > 0 or not child.stdout:
        last_line = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise OSError(f"the device probe exited with status {child.returncode}: {last_line}")
    response = json.loads(child.stdout)
    if "error" in response:
        raise OSError(response["error"])
    return response["result"]
