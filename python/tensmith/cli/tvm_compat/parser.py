"""An argparse parser that accepts TVM's command lines. All use of argparse's internals is here."""

import argparse
import os
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from tensmith._util.warnings import warn
from tensmith.compiler.frontends.sources import detect_format


class _TvmFlag(NamedTuple):
    action: argparse.Action
    reason: str
    is_rejected: bool
    rejected_values: Mapping[str, str]


class Parser(argparse.ArgumentParser):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.formatter_class = argparse.RawDescriptionHelpFormatter
        self.ignored_flags = self.add_argument_group("TVM compatibility (accepted, no effect)")
        self.takes_config = False
        # Flags whose value may start with a dash, which argparse would parse as a flag.
        self.dash_value_flags: set[str] = set()
        self._list_flags: set[str] = set()
        self._tvm_flags: list[_TvmFlag] = []
        self._rejected_patterns: dict[str, str] = {}
        self._raises = False

    def add_ignored_flag(
        self,
        *flags: str,
        reason: str,
        rejected_values: Mapping[str, str] | None = None,
        **options: Any,
    ) -> None:
        """Adds a no-op flag that warns. `rejected_values` gives reasons by value or NAME=."""
        if options.get("nargs") == "+":
            self._list_flags.update(flags)
            del options["nargs"]
        action = self.ignored_flags.add_argument(*flags, default=None, help=reason, **options)
        self._tvm_flags.append(_TvmFlag(action, reason, False, rejected_values or {}))

    def add_rejected_flag(self, *flags: str, reason: str, **options: Any) -> None:
        """Adds a flag that raises. `reason` should name the alternative."""
        action = self.add_argument(*flags, default=None, help=argparse.SUPPRESS, **options)
        self._tvm_flags.append(_TvmFlag(action, reason, True, {}))

    def reject_flag_pattern(self, pattern: str, reason: str) -> None:
        """Rejects the undeclared flags that match `pattern`."""
        self._rejected_patterns[pattern] = reason

    @property
    def _actions_by_flag(self) -> Mapping[str, argparse.Action]:
        # argparse has no public way to look up a flag.
        return self._option_string_actions

    def get_action(self, flag: str) -> argparse.Action | None:
        return self._actions_by_flag.get(flag)

    def get_rejection_reason(self, flag: str) -> str | None:
        families = self._rejected_patterns.items()
        return next((reason for pattern, reason in families if re.match(pattern, flag)), None)

    def check_tvm_flags(self, arguments: argparse.Namespace) -> None:
        ignored = []
        for action, reason, is_rejected, rejected_values in self._tvm_flags:
            flag, parsed = action.option_strings[-1], getattr(arguments, action.dest)
            if parsed is None:
                continue
            if is_rejected:
                raise NotImplementedError(f"{flag} is not supported: {reason}")
            for value in parsed if isinstance(parsed, list) else [parsed]:
                name = str(value).partition("=")[0].strip()
                if name in rejected_values:
                    raise NotImplementedError(
                        f"{flag} {name} is not supported: {rejected_values[name]}"
                    )
            ignored.append(f"{flag} has no effect: {reason}")
        for message in ignored:
            warn(message)

    def parse_or_raise(self, tokens: list[str]) -> argparse.Namespace:
        """For generated arguments: raises ValueError instead of printing the usage and exiting."""
        self._raises = True
        try:
            return self.parse_args(tokens)
        finally:
            self._raises = False

    def error(self, message: str) -> Any:
        if self._raises:
            raise ValueError(message)
        super().error(message)

    def parse_known_args(  # type: ignore[override]
        self, args: Iterable[str], namespace: Any = None
    ) -> tuple[Any, list[str]]:
        return super().parse_known_args(self._join_flag_values(list(args)), namespace)

    def _join_flag_values(self, tokens: list[str]) -> list[str]:
        """Joins to its flag each value that argparse would misparse."""
        joined = []
        while tokens and tokens[0] != "--":
            token = tokens.pop(0)
            name = token.partition("=")[0]
            flags = self._find_flags_with_prefix(name) if token.startswith("--") else []
            if not flags and (reason := self.get_rejection_reason(token)):
                raise NotImplementedError(f"{name} is not supported: {reason}")
            flag = flags[0] if len(flags) == 1 and "=" not in token else None
            if flag in self.dash_value_flags and tokens:
                token = f"{flag}={tokens.pop(0)}"
            elif flag in self._list_flags and tokens and not tokens[0].startswith("-"):
                token = f"{flag}={tokens.pop(0)}"
                while tokens and not tokens[0].startswith("-") and not _is_model_path(tokens[0]):
                    token += f",{tokens.pop(0)}"
            joined.append(token)
        return joined + tokens

    def _find_flags_with_prefix(self, prefix: str) -> list[str]:
        if self.get_action(prefix):
            return [prefix]
        return [flag for flag in self._actions_by_flag if flag.startswith(prefix)]


if TYPE_CHECKING:
    Commands: TypeAlias = argparse._SubParsersAction[Parser]
else:
    Commands = object


def _is_model_path(token: str) -> bool:
    return os.sep in token or detect_format(token) is not None or os.path.isfile(token)
