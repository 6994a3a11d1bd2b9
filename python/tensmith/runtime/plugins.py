"""Finds the devices, backends and custom ops that installed packages declare as entry points.

An entry point `NAME = "package"` in the group tensmith.devices refers to the file
lib/libtensmith_device_NAME.so in that package, and likewise for tensmith.backends; the package is
not imported. In tensmith.ops, NAME is a namespace, and importing the package loads its ops.
"""

import functools
import os
from typing import Any


def _get_entry_points(group: str) -> Any:
    import importlib.metadata  # Too slow for every `import tensmith`.

    return importlib.metadata.entry_points(group=group)


def list_plugins(kind: str) -> set[str]:
    """`kind` is "device" or "backend"."""
    return set(_get_entry_points(f"tensmith.{kind}s").names)


def find_plugin(kind: str, name: str) -> bytes | None:
    entries = _get_entry_points(f"tensmith.{kind}s").select(name=name)
    file = f"libtensmith_{kind}_{name}.so"
    paths = sorted(
        {os.path.join(_find_package_directory(entry.module), "lib", file) for entry in entries}
    )
    if len(paths) > 1:
        raise OSError(f"two packages provide {name}: {paths[0]} and {paths[1]}")
    return os.fsencode(paths[0]) if paths else None


def _find_package_directory(package: str) -> str:
    import importlib.util

    outermost, *inner = package.split(".")
    spec = importlib.util.find_spec(outermost)
    if spec is None or not spec.submodule_search_locations:
        raise OSError(f"an entry point names the package {package}, which is not installed")
    return os.path.join(next(iter(spec.submodule_search_locations)), *inner)


@functools.cache
def _get_op_entry_points() -> Any:
    return _get_entry_points("tensmith.ops")


def list_op_namespaces() -> set[str]:
    return {entry.name.replace(".", "_") for entry in _get_op_entry_points()}


def load_op_package(namespace: str) -> None:
    for entry in _get_op_entry_points():
        if entry.name.replace(".", "_") == namespace:
            try:
                entry.load()
            except Exception as error:
                raise OSError(
                    f"the package {entry.module}, which has the ops of {entry.name}, cannot be "
                    f"imported: {error}"
                ) from error
