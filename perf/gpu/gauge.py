"""Watching the memory in use while a job runs, and comparing its peaks with the plan's."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self

import psutil
from ray._private.thirdparty import pynvml

from perf.gpu.trial import Trial

_GIB = 1 << 30
_MOST_EXCESS = 1.15


class Gauge:
    """Reads what the first GPU holds beyond what it did at the start, or with no GPU our processes' memory.

    `also` is called at each reading, on the same thread.
    """

    def __init__(self, on_gpu: bool, also: Callable[[], None] = lambda: None) -> None:
        self._readings: list[tuple[float, int]] = []
        self._used, self._also = _gpu_reader() if on_gpu else _main_memory_used, also
        self._before = self._used() if on_gpu else 0
        self._pause = 0.02 if on_gpu else 0.2
        self._stop, self._thread = threading.Event(), threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    def peak(self, start: float = 0, end: float = float("inf")) -> int:
        """Return the most that was in use between two times of `time.monotonic`, or 0 if none was read."""
        return max((used for at, used in self._readings if start <= at <= end), default=0)

    def _watch(self) -> None:
        while not self._stop.wait(self._pause):
            self._readings.append((time.monotonic(), self._used() - self._before))
            self._also()


def compare_with_plan(trial: Trial, name: str, planned: float, measured: float) -> None:
    """On a GPU the plan must err high, by at most 15%. On a CPU the figures are only recorded."""
    trial.record(
        **{f"{name}_gib": {"planned": round(planned / _GIB, 2), "measured": round(measured / _GIB, 2)}}
    )
    if trial.on_gpu:
        trial.check(
            measured <= planned <= _MOST_EXCESS * measured,
            f"{name}: the plan has {planned / _GIB:.1f} GiB, and {measured / _GIB:.1f} GiB was measured.",
        )


def _gpu_reader() -> Callable[[], int]:
    """NVML sees every process on the GPU, and takes none of its memory."""
    pynvml.nvmlInit()
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    by_index = first.isdigit()
    gpu = (
        pynvml.nvmlDeviceGetHandleByIndex(int(first)) if by_index else pynvml.nvmlDeviceGetHandleByUUID(first)
    )
    return lambda: pynvml.nvmlDeviceGetMemoryInfo(gpu).used


def _main_memory_used() -> int:
    total = 0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total
