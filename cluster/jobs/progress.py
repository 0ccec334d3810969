"""What every job shows while it works, on stderr: bars on a terminal, and otherwise a line now and then."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    SpinnerColumn,
    TaskID,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

_log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30


@contextmanager
def counting(things: str, total: int | None, logged: bool = True) -> Iterator[Callable[[int], None]]:
    """Show how many `things` are done. Gives a function that is told of so many more.

    It is not `logged` where the caller writes lines of its own.
    """
    done, last_line = 0, time.monotonic()

    def count() -> str:
        return f"{done:,} of {total:,}" if total else f"{done:,}"

    with _bar(things.capitalize(), total) as task:

        def advance(more: int) -> None:
            nonlocal done, last_line
            done += more
            _display().update(task, completed=done, count=count())
            if logged and _display().disable and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                _log.info(f"{count()} {things}")

        advance(0)
        yield advance


@contextmanager
def doing(what: str, logged: bool = True) -> Iterator[None]:
    """Show that something of unknown length is under way."""
    if logged:
        _log.info("%s…", what)
    with _bar(what, None):
        yield


@contextmanager
def _bar(description: str, total: int | None) -> Iterator[TaskID]:
    """Add a bar to the one display, which is on the screen for as long as it has any."""
    display = _display()
    task = display.add_task(description, total=total, count="")
    display.start()
    try:
        yield task
    finally:
        display.remove_task(task)
        if not display.tasks and not display.disable:
            display.stop()


@cache
def _display() -> Progress:
    console = Console(stderr=True)
    name, count = (TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[count]}"))
    columns = SpinnerColumn(), name, BarColumn(), count, TimeElapsedColumn(), TimeRemainingColumn()
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
