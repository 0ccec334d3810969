"""Ctrl-C and SIGTERM, held back until the run is at a point from which it can save."""

import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_log = logging.getLogger(__name__)

# A third of what Kubernetes and Slurm allow between SIGTERM and SIGKILL by default.
GRACE_SECONDS = 10


class GracefulShutdown:
    """A first signal raises `KeyboardInterrupt` only where that is `allowed`, and a second one anywhere."""

    def __init__(self) -> None:
        self.signals = 0
        self._allowed = False
        self._overdue: threading.Timer | None = None

    @contextmanager
    def when_overdue(self, unblock: Callable[[], None]) -> Iterator[None]:
        """Call `unblock`, on another thread, if the block has not ended `GRACE_SECONDS` after a signal."""
        self._overdue = timer = threading.Timer(GRACE_SECONDS, unblock)
        try:
            yield
        finally:
            self._overdue = None
            timer.cancel()

    @contextmanager
    def listening(self) -> Iterator[None]:
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    stack.callback(signal.signal, number, signal.signal(number, self._hear))
            yield

    @contextmanager
    def allowed(self) -> Iterator[None]:
        """For waits during which the learner does not change."""
        before, self._allowed = self._allowed, True
        try:
            if self.signals:
                raise KeyboardInterrupt
            yield
        finally:
            self._allowed = before

    def _hear(self, *_: object) -> None:
        self.signals += 1
        if self._overdue and self.signals == 1:
            self._overdue.start()
        if self._allowed or self.signals > 1:
            raise KeyboardInterrupt
        _log.info("Stopping once the learner can save. Interrupt again to stop without saving.")
