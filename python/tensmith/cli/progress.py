"""Progress indicators, shown only on a terminal."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def show_spinner(description: str) -> Iterator[None]:
    """Shows a transient spinner and the elapsed time on stderr."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    console = Console(stderr=True, soft_wrap=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as progress:
        progress.add_task(description, total=None)
        yield


@contextlib.contextmanager
def show_progress_bar(
    unit: str, total: int | None, initial_count: int
) -> Iterator[Callable[[int, int], None]]:
    """Shows a bar on stderr. Yields a callback that takes the `unit` count and the amount done."""
    if not sys.stderr.isatty():
        yield lambda _count, _done: None
        return
    from rich import progress as columns
    from rich.console import Console

    with columns.Progress(
        columns.BarColumn(),
        columns.TaskProgressColumn(),
        columns.TextColumn(f"{{task.fields[count]:,}} {unit}, {{task.fields[rate]:,.0f}} a second"),
        columns.TimeElapsedColumn(),
        columns.TimeRemainingColumn(),
        console=Console(stderr=True),
        refresh_per_second=4,
        transient=True,
        redirect_stdout=False,
    ) as progress:
        task = progress.add_task(unit, total=total, count=initial_count, rate=0)
        start = last_update = time.monotonic()

        def update_progress(count: int, done: int) -> None:
            nonlocal last_update
            if (now := time.monotonic()) - last_update > 0.1:
                last_update, rate = now, (count - initial_count) / (now - start)
                progress.update(task, completed=done, count=count, rate=rate)

        yield update_progress
