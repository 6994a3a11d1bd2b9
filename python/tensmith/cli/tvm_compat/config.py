"""`--config`: settings in a JSON file, which act as flags that precede the command line's."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tensmith._util.files import read_json
from tensmith.cli.tvm_compat.parser import Parser

DIRECTORY_VARIABLE = "TVM_CONFIGS_JSON_DIR"
_INSTALLED_DIRECTORY = Path(__file__).resolve().parents[2] / "configs"
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_COMMENT_KEYS = ("_", "$", "//")
_KEYS_WITH_KIND = ("executor", "runtime")


def find_config(name: str | None) -> Path | None:
    """If `name` is None, only $TVM_CONFIGS_JSON_DIR can supply a default."""
    user_directory = os.environ.get(DIRECTORY_VARIABLE)
    if name is None:
        return _find_file(Path(user_directory), "default.json") if user_directory else None
    file = name if name.lower().endswith(".json") else f"{name}.json"
    if os.path.exists(file):
        return Path(file)
    directory = Path(user_directory) if user_directory else _INSTALLED_DIRECTORY
    config_path = _find_file(directory, file)
    if config_path is None:
        names = ", ".join(sorted({path.stem for path in directory.rglob("*.json")})) or "none"
        raise ValueError(
            f"there is no config {file} in the current directory or in {directory}, which has "
            f"{names}"
        )
    return config_path


def _find_file(directory: Path, file: str) -> Path | None:
    candidates = (Path(parent, file) for parent, _, _ in os.walk(directory))
    return min(filter(Path.is_file, candidates), key=lambda p: (len(p.parts), p), default=None)


def read_config(path: Path) -> Mapping[str, Any]:
    settings = read_json(path)
    if not isinstance(settings, dict):
        raise ValueError(f'{path} must contain one JSON object, such as {{"opt-level": 2}}')
    return settings


def to_flags(
    settings: Mapping[str, Any], command: Parser, others: Iterable[Parser] = ()
) -> list[str]:
    """Skips settings that only `others` accept, so that commands can share a config."""
    tokens = []
    for flag, value in _flatten_settings(settings):
        action = command.get_action(flag)
        if value is None or (action is None and any(other.get_action(flag) for other in others)):
            continue
        if flag in ("--help", "--config") or not (action or command.get_rejection_reason(flag)):
            raise ValueError(f"{flag[2:]!r} is not the name of a flag")
        if action is not None and action.nargs == 0:
            is_on = _BOOLEANS.get(str(value).lower())
            if is_on is None:
                raise ValueError(f"{flag[2:]!r} must be true or false, not {value!r}")
            tokens += [flag] * is_on
        else:
            tokens += [f"{flag}={text}" for text in _format_flag_values(flag, value)]
    return tokens


def _flatten_settings(settings: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if key.startswith(_COMMENT_KEYS):
            continue
        name = key.strip().lstrip("-").replace("_", "-")
        if name in _KEYS_WITH_KIND and isinstance(value, Mapping):
            if "kind" not in value:
                raise ValueError(f'{name!r} needs a "kind"')
            yield f"--{name}", value["kind"]
            options = (option for option in value if option != "kind")
            yield from _flatten_settings({f"{name}-{value['kind']}-{o}": value[o] for o in options})
        else:
            yield "--target" if name == "targets" else f"--{name}", value


def _format_flag_values(flag: str, value: Any) -> list[str]:
    """Returns the command-line text of `value` for each occurrence of `flag`."""
    if not isinstance(value, Mapping | list | tuple):
        return [str(int(value) if isinstance(value, float) and value.is_integer() else value)]
    if flag in ("--target", "--target-host"):
        return [json.dumps(value)]
    if not value:
        return []
    if isinstance(value, Mapping):
        if flag in ("--input-shapes", "--input-values"):
            return [" ".join(f"{name}:{json.dumps(item)}" for name, item in value.items())]
        return [f"{name}={item}" for name, item in value.items()]
    if flag == "--pass-config":
        return list(map(str, value))
    is_spaced = flag in ("--cross-compiler-options", "--input-shapes", "--input-values")
    return [(" " if is_spaced else ",").join(map(str, value))]
