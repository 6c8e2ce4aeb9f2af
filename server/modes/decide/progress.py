"""Progress on standard error: a bar at a terminal, and a line now and then in a log."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from slotwise.server.modes.terminal import note

_SECONDS_BETWEEN_LINES = 5


@contextlib.contextmanager
def showing_progress(title: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with the number of rows that have just been finished."""
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bar = Progress(*columns, console=Console(stderr=True), transient=True)
    task, last_line = bar.add_task(title, total=total, completed=done), time.monotonic()

    def advance(rows: int) -> None:
        nonlocal last_line
        bar.advance(task, rows)
        if not sys.stderr.isatty() and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            note(f"{title}: {bar.tasks[0].completed:.0f} of {total}")
            last_line = time.monotonic()

    with bar if sys.stderr.isatty() else contextlib.nullcontext():
        yield advance
