"""Progress through a number of things: a bar on a terminal, and otherwise a line now and then."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

_log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30


@contextmanager
def counting(things: str, total: int | None) -> Iterator[Callable[[int], None]]:
    console = Console(stderr=True)
    columns = *bars.Progress.get_default_columns(), bars.MofNCompleteColumn()
    with bars.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as display:
        task, logged = display.add_task(things.capitalize(), total=total), time.monotonic()

        def advance(count: int) -> None:
            nonlocal logged
            display.advance(task, count)
            if not console.is_terminal and time.monotonic() - logged > _SECONDS_BETWEEN_LINES:
                logged = time.monotonic()
                _log.info(f"{display.tasks[0].completed:,.0f}{f' of {total:,}' if total else ''} {things}")

        yield advance
