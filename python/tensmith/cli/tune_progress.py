"""The progress of `tvmc tune`: a line for each task."""

import sys
import time

from tensmith.tools.tuning.search import Task
from tensmith.tools.tuning.session import Session


class TaskProgress:
    """Updates in place on a terminal. Otherwise, prints each line when its task ends."""

    def __init__(self, session: Session, start_time: float) -> None:
        self._session, self._start_time = session, start_time
        self._lines = dict.fromkeys(session.tasks, "")
        self._ended: set[Task] = set()
        self._live = None
        if sys.stdout.isatty():
            from rich.console import Console
            from rich.live import Live

            self._live = Live(console=Console(highlight=False), auto_refresh=False)

    def __enter__(self) -> "TaskProgress":
        if self._live:
            self._live.start()
        self.update_lines()
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self.update_lines(is_finished=failure is None)
        if self._live:
            self._live.stop()

    def update_lines(self, is_finished: bool = False) -> None:
        for number, task in enumerate(self._lines, 1):
            if task in self._ended:
                continue
            has_ended = is_finished or not self._session.is_active(task)
            self._lines[task] = self._format_line(number, task, has_ended)
            if has_ended:
                self._ended.add(task)
                if not self._live:
                    print(self._lines[task], flush=True)
        if self._live:
            self._live.update("\n".join(self._lines.values()), refresh=True)

    def _format_line(self, number: int, task: Task, has_ended: bool) -> str:
        rate = task.cost.operations / (task.cost.seconds or 1) / 1e9
        planned = task.trials + (0 if has_ended else len(task.list_untried_choices()))
        return (
            f"[Task {number:2}/{len(self._lines):2}] Current/Best: "
            f"{rate * task.latest_speedup:6.1f}/{rate * task.speedup:6.1f} GFLOPS | "
            f"Progress: ({task.trials}/{planned}) | {time.monotonic() - self._start_time:.0f} s"
            + (" Done." if has_ended else "")
        )
