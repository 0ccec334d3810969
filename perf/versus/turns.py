"""A job in a child process that works only in its turn: starting up, then each step, then ending."""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

# Ends a turn with its figures, and returns when the next one begins.
Pause = Callable[[dict[str, float]], None]


@dataclass(frozen=True)
class Turn:
    seconds: float
    peak_bytes: int
    figures: dict[str, float]


class Side:
    def __init__(self, job: Callable[..., None], *arguments: Any) -> None:
        """`job` is called with a `Pause` and the arguments."""
        spawn = multiprocessing.get_context("spawn")
        self._pipe, self._far_end = spawn.Pipe()
        self._process = spawn.Process(target=_work, args=(job, self._far_end, *arguments))

    def take_turn(self) -> Turn:
        started = time.perf_counter()
        if self._process.pid is None:
            self._process.start()
            self._far_end.close()
        else:
            self._pipe.send("go")
        try:
            figures = self._pipe.recv()
        except EOFError:
            raise SystemExit("A side has failed.") from None
        return Turn(time.perf_counter() - started, self._peak_bytes(), figures)

    def end(self) -> Turn:
        """Its processes go as it ends, so their memory is read while it lasts."""
        started, peak = time.perf_counter(), 0
        self._pipe.send("go")
        while self._process.is_alive():
            peak = max(peak, self._peak_bytes())
            self._process.join(1)
        if self._process.exitcode:
            raise SystemExit("A side has failed.")
        return Turn(time.perf_counter() - started, peak, {})

    def close(self) -> None:
        self._pipe.close()  # which ends a side that is waiting for its turn
        if self._process.is_alive():
            self._process.terminate()
            self._process.join()

    def _peak_bytes(self) -> int:
        """The sum of all its processes' peaks, with the pages that they share counted once."""
        total = 0
        with suppress(psutil.Error):
            top = psutil.Process(self._process.pid)
            for process in (top, *top.children(recursive=True)):
                with suppress(psutil.Error, OSError, IndexError):
                    memory, status = (
                        process.memory_full_info(),
                        Path(f"/proc/{process.pid}/status").read_text(),
                    )
                    total += memory.pss + 1024 * int(status.split("VmHWM:")[1].split()[0]) - memory.rss
        return total


def _work(job: Callable[..., None], pipe: Connection, *arguments: Any) -> None:
    def pause(figures: dict[str, float]) -> None:
        pipe.send(figures)
        pipe.recv()

    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    job(pause, *arguments)
