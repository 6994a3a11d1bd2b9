"""Tuning records in JSON Lines, so that files can be concatenated."""

import json
import math
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tensmith._util.warnings import warn

VERSION = 1
_KEY = "tensmith_tuning"
_MAX_FILE_BYTES = 1 << 28

Path = str | os.PathLike[str]
Choices = Mapping[str, str]  # By knob, the candidate that overrides the cost model's.
TuningConfig = Mapping[str, Choices]  # By workload.

_CORRUPT = "that are not tuning records"
_NEWER = "from a later version of tensmith"
_FROM_TVM = "from Apache TVM, whose schedules tensmith lacks; `tvmc tune` writes new ones"


class Record(NamedTuple):
    target: str
    workload: str
    choices: Choices
    seconds: float  # The time of the workload's kernels in one call of the model.
    speedup: float  # Over the cost model's default choices.
    confirmed: bool  # Whether a second measurement confirmed it, with a faster model.


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and value.encode(errors="ignore").decode() == value


def _is_positive(value: Any) -> bool:
    return type(value) in (int, float) and 0 < value < math.ldexp(1, 100)


def _parse_record(line: bytes) -> Record | str:
    """Returns the record, or the reason to skip the line. Unknown keys are ignored."""
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError):
        return _CORRUPT
    if not isinstance(fields, dict):
        return _CORRUPT
    if _KEY not in fields:
        is_from_tvm = fields.keys() >= {"input", "config"} or fields.keys() >= {"i", "r"}
        return _FROM_TVM if is_from_tvm else _CORRUPT
    if fields[_KEY] != VERSION:
        return _NEWER if _is_positive(fields[_KEY]) else _CORRUPT
    record = Record._make(map(fields.get, Record._fields))
    is_valid = (
        isinstance(record.choices, dict)
        and all(map(_is_text, [*record[:2], *record.choices, *record.choices.values()]))
        and _is_positive(record.seconds)
        and _is_positive(record.speedup)
        and isinstance(record.confirmed, bool)
    )
    return record if is_valid else _CORRUPT


def _read_lines(path: Path) -> list[bytes]:
    with open(os.fspath(path), "rb") as file:
        content = file.read(_MAX_FILE_BYTES + 1)
    if len(content) > _MAX_FILE_BYTES:
        raise ValueError(
            f"{path} exceeds the limit of {_MAX_FILE_BYTES >> 20} MB for tuning records"
        )
    return [line for line in content.splitlines() if line.strip()]


def read_records(path: Path) -> list[Record]:
    parsed = list(map(_parse_record, _read_lines(path)))
    for reason, count in Counter(item for item in parsed if isinstance(item, str)).items():
        warn(f"{path}: ignoring {count} line(s) {reason}")
    return [item for item in parsed if isinstance(item, Record)]


def check_appendable(path: Path) -> None:
    if os.path.isdir(path) or not os.path.isdir(os.path.dirname(path) or "."):
        raise OSError(f"cannot write {path}: it must be a file in an existing directory")
    lines = _read_lines(path) if os.path.isfile(path) else []
    if lines and all(
        _parse_record(line) == _CORRUPT and _KEY.encode() not in line for line in lines
    ):
        raise ValueError(f"{path} is not a tuning records file; pass another --output")


def append_records(path: Path, records: Iterable[Record]) -> None:
    """Uses one write, so that concurrent runs do not interleave their lines."""
    text = "".join(json.dumps({_KEY: VERSION, **record._asdict()}) + "\n" for record in records)
    with open(path, "a+b") as file:
        # A killed run may have left a partial line.
        if file.tell() > 0 and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n":
            text = "\n" + text
        file.write(text.encode())


def find_best_records(records: Iterable[Record]) -> dict[str, dict[str, Record]]:
    """The best confirmed record, by target and then by workload."""
    best: dict[str, dict[str, Record]] = {}
    for record in sorted(records, key=lambda record: record.speedup):
        if record.confirmed:
            best.setdefault(record.target, {})[record.workload] = record
    return best


def get_configs_by_target(records: Iterable[Record]) -> dict[str, TuningConfig]:
    return {
        target: {workload: record.choices for workload, record in best.items()}
        for target, best in find_best_records(records).items()
    }


def read_optional_records(path: Path) -> list[Record]:
    try:
        return read_records(path)
    except FileNotFoundError:
        warn(f"compiling without tuning: {path} does not exist")
        return []


def warn_if_unused(records: list[Record], target: str, workloads: Iterable[str]) -> None:
    names = set(workloads)
    model_records = [record for record in records if record.workload in names]
    target_records = [record for record in model_records if record.target == target]
    if not records or any(record.confirmed for record in target_records):
        return
    if target_records:
        reason = "`tvmc tune` did not finish; run it again, and it resumes"
    elif model_records:
        reason = f"the records are for {model_records[0].target!r}, not {target!r}"
    else:
        reason = "the records are for another model, or for other input shapes"
    warn(f"compiling without tuning: {reason}")
