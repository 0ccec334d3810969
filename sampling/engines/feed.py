"""Weights arrive over many remote calls, and an engine must get them all in one."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from threading import Semaphore
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

Weights = Iterable[tuple[str, "torch.Tensor"]]


class WeightStream:
    """Runs `load` on a thread. What it raises is raised by the next call here."""

    def __init__(self, load: Callable[[Weights], None]) -> None:
        self._queue: SimpleQueue[Weights | bool] = SimpleQueue()
        self._wanted = Semaphore(0)
        thread = ThreadPoolExecutor(1)
        self._loading = thread.submit(load, self._weights())
        self._loading.add_done_callback(lambda _, wanted=self._wanted: wanted.release())  # type: ignore[misc]
        thread.shutdown(wait=False)

    def put(self, weights: Weights) -> None:
        """Waits until `load` has used up the earlier weights, so that they do not pile up."""
        if not self._loading.done():
            self._wanted.acquire()
        if self._loading.done():
            self._loading.result()
        else:
            self._queue.put(weights)

    def finish(self) -> None:
        self._queue.put(True)
        self._loading.result()

    def abandon(self) -> None:
        """`load` gets an error in place of the remaining weights."""
        self._queue.put(False)
        self._loading.exception()

    def _weights(self) -> Iterator[tuple[str, "torch.Tensor"]]:
        self._wanted.release()
        while not isinstance(weights := self._queue.get(), bool):
            yield from weights
            self._wanted.release()
        if not weights:
            raise ConnectionAbortedError("The new weights stopped coming")
