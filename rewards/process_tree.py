"""Running a command so that nothing it starts outlives it, or outlives the process that ran it.

A killed process cannot clean up, and its descendants may leave its process group. So a *reaper* process
stands between the two. It adopts every orphan below it (on Linux; elsewhere it has only the process group),
and kills them all once either side has ended. The reaper is this file, run as a script, so it imports only
the standard library.
"""

import ctypes
import os
import resource
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

# Asks a reaper to kill everything now. It exits once all is gone. SIGTERM is passed on to the command.
KILL_ALL = signal.SIGUSR1

_CHECK_PARENT_SECONDS = 0.1
_HANDLED = {KILL_ALL, signal.SIGTERM, signal.SIGALRM}
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def with_reaper(command: Sequence[str]) -> list[str]:
    """Return a command line that runs `command` under a reaper, and exits with the command's status.

    The reaper watches the calling process, so that process must be the one to start the command line.
    """
    return [sys.executable, "-I", "-S", __file__, str(os.getpid()), *command]


def _main(parent: int, command: Sequence[str]) -> None:
    """Fork two nested reapers, and run the command below them."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _HANDLED)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if the job ignores it, `wait` would report no child's end
    _prctl(_PR_SET_PDEATHSIG, 0)  # Ray would have the kernel kill us at the moment that we are needed
    with suppress(PermissionError):  # it has a session already
        os.setsid()  # a signal to the job's process group must miss us
    # Twice, since the parent or Ray may kill the first reaper outright, and the second then cleans up.
    for end_child_with in (KILL_ALL, signal.SIGKILL):
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)
        reaper = os.getpid()
        if child := os.fork():
            _wait_and_reap(parent, child, end_child_with)
        os.setpgid(0, 0)
        parent = reaper
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _HANDLED)
    os.execvp(command[0], list(command))


def _wait_and_reap(parent: int, child: int, end_child_with: int) -> NoReturn:
    """Wait for the child, kill whatever is left, and exit as the child did."""

    def on_signal(number: int, _frame: object) -> None:
        with suppress(ProcessLookupError):
            if os.getppid() != parent or number == KILL_ALL:
                os.kill(child, end_child_with)
            elif number == signal.SIGTERM:
                os.kill(child, number)

    for number in _HANDLED:
        signal.signal(number, on_signal)
    signal.setitimer(signal.ITIMER_REAL, _CHECK_PARENT_SECONDS, _CHECK_PARENT_SECONDS)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _HANDLED)
    while (ended := os.wait())[0] != child:
        pass
    signal.pthread_sigmask(signal.SIG_BLOCK, _HANDLED)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child, signal.SIGKILL)
    _kill_orphans()
    if (status := os.waitstatus_to_exitcode(ended[1])) < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):  # SIGKILL has no handler
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        signal.raise_signal(-status)
    os._exit(status)


def _kill_orphans() -> None:
    """Kill every adopted process. Each death hands us its children, so this repeats until none is left."""
    while killed := [pid for pid in _children() if _kill(pid)]:
        for pid in killed:
            os.waitpid(pid, 0)


def _kill(pid: int) -> bool:
    """Send SIGKILL, and return whether that was permitted."""
    try:
        os.kill(pid, signal.SIGKILL)
    except PermissionError:  # it has become another user's
        return False
    return True


def _children() -> Iterator[int]:
    """Yield the ids of this process's children, from /proc."""
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):  # it has just ended
            if int((process / "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                yield int(process.name)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


if __name__ == "__main__":
    _main(int(sys.argv[1]), sys.argv[2:])
