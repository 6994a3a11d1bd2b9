"""Which operators of a `torch.compile` graph are compiled, and which fall back to PyTorch."""

import contextlib
import dataclasses
import enum
import logging
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_LOGGER = logging.getLogger("tensmith")
_MAX_LOGGED_OPERATORS = 12
_MAX_LOGGED_DETAIL_LENGTH = 300


class FallbackReason(enum.Enum):
    NO_CONVERTER = "no converter"
    ARGUMENTS = "unsupported arguments"
    TENSOR_TYPE = "unsupported dtype, layout or device"
    RANDOM = "random"
    STORAGE_ACCESS = "addresses the storage"
    GRADIENTS = "gradients may be needed"
    ALIASING = "input aliasing differs from the traced call"
    TRACING_ERROR = "tracing error"
    COMPILER_ERROR = "compiler error"
    RUNTIME_ERROR = "runtime error"

    @property
    def is_error(self) -> bool:
        """Whether the fallback comes from an unexpected failure, not from a known limit."""
        cls = FallbackReason
        return self in (cls.TRACING_ERROR, cls.COMPILER_ERROR, cls.RUNTIME_ERROR)


class Fallback(NamedTuple):
    operator: str  # Such as "aten.erfinv.default".
    reason: FallbackReason
    detail: str = ""


@dataclasses.dataclass(eq=False)
class GraphReport:
    """Has one entry per graph node, except for size arithmetic, assertions and trailing views.

    Partitions are compiled in their first call, so the report is complete only after that.
    """

    compiled_operators: list[str] = dataclasses.field(default_factory=list)
    fallbacks: list[Fallback] = dataclasses.field(default_factory=list)
    partition_count: int = 0
    logged_count: int = dataclasses.field(default=0, repr=False)

    def record_failure(
        self, operators: Iterable[str], reason: FallbackReason, detail: str = ""
    ) -> None:
        """Moves `operators` from `compiled_operators` to `fallbacks`."""
        for name in list(operators):
            if name in self.compiled_operators:
                self.compiled_operators.remove(name)
            self.fallbacks.append(Fallback(name, reason, detail))

    def log_new_fallbacks(self) -> None:
        """Logs one line for all fallbacks that were added since the previous call."""
        fallbacks, self.logged_count = self.fallbacks[self.logged_count :], len(self.fallbacks)
        if not fallbacks:
            return
        groups: dict[tuple[FallbackReason, str], dict[str, None]] = {}
        for name, reason, detail in fallbacks:
            groups.setdefault((reason, detail), {})[name] = None
        _LOGGER.warning(
            "tensmith: %d of %d operators fall back to PyTorch: %s",
            len(fallbacks),
            len(self.fallbacks) + len(self.compiled_operators),
            "; ".join(_format_group(list(names), *key) for key, names in groups.items()),
        )


def _format_group(operators: list[str], reason: FallbackReason, detail: str) -> str:
    names = ", ".join(operators[:_MAX_LOGGED_OPERATORS])
    if len(operators) > _MAX_LOGGED_OPERATORS:
        names += f" and {len(operators) - _MAX_LOGGED_OPERATORS} more"
    detail = " ".join(detail.split())[:_MAX_LOGGED_DETAIL_LENGTH]
    return f"{names} ({reason.value}{': ' if detail else ''}{detail})"


def format_error(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


_collectors: dict[int, list[GraphReport]] = {}


@contextlib.contextmanager
def collect_reports() -> Iterator[list[GraphReport]]:
    """Yields a list that receives a report for each graph that is captured inside the block."""
    reports: list[GraphReport] = []
    _collectors[id(reports)] = reports
    try:
        yield reports
    finally:
        del _collectors[id(reports)]


def publish_report(report: GraphReport) -> None:
    for reports in list(_collectors.values()):
        reports.append(report)
