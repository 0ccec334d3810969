"""The supervisor, which keeps every job's actors alive.

`SupervisedActor` replaces an actor that has died. `Supervisor` watches heartbeats and kills an actor that
hangs, so that a hang becomes a death and is mended in the same way.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.actor import ActorHandle
from ray.exceptions import GetTimeoutError, RayError, TaskCancelledError

from actors.failures import MAX_FAILURES, cause_of, error_summary, giving_up, raise_if_permanent
from actors.heartbeat import BEAT_SECONDS, Heartbeat, forget_heartbeat, read_heartbeat
from actors.ray_internals import actor_id, is_dead, is_restarting, kv_delete, kv_get, kv_put
from sampling.records.errors import UsageError

_log = logging.getLogger(__name__)

# How often a coroutine checks on an actor that is starting on another thread.
POLL_SECONDS = 0.02
# An actor that is loading its model may wait, idle, for another's download or for a cold disk.
_STARTING_ALLOWANCE = 12
# The share of `hang_seconds` after which an actor is reported as unwell.
_UNWELL_SHARE = 0.4


class ActorReplaced(Exception):
    """The actor died during a call. Its successor knows nothing of what it had been told."""


class NoNodeError(UsageError):
    """No node had room for an actor within the time that the recipe allows."""


@dataclass
class _Watch:
    """The heartbeats of actors that work together, and how long they have been a cause for concern."""

    actors: Sequence[ActorHandle]
    is_starting: bool
    heartbeats: dict[int, Heartbeat] = field(default_factory=dict)
    silent_seconds: dict[int, float] = field(default_factory=dict)
    stalled_seconds: float = 0.0
    is_reported: bool = False

    def update(self, name: str, elapsed: float) -> float:
        """Read the heartbeats, and return for how long one actor has been frozen or all have been stuck."""
        is_in_call = has_progressed = False
        for index, actor in enumerate(self.actors):
            before, now = self.heartbeats.get(index), read_heartbeat(actor)
            if now is None:
                continue
            if now.restarts > (before.restarts if before else 0):
                _log.warning("Replaced %s, which had died. Its work was done again.", name)
            self.heartbeats[index] = now
            if is_dead(actor) or is_restarting(actor):
                self.silent_seconds[index] = 0
                continue
            self.silent_seconds[index] = self.silent_seconds.get(index, 0) + elapsed if now == before else 0
            is_in_call |= now.is_in_call
            has_progressed |= not before or now.beats_with_progress != before.beats_with_progress
        self.stalled_seconds = self.stalled_seconds + elapsed if is_in_call and not has_progressed else 0
        return max([self.stalled_seconds, *self.silent_seconds.values()])


class Supervisor:
    """Kills actors that make no progress for `hang_seconds`. It works on threads, under any event loop.

    Use it as a context manager. Call `stop`, and then end the actors, before leaving the block.
    """

    def __init__(self, hang_seconds: float) -> None:
        self.stopped = threading.Event()
        self._hang_seconds = hang_seconds
        self._watches: dict[str, _Watch] = {}
        self._threads: list[threading.Thread] = []

    def __enter__(self) -> "Supervisor":
        self.spawn(self._monitor)
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        for thread in self._threads:  # none may call Ray once it has been shut down
            thread.join()
        with suppress(RayError, OSError):
            kv_delete()

    def stop(self) -> None:
        """Replace no more actors, since the job is ending."""
        self.stopped.set()

    def spawn(self, work: Callable[[], None]) -> None:
        """Run `work` on a thread that is waited for at the end."""
        thread = threading.Thread(target=work, daemon=True)
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        thread.start()

    def watch(self, name: str, actors: Sequence[ActorHandle], is_starting: bool = False) -> None:
        """Watch actors that work together, and kill any others that went by this name.

        The progress of one counts for all, since a rank may wait long for a slower one.
        """
        before, self._watches[name] = self._watches.get(name), _Watch(actors, is_starting)
        for actor in before.actors if before else ():
            if actor not in actors:
                ray.kill(actor)
                forget_heartbeat(actor)

    def _monitor(self) -> None:
        checked = time.monotonic()
        is_last_round = False  # which tells of a restart in the job's last seconds
        while not is_last_round:
            is_last_round = self.stopped.wait(BEAT_SECONDS)
            # If this process was itself suspended, so may the actors have been.
            elapsed, checked = min(time.monotonic() - checked, 2 * BEAT_SECONDS), time.monotonic()
            for name, watch in list(self._watches.items()):
                with suppress(RayError, OSError):  # the head node may be slow for a moment
                    self._check(name, watch, elapsed)

    def _check(self, name: str, watch: _Watch, elapsed: float) -> None:
        seconds = watch.update(name, elapsed)
        limit = self._hang_seconds * (_STARTING_ALLOWANCE if watch.is_starting else 1)
        if seconds >= _UNWELL_SHARE * limit:
            _report_problem(watch.actors, f"{name} has made no progress for {seconds:.0f} seconds")
            watch.is_reported = True
        elif watch.is_reported and not any(map(is_dead, watch.actors)):
            _report_problem(watch.actors, "")
            watch.is_reported = False
        if seconds >= limit:
            _log.warning("Ending %s, which hangs: it has made no progress for %.0f seconds.", name, seconds)
            watch.stalled_seconds, watch.silent_seconds = 0, {}
            watch.is_reported = False  # the report stands, since a frozen process takes seconds to kill
            for actor in watch.actors:
                ray.kill(actor, no_restart=False)  # so that Ray restarts a stateless one


class SupervisedActor:
    """An actor, or several that live and die together, for which a successor is started when it fails.

    `create` returns the new actors, and may raise `NoNodeError`. `initialise` loads their model, and blocks.
    That is not their constructor's job, so that a failure reaches the caller as itself and not as a death.
    `oom_hint` says how they could use less memory. Waiting `schedule_timeout` seconds for a node makes them
    `unscheduled`.
    """

    def __init__(
        self,
        supervisor: Supervisor,
        name: str,
        create: Callable[[], Sequence[ActorHandle]],
        initialise: Callable[[Sequence[ActorHandle]], object],
        oom_hint: str,
        schedule_timeout: float,
    ) -> None:
        self.name, self.oom_hint = name, oom_hint
        self.handles: Sequence[ActorHandle] = ()
        self.unscheduled: NoNodeError | None = None
        self._supervisor: Supervisor | None = supervisor
        self._create, self._initialise, self._schedule_timeout = create, initialise, schedule_timeout
        self._state = "down"
        self._failures, self._has_run = 0.0, False
        self._permanent_failure: Exception | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Only the driver can place actors, so a copy in another process replaces none."""
        return vars(self) | dict.fromkeys(("_supervisor", "_create", "_initialise"))

    def start(self) -> None:
        """Begin to start the actor in the background, unless it is already up or on its way."""
        if self._state == "down" and self._supervisor and not self._permanent_failure:
            self._state = "starting"
            self._supervisor.spawn(self._keep_starting)

    def is_ready(self) -> bool:
        """Whether it can take calls. Raises if it has failed in a way that no successor can mend."""
        if self._permanent_failure:
            raise self._permanent_failure
        return self._state == "ready"

    async def wait_until_ready(self) -> None:
        """Start the actor if need be, and wait for it. Raises `NoNodeError` if it finds no node in time."""
        while not self.is_ready():
            self.start()
            if self.unscheduled:
                raise self.unscheduled
            await asyncio.sleep(POLL_SECONDS)

    async def call(self, method: str, *args: Any) -> Any:
        """Call a method of the first actor. Raises `ActorReplaced` if that dies."""
        await self.wait_until_ready()
        with self.replaced_on_failure() as actor:
            return await getattr(actor, method).remote(*args)

    async def call_with_retry(self, method: str, *args: Any) -> Any:
        """Make a call that a successor can answer just as well."""
        while True:
            with suppress(ActorReplaced):
                return await self.call(method, *args)

    @contextmanager
    def replaced_on_failure(self) -> Iterator[ActorHandle]:
        """Give the ready actor's handle. If Ray raises in the block, start a successor."""
        handles = self.handles
        if self._state != "ready":
            raise ActorReplaced(f"{self.name} died")
        try:
            yield handles[0]
        except RayError as error:
            if isinstance(cause_of(error), TaskCancelledError):  # by a client that has left
                raise
            if handles is self.handles:  # or another call has already seen to it
                self.replace(error)
            raise ActorReplaced(error_summary(error)) from error

    def replace(self, error: RayError) -> None:
        """Kill the actor, which has failed with `error`, and start a successor if one could do better."""
        self.retire(error)
        self.start()

    def retire(self, error: RayError) -> None:
        """Kill the actor, which has failed with `error`. Raises unless a successor could do better."""
        raise_if_permanent(error, self.name, self.oom_hint)
        if self._supervisor is None:
            ray.kill(self.handles[0])  # it may only have lost a process of its own: let the driver see it die
            raise UsageError(f"The server is replacing {self.name}, which died. Ask again soon.") from error
        self._state = "down"
        self._discard(error)

    def made_progress(self) -> None:
        """Forgive its failures so far. Only failures in a row, with no work done in between, end a job."""
        self._failures = 0

    def problem(self) -> str | None:
        """Return what the supervisor has found wrong with the actor, if anything. A copy may ask too."""
        return (kv_get(f"problem/{actor_id(self.handles[0])}") or b"").decode() or None

    def _discard(self, error: RayError) -> None:
        assert self._supervisor
        _report_problem(self.handles, f"{self.name} died, and is being replaced")
        self.handles = ()
        self._supervisor.watch(self.name, ())
        # Until Ray notices that a node has died, it may place the successor there too.
        self._failures += 1 if self._has_run else 0.5
        self._has_run = False
        if self._failures >= MAX_FAILURES:
            self._permanent_failure = giving_up(error, self.name, self.oom_hint)
            raise self._permanent_failure from error
        _log.warning("Replacing %s, whose unfinished work is done again: %s", self.name, error_summary(error))

    def _keep_starting(self) -> None:
        """Try until the actor is ready, it has failed for good, or the job ends."""
        assert self._supervisor
        try:
            while self._state != "ready" and not self._supervisor.stopped.is_set():
                try:
                    self._try_to_start(self._supervisor)
                except NoNodeError as error:
                    if not self.unscheduled:
                        _log.warning(
                            "There is no node for %s. The job does without it, if it can.", self.name
                        )
                    self.unscheduled = error
                except RayError as error:
                    if not self._supervisor.stopped.is_set():
                        raise_if_permanent(error, self.name, self.oom_hint)
                        self._discard(error)
        except Exception as error:  # it is raised to whoever next wants the actor
            self._permanent_failure = error

    def _try_to_start(self, supervisor: Supervisor) -> None:
        if not self.handles:
            self.handles = self._create()
            supervisor.watch(self.name, self.handles, is_starting=True)
        try:
            ray.get([actor.__ray_ready__.remote() for actor in self.handles], timeout=self._schedule_timeout)
        except GetTimeoutError:
            raise NoNodeError(
                f"In {self._schedule_timeout:.0f} seconds Ray found no node for {self.name}. Add one and run "
                "again, or raise cluster.wait_seconds."
            ) from None
        self.unscheduled, self._has_run = None, True
        self._initialise(self.handles)
        supervisor.watch(self.name, self.handles)
        self._state = "ready"


def call_start(*args: Any) -> Callable[[Sequence[ActorHandle]], object]:
    """Return an `initialise` that calls a lone actor's `start` method with these arguments."""
    return lambda actors: ray.get(actors[0].start.remote(*args))


def _report_problem(actors: Sequence[ActorHandle], problem: str) -> None:
    for actor in actors:
        kv_put(f"problem/{actor_id(actor)}", problem.encode())
