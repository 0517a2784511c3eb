"""A progress bar with speed and time left, on standard error and only on a terminal.

What a command waits for is said once, in a pipe too.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache

from modelintake.core.results import Progress, no_progress
from modelintake.core.text import printable, shorten
from modelintake.system import patience

# The columns that a label leaves for a short bar and its figures, so that all stays on one line.
_COUNTING, _WAITING = 46, 20


@contextmanager
def progress_bar() -> Iterator[Progress]:
    with ExitStack() as stack:
        stack.enter_context(patience.in_process(patience.Patience({}, cache(_say_waiting))))
        drawn = cache(lambda: stack.enter_context(_drawn()))  # most commands never report a step
        yield (lambda *report: drawn()(*report)) if sys.stderr and sys.stderr.isatty() else no_progress


def _say_waiting(what: str) -> None:
    with suppress(OSError):
        print(printable(f"Waiting {what}."), file=sys.stderr, flush=True)


@contextmanager
def _drawn() -> Iterator[Progress]:
    from rich import progress
    from rich.console import Console
    from rich.table import Column

    label = progress.TextColumn("{task.description}", markup=False)
    kinds = (progress.DownloadColumn, progress.TransferSpeedColumn, progress.TimeRemainingColumn)
    counting = [kind(table_column=Column(no_wrap=True)) for kind in kinds]  # only the bar gives way
    bar = progress.Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    showing: tuple[str, bool] | None = None

    def show(step: str, name: str, done: int, total: int) -> None:
        nonlocal showing
        room = bar.console.width - (_COUNTING if total else _WAITING) - len(step)
        words = f"{step} {shorten(printable(name), min(max(room, 8), 36))}"
        if (now := (words, bool(total))) != showing:
            showing = now
            for task in bar.task_ids:
                bar.remove_task(task)
            bar.columns = (
                label,
                progress.BarColumn(),
                *(counting if total else [progress.TimeElapsedColumn()]),
            )
            bar.add_task(now[0], total=total or None)
            bar.start()
        bar.update(bar.task_ids[0], completed=done, total=total or None)

    try:
        yield show
    finally:
        if showing:
            bar.stop()
