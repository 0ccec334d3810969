"""How an actor tells the supervisor that it is alive, and whether its work is moving.

A thread in the actor looks at the process from outside the work, so no step of that work has to report.
"""

import json
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass
from inspect import isfunction
from itertools import count
from traceback import walk_stack
from types import FrameType
from typing import Any

import psutil
import ray
from ray.actor import ActorHandle

from actors.ray_internals import actor_id, kv_delete, kv_get, kv_put

BEAT_SECONDS = 2.0
# The least use in one beat that counts as work. Ray's own threads stay well under both.
_WORKING_CPU_SECONDS, _WORKING_IO_BYTES = 0.05 * BEAT_SECONDS, 100_000

_open_waits: list[object] = []


@dataclass(frozen=True)
class Heartbeat:
    """An actor's latest report. `restarts` counts the times that Ray has started it again."""

    restarts: int
    beats: int
    beats_with_progress: int
    is_in_call: bool


def with_heartbeat(actor_class: type) -> type:
    """Return a subclass of the same name whose instances send heartbeats for as long as they live."""

    def __init__(self: Any, *args: Any) -> None:
        threading.Thread(target=_beat, args=[actor_class], name="heartbeat", daemon=True).start()
        actor_class.__init__(self, *args)  # type: ignore[misc]

    return type(actor_class.__name__, (actor_class,), {"__init__": __init__})


def read_heartbeat(actor: ActorHandle) -> Heartbeat | None:
    """Return the actor's latest heartbeat, or None if it has sent none."""
    return _stored(f"heartbeat/{actor_id(actor)}")


def forget_heartbeat(actor: ActorHandle) -> None:
    """Delete the last heartbeat of an actor that has been killed."""
    kv_delete(f"heartbeat/{actor_id(actor)}")


@contextmanager
def waiting_for_others() -> Iterator[None]:
    """Count the block as progress: it waits for something that is supervised, or that has a deadline."""
    _open_waits.append(None)
    try:
        yield
    finally:
        _open_waits.pop()


def _stored(key: str) -> Heartbeat | None:
    return Heartbeat(*json.loads(stored)) if (stored := kv_get(key)) else None


def _beat(actor_class: type) -> None:
    key = f"heartbeat/{ray.get_runtime_context().get_actor_id()}"
    restarts = predecessor.restarts + 1 if (predecessor := _stored(key)) else 0
    probe, beats_with_progress = ProgressProbe(actor_class), 0
    for beats in count(1):
        is_in_call, has_progressed = probe.sample(on_gpu=_uses_gpu())
        beats_with_progress += has_progressed
        heartbeat = Heartbeat(restarts, beats, beats_with_progress, is_in_call)
        with suppress(ray.exceptions.RayError, OSError):  # the head node may be slow for a moment
            kv_put(key, json.dumps(astuple(heartbeat)).encode())
        time.sleep(BEAT_SECONDS)


class ProgressProbe:
    """Tells whether the threads that run a class's methods are getting anywhere."""

    def __init__(self, actor_class: type) -> None:
        members = (member for base in actor_class.__mro__ for member in vars(base).values())
        self._methods = {member.__code__ for member in members if isfunction(member)}
        self._process = psutil.Process()
        self._usage, self._childrens_usage = _usage([self._process]), (0.0, 0)

    def sample(self, on_gpu: bool) -> tuple[bool, bool]:
        """Return whether a method is running, and whether there has been progress since the last sample.

        A new call is progress, and so are file I/O and CPU time. But a stuck CUDA call spins a core. So on a
        GPU, CPU time counts only if Python has run as well, and that of child processes does not count.
        """
        is_in_call = is_new_call = has_python_run = False
        for innermost in sys._current_frames().values():
            call = next((frame for frame, _ in walk_stack(innermost) if frame.f_code in self._methods), None)
            if call:
                is_in_call, is_new_call = True, _is_new(call) or is_new_call
                has_python_run |= on_gpu and _is_new(innermost)
        has_progressed = is_in_call and (
            is_new_call
            or bool(_open_waits)
            or _has_worked(self._usage, _usage([self._process]), counts_cpu=has_python_run or not on_gpu)
            or self._have_children_worked(counts_cpu=not on_gpu)
        )
        self._usage = _usage([self._process])  # last, so that the cost of looking is not taken for work
        return is_in_call, has_progressed

    def _have_children_worked(self, counts_cpu: bool) -> bool:
        before, self._childrens_usage = self._childrens_usage, _usage(self._process.children(recursive=True))
        return _has_worked(before, self._childrens_usage, counts_cpu)


def _is_new(frame: FrameType) -> bool:
    """Whether this is the first time that a frame is seen.

    It is marked by clearing `f_trace_lines`, which only debuggers read. Keeping a reference to the frame
    would keep its tensors alive.
    """
    is_new, frame.f_trace_lines = frame.f_trace_lines, False
    return is_new


def _usage(processes: Iterable[psutil.Process]) -> tuple[float, int]:
    """Return the CPU seconds and the bytes of I/O that these processes have used so far."""
    seconds, io_bytes = 0.0, 0
    for process in processes:
        with suppress(psutil.Error, AttributeError, ValueError):  # it has ended, or the OS counts no I/O
            seconds += sum(process.cpu_times()[:4])
            io_bytes += sum(process.io_counters()[2:])
    return seconds, io_bytes


def _has_worked(before: tuple[float, int], after: tuple[float, int], counts_cpu: bool) -> bool:
    # A total falls when a child process ends, which is a sign of life too.
    seconds, io_bytes = abs(after[0] - before[0]), abs(after[1] - before[1])
    return io_bytes >= _WORKING_IO_BYTES or (counts_cpu and seconds >= _WORKING_CPU_SECONDS)


def _uses_gpu() -> bool:
    """Whether this process has started CUDA. It imports nothing, since torch may be half imported."""
    is_initialized = getattr(sys.modules.get("torch.cuda"), "is_initialized", None)
    return bool(is_initialized and is_initialized())
