"""What a run shows while it works, on stderr: a log for everyone, and bars where there is a terminal."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from rich import progress as bars
from rich.console import Console

from cluster.jobs.train.step_warnings import WINDOW, step_warnings
from cluster.jobs.train.tracking import Recorder
from sampling.run.directory import SampleDir

_log = logging.getLogger(__name__)

_REWARDED = (
    "reward {reward:.2f}  answered {answered:.0%}  entropy {entropy:.2f}  log-prob gap {logprob_gap:.0e}"
)
_IMITATED = "loss {loss:.3f}  entropy {entropy:.2f}"


@dataclass(frozen=True)
class Headway:
    """How far one benchmark has got on one checkpoint, in problems. `accuracy` is of those done."""

    benchmark: str
    step: int
    done: int
    total: int
    accuracy: float


class Progress:
    def __init__(self, done: int, steps: int, record: Recorder, warns: bool = True) -> None:
        console = Console(stderr=True)
        columns = bars.SpinnerColumn(), bars.TextColumn("{task.description}"), bars.BarColumn()
        self.display = bars.Progress(
            *columns,
            bars.TimeElapsedColumn(),
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
        self._training = self.display.add_task("Training", total=steps, completed=done)
        self._steps, self._record, self._warns = steps, record, warns
        self._history: list[Mapping[str, Any]] = []
        self._first_step_ended, self._taken = 0.0, 0
        self._warned: set[str] = set()

    @contextmanager
    def doing(self, what: str, announce: bool = True) -> Iterator[None]:
        if announce:
            _log.info("%s…", what)
        task = self.display.add_task(what, total=None)
        try:
            yield
        finally:
            self.display.remove_task(task)

    def step(self, metrics: Mapping[str, Any]) -> None:
        if not self._history:
            self._first_step_ended = time.monotonic()
        self._history.append(metrics)
        self._taken += 1
        del self._history[WINDOW:-WINDOW]
        self.display.update(self._training, completed=metrics["step"])
        pace = (time.monotonic() - self._first_step_ended + self._history[0]["seconds"]) / self._taken
        left = timedelta(seconds=round(pace * (self._steps - metrics["step"])))
        figures = (_IMITATED if metrics["reward"] is None else _REWARDED).format(**metrics)
        _log.info(f"step {metrics['step']}/{self._steps}  {figures}  {metrics['seconds']:.1f} s  {left} left")
        self._record(metrics["step"], metrics)
        for kind, sentence in step_warnings(self._history):
            if self._warns and kind not in self._warned:
                self._warned.add(kind)
                _log.warning("At step %d, %s", metrics["step"], sentence)

    def evaluated(self, headway: Headway, shelf: SampleDir) -> None:
        where = f"step-{headway.step} on {headway.benchmark}"
        if headway.done < headway.total:
            _log.info(f"{where}: {headway.done} of {headway.total} problems")
            return
        self._record(
            headway.step, {"guard" if shelf == "guard" else "eval": {headway.benchmark: headway.accuracy}}
        )
        if shelf != "guard":  # which says more of its own
            _log.info(f"{where}: accuracy {headway.accuracy:.1%}")
