"""The parent's side of the worker processes in which math-verify runs."""

import os
import signal
import threading

from rewards.child import Child, ChildDiedError

MAX_WORKERS = min(
    8, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
)


class ComparisonError(Exception):
    """A worker failed on one comparison, for a reason other than its deadline."""


class SymbolicPool:
    """Workers start when every other one is busy, and are replaced when they die. Any thread may call."""

    def __init__(self) -> None:
        self._forget()
        os.register_at_fork(after_in_child=self._forget)

    def compare(self, answer: str, gold: str) -> bool | None:
        """Whether the two are equal, or None if the deadline passed first."""
        with self._places:
            worker = self._idle_worker()
            try:
                same = worker.ask((answer, gold))
            except ChildDiedError as death:
                worker.close()
                if death.status == -signal.SIGPROF:
                    return None
                same = None
            else:
                self.idle.append(worker)
        if same is None:
            raise ComparisonError(f"could not compare {answer!r} with {gold!r}")
        return same

    def _forget(self) -> None:
        self._places = threading.Semaphore(MAX_WORKERS)
        self.idle: list[Child] = []

    def _idle_worker(self) -> Child:
        try:
            while not (worker := self.idle.pop()).is_alive():
                worker.close()
        except IndexError:
            worker = Child("rewards.symbolic_worker")
            try:
                worker.ask(("1", "1"))
            except ChildDiedError:
                raise RuntimeError(
                    "The maths grader did not start. Its own error is on standard error."
                ) from None
        return worker
