"""A place in a job that is kept filled: when its actor dies, another is started."""

import asyncio
import logging
import re
from collections.abc import Callable
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from sampling.records.errors import UsageError

_log = logging.getLogger(__name__)

_DEATHS = 3
_PLACEMENT_SECONDS = 180
_OUT_OF_MEMORY = re.compile(
    r"out of memory|MemoryError|(can't|cannot) allocate memory|bad_alloc", re.IGNORECASE
)


class Replaced(Exception):
    """The actor died. Its successor knows nothing of what it had been told."""


class Seat:
    """`hire` makes an actor, whose `start` is given `args`. `thrift` says how it could use less memory."""

    def __init__(
        self, role: str, hire: Callable[[], ray.actor.ActorHandle], args: tuple[Any, ...], thrift: str
    ):
        self._role, self._args, self._thrift = role, args, thrift
        self._hire: Callable[[], ray.actor.ActorHandle] | None = hire
        self._deaths = 0
        self._fill(hire)

    def __getstate__(self) -> dict[str, Any]:
        """Only the driver can place actors, so a copy in another process replaces none."""
        return vars(self) | {"_hire": None, "_args": ()}

    async def call(self, method: str, *args: Any) -> Any:
        """Raises `Replaced`, for an actor that keeps state between calls."""
        actor, starting = self._actor, self._starting
        try:
            if starting:
                await self._wait_for_start(*starting)
                self._starting = None if actor is self._actor else self._starting
            return await getattr(actor, method).remote(*args)
        except RayTaskError as error:
            if _OUT_OF_MEMORY.search(repr(error.cause)) and not isinstance(error.cause, UsageError):
                raise UsageError(f"The {self._role} ran out of memory. {self._thrift}") from error
            raise
        except RayError as error:
            if actor is self._actor:
                self._replace(error)
            raise Replaced from error

    async def ask(self, method: str, *args: Any) -> Any:
        """A call that any actor in this seat can answer."""
        while True:
            try:
                return await self.call(method, *args)
            except Replaced:
                continue

    def made_progress(self) -> None:
        self._deaths = 0

    def _fill(self, hire: Callable[[], ray.actor.ActorHandle]) -> None:
        self._actor = hire()
        self._starting: tuple[ray.ObjectRef, ray.ObjectRef] | None = (
            self._actor.__ray_ready__.remote(),
            self._actor.start.remote(*self._args),
        )

    async def _wait_for_start(self, placed: ray.ObjectRef, started: ray.ObjectRef) -> None:
        try:
            async with asyncio.timeout(_PLACEMENT_SECONDS if self._deaths else None):
                await placed
        except TimeoutError:
            raise UsageError(
                f"The {self._role} died, and in {_PLACEMENT_SECONDS} seconds Ray found no place for another. "
                "Bring its node back or lower cluster.evaluators. The same command goes on from what was saved."
            ) from None
        await started

    def _replace(self, error: RayError) -> None:
        if self._hire is None:
            raise UsageError(f"The {self._role} died, and is being replaced. Ask again soon.") from error
        self._deaths += 1
        if self._deaths >= _DEATHS:
            raise UsageError(
                f"The {self._role} died {_DEATHS} times with no work done in between. Most often it was killed "
                f"for want of memory. {self._thrift}\nThe same command goes on from what was saved. "
                f"Ray says: {' '.join(str(error).split()):.600}"
            ) from error
        _log.warning("The %s died. Starting another, which takes over its unfinished work.", self._role)
        ray.kill(self._actor)  # one that is only out of reach may come back
        self._fill(self._hire)
