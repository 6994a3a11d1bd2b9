"""Targets: a string such as "llvm -mcpu=skylake" or "cuda, llvm", JSON, or a JSON file."""

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from tensmith._util.files import parse_json, read_json
from tensmith._util.warnings import warn
from tensmith.runtime import libraries


class Kind(NamedTuple):
    # A backend runs subgraphs of a model that otherwise runs on a CPU or a device.
    role: Literal["cpu", "device", "backend"]
    options: Sequence[str] = ()
    # Options for TVM's schedules or libraries. They are accepted, and have no effect.
    hints: Sequence[str] = ()
    # The target kinds that a backend supports.
    supported_kinds: Sequence[str] = ()


_COMMON_HINTS = ("device", "keys", "model", "libs", "tag")
_FAST_MATH = ("", "-nnan", "-ninf", "-nsz", "-arcp", "-contract", "-reassoc")
_LLVM_HINTS = ("num-cores", "opt-level", "cl-opt", "jit", *(f"fast-math{x}" for x in _FAST_MATH))
_GPU_HINTS = (
    "max-num-threads",
    "max-threads-per-block",
    "max-shared-memory-per-block",
    "thread-warp-size",
    "registers-per-block",
    "l2-cache-size-bytes",
)

KINDS = {
    "native": Kind("cpu"),
    "llvm": Kind("cpu", ("mcpu", "mtriple", "mattr", "mfloat-abi", "mabi"), _LLVM_HINTS),
    "cuda": Kind("device", ("arch",), _GPU_HINTS),
    "opencl": Kind("device", (), _GPU_HINTS),
}

# TVM's other target kinds, which get specific diagnostics unless they are in KINDS.
_REPLACED_LIBRARIES = ("compute-library", "bnns")
_ACCELERATORS = ("vitis-ai", "clml", "mrvl", "cmsis-nn", "ethos-n", "ethos-u")
_VENDOR_LIBRARIES = ("dnnl", "cudnn", "cublas")

# x86-64 and AArch64 Linux have one ABI each, and no call into a model passes a float by value.
_ABI_NAMES = {"mfloat-abi": ("hard", "soft", "softfp"), "mabi": ("lp64", "aapcs", "sysv")}

_QUOTED = r"'[^']*'" + r'|"[^"]*"'
_TOKEN = re.compile(
    rf"""\s*(?:
        (?P<comma>,)
      | (?P<kind>\w[\w.-]*) (?=[\s,]|$)
      | --?(?P<key>\w[\w-]*) (?:=(?P<value>(?:{_QUOTED}|[^\s,'"]|,(?=[^\s,]))*))? (?=[\s,]|$)
    )\s*""",
    re.VERBOSE,
)


class Entry(NamedTuple):
    kind: str
    options: dict[str, str]

    def __str__(self) -> str:
        options = (f"-{key}={_quote_value(value)}" for key, value in self.options.items())
        return " ".join([self.kind, *options])


class Target(NamedTuple):
    """Where the model runs. `str` gives text that parses to the same target."""

    kind: str
    options: dict[str, str]
    host: Entry | None = None  # The host CPU of a device, if specified.
    backends: tuple[Entry, ...] = ()  # In priority order.

    def __str__(self) -> str:
        entries = [*self.backends, Entry(self.kind, self.options), self.host]
        return ", ".join(str(entry) for entry in entries if entry)


def get_option_names(kind: str) -> list[str]:
    return [*_get_kind(kind).options, *_get_kind(kind).hints, *_COMMON_HINTS]


def parse_target(
    target: Any, overrides: Mapping[str, Mapping[str, str]] | None = None, host: Any = None
) -> Target:
    """`overrides` contains options by kind, and `host` is the host CPU target of a device."""
    entries = _parse_entries(target)
    if not entries:
        raise ValueError(f"the target is empty; {_describe_kinds()}")
    kinds = [entry.kind for entry in entries]
    for kind in kinds:
        if kinds.count(kind) > 1:
            raise ValueError(f"the target names {kind} twice")
    if host is not None:
        entries = _append_host(entries, parse_target(host))
    by_kind = {entry.kind: entry.options for entry in entries}
    for kind, options in (overrides or {}).items():
        if options and kind not in by_kind:
            raise ValueError(
                f"--target-{kind}-{next(iter(options))} is an option of {kind}, "
                f"but the target is {', '.join(by_kind)}"
            )
        by_kind.get(kind, {}).update(options)
    return _assemble_target(entries)


def _parse_entries(target: Any) -> list[Entry]:
    if isinstance(target, Target):
        return _parse_target_string(str(target))
    if isinstance(target, Mapping | list):
        return _parse_target_json(target)
    if not isinstance(target, str | os.PathLike):
        raise TypeError(f"the target must be a string or a dict, not {type(target).__name__}")
    text = os.fsdecode(target).strip()
    if text.startswith(("{", "[")):
        return _parse_target_json(parse_json(text, "the target"))
    # A file named "llvm" or "native" must not shadow the target kind.
    if text.lower().endswith(".json") or (os.path.isfile(text) and text not in KINDS):
        return _parse_target_json(read_json(text))
    return _parse_target_string(text)


def _parse_target_string(text: str) -> list[Entry]:
    entries: list[Entry] = []
    offset, expects_kind = 0, True
    while offset < len(text):
        token = _TOKEN.match(text, offset)
        if token is None or expects_kind != bool(token["kind"]):
            raise ValueError(
                f"cannot read the target {text} from {text[offset:]!r} on; "
                "write it as 'KIND -OPTION=VALUE', with commas between kinds"
            )
        if token["kind"]:
            entries.append(Entry(token["kind"], {}))
        elif token["key"]:
            value = re.sub(_QUOTED, lambda quoted: quoted[0][1:-1], token["value"] or "")
            _set_option(entries[-1], token["key"], value)
        offset, expects_kind = token.end(), bool(token["comma"])
    if entries and expects_kind:
        raise ValueError(f"the target {text} ends with a comma")
    return entries


def _parse_target_json(description: Any) -> list[Entry]:
    if isinstance(description, str):
        return _parse_target_string(description.strip())
    if isinstance(description, list):
        return [entry for item in description for entry in _parse_target_json(item)]
    if not isinstance(description, Mapping) or not isinstance(description.get("kind"), str):
        raise ValueError(f'a target needs a "kind", as in {{"kind": "llvm"}}; got {description!r}')
    entry = Entry(description["kind"], {})
    for key, value in description.items():
        if key not in ("kind", "host") and value not in (None, "", []):
            items = value if isinstance(value, list) else [value]
            _set_option(entry, key, ",".join(map(str, items)))
    host = description.get("host")
    return _append_host([entry], _assemble_target(_parse_target_json(host))) if host else [entry]


def _set_option(entry: Entry, key: str, value: str) -> None:
    key = key.replace("_", "-")
    if entry.options.setdefault(key, value) != value:
        raise ValueError(
            f"the target {entry.kind} has two values for -{key}: {entry.options[key]} and {value}"
        )


def _append_host(entries: list[Entry], host: Target) -> list[Entry]:
    if _get_kind(entries[-1].kind).role == "cpu":
        warn(f"the host {host} has no effect: the target already names its CPU")
        return entries
    return [*entries, Entry(host.kind, host.options)]


def _assemble_target(entries: list[Entry]) -> Target:
    backends: list[Entry] = []
    hardware: list[Entry] = []
    for entry in entries:
        if entry.kind in _REPLACED_LIBRARIES and entry.kind not in KINDS and not hardware:
            warn(
                f"{entry.kind} in the target has no effect: tensmith's built-in kernels replace it"
            )
        elif _get_kind(entry.kind).role != "backend":
            hardware.append(entry)
        elif not hardware:
            backends.append(_check_options(entry))
        else:
            raise ValueError(f"the backend {entry.kind} must come before {hardware[0].kind}")
    roles = [_get_kind(entry.kind).role for entry in hardware]
    if roles not in (["cpu"], ["device"], ["device", "cpu"]):
        raise ValueError(
            f"{', '.join(entry.kind for entry in entries)} is not a complete target: it must end "
            "with a CPU such as llvm, with a device, or with a device and then its CPU"
        )
    for entry in hardware:
        libraries = _extract_backends(entry)
        backends += [Entry(name, {}) for name in libraries if name not in dict(backends)]
    for backend in backends:
        supported_kinds = _get_kind(backend.kind).supported_kinds
        if hardware[0].kind not in supported_kinds:
            raise ValueError(
                f"{backend.kind} works with {' or '.join(supported_kinds)}, not {hardware[0].kind}"
            )
    main, *host = map(_check_options, hardware)
    return Target(main.kind, main.options, next(iter(host), None), tuple(backends))


def _extract_backends(entry: Entry) -> list[str]:
    """Removes the backend names from the -libs option, and returns them."""
    supported = {*_VENDOR_LIBRARIES, *(name for name in KINDS if KINDS[name].role == "backend")}
    names = dict.fromkeys(filter(None, entry.options.pop("libs", "").split(",")))
    if others := [name for name in names if name not in supported]:
        entry.options["libs"] = ",".join(others)
    return [name for name in names if name in supported]


def _get_kind(name: str) -> Kind:
    if name in KINDS:
        return KINDS[name]
    if re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        if libraries.load_runtime().is_device(name):
            return Kind("device")
        with contextlib.suppress(FileNotFoundError):
            device = libraries.load_runtime().backend_device(name)
            kinds = ("native", "llvm") if device == "cpu" else (device,)
            return Kind("backend", supported_kinds=kinds)
    if name in _ACCELERATORS:
        raise NotImplementedError(
            f"there is no backend for the accelerator {name}; it must be provided through the "
            f"backend plugin interface, and {_describe_kinds()}"
        )
    if name in _VENDOR_LIBRARIES:
        raise NotImplementedError(
            f"the {name} backend is not installed; omit it to use tensmith's built-in kernels"
        )
    raise ValueError(f"this tensmith cannot compile for {name!r}; {_describe_kinds()}")


def _describe_kinds() -> str:
    return f"the kinds of target are {', '.join(KINDS)}"


def _check_options(entry: Entry) -> Entry:
    """Validates the options, and keeps those that the compiler uses."""
    kind = _get_kind(entry.kind)
    options = {}
    for key, value in entry.options.items():
        if key not in get_option_names(entry.kind):
            supported = ", ".join(f"-{option}" for option in kind.options) or "none"
            raise ValueError(
                f"-{key} is not an option of the target {entry.kind}; it has {supported}"
            )
        if key not in kind.options:
            warn(f"the target option -{key} has no effect: it is a hint for TVM")
        elif not value:
            raise ValueError(f"the target option -{key} needs a value, as in -{key}=...")
        elif key not in _ABI_NAMES:
            options[key] = value
        elif value not in _ABI_NAMES[key]:
            raise ValueError(
                f"-{key}={value} is not an ABI of x86-64 or AArch64 Linux; "
                f"the choices are {', '.join(_ABI_NAMES[key])}"
            )
    return Entry(entry.kind, options)


def _quote_value(value: str) -> str:
    if re.fullmatch(r"[\w+./:=-]+(,[\w+./:=-]+)*", value):
        return value
    return "'" + value.replace("'", "'\"'\"'") + "'"
