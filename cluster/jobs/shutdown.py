"""Ctrl-C and SIGTERM, held back until the job is at a point from which it can save."""

import asyncio
import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_log = logging.getLogger(__name__)


class GracefulShutdown:
    """A first signal raises `KeyboardInterrupt` only in an `interruptible` block, and a second anywhere."""

    def __init__(self) -> None:
        self.signals = 0
        self._interruptible: asyncio.Task[object] | None = None

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Take over both signals, in the running event loop. Only the main thread can."""
        loop = asyncio.get_running_loop()
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    stack.callback(signal.signal, number, signal.getsignal(number))
                    stack.callback(loop.remove_signal_handler, number)
                    loop.add_signal_handler(number, self._on_signal)
            yield

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Let a signal cut the block short. It is for waits during which the learner does not change."""
        if self.signals:
            raise KeyboardInterrupt
        task = asyncio.current_task()
        outer, self._interruptible = self._interruptible, task
        try:
            yield
        except asyncio.CancelledError:
            if not (task and self.signals == 1):
                raise
            task.uncancel()
            raise KeyboardInterrupt from None
        finally:
            self._interruptible = outer

    def _on_signal(self) -> None:
        self.signals += 1
        if self.signals > 1:
            raise KeyboardInterrupt
        if self._interruptible:
            self._interruptible.cancel()
        else:
            _log.info("Stopping once the learner can save. Interrupt again to stop without saving.")
