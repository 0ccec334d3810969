"""The parent's side of the child process that compares maths."""

import atexit
import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path


class ComparisonError(Exception):
    """The child process failed on one comparison, for a reason other than its deadline."""


class SymbolicProcess:
    """A `rewards.symbolic_worker`, started at first use and again after it dies. Threads take turns."""

    _child: subprocess.Popen[bytes] | None

    def __init__(self) -> None:
        self._forget()
        os.register_at_fork(after_in_child=self._forget)
        atexit.register(self.close)

    def compare(self, answer: str, gold: str) -> bool | None:
        """Whether the two are equal, or None if the deadline passed first."""
        with self._lock:
            try:
                child = self._running_child()
                reply = _exchange(child, json.dumps([answer, gold]))
            except BaseException:
                self.close()  # after an interrupt, a late reply would answer the next question
                raise
            if not reply and child.wait() == -signal.SIGPROF:
                return None
            same = json.loads(reply or "null")
            if same is None:
                raise ComparisonError(f"could not compare {answer!r} with {gold!r}")
            return same

    def close(self) -> None:
        """Ends the child process, if there is one."""
        child, self._child = self._child, None
        if child is not None:
            with contextlib.suppress(BrokenPipeError), child:
                child.kill()

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._child = None

    def _running_child(self) -> subprocess.Popen[bytes]:
        if self._child is not None and self._child.poll() is None:
            return self._child
        self.close()
        # -P and this path order keep a user's own rewards.py from hiding the package.
        paths = [str(Path(__file__).resolve().parents[1]), os.environ.get("PYTHONPATH")]
        child = self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", "rewards.symbolic_worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))},
            start_new_session=True,  # Ctrl-C is the parent's to handle
        )
        assert child.stdout is not None
        if child.stdout.readline() != b"ready\n":
            raise RuntimeError("The maths grader did not start. Its own error is on standard error.")
        return child


def _exchange(child: subprocess.Popen[bytes], request: str) -> bytes:
    """The child's reply, which is empty if it died."""
    assert child.stdin is not None
    assert child.stdout is not None
    with contextlib.suppress(BrokenPipeError):
        child.stdin.write(request.encode() + b"\n")
        child.stdin.flush()
    return child.stdout.readline()
