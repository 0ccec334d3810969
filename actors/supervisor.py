"""A place in a job that is kept filled: when its actor dies, another is started."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

import ray
from ray.actor import ActorHandle
from ray.exceptions import RayError, TaskCancelledError

from actors.failures import (
    NOTICE_SECONDS,
    TRIES,
    cause_of,
    error_summary,
    given_up,
    no_node,
    raise_if_lasting,
)
from sampling.records.errors import UsageError

_log = logging.getLogger(__name__)


class Replaced(Exception):
    """The actor died. Its successor knows nothing of what it had been told."""


class Seat:
    """`hire` makes an actor, whose `start` is given `args`. `thrift` says how it could use less memory.

    `patience` is how many seconds a successor may wait for a node.
    """

    def __init__(
        self, who: str, hire: Callable[[], ActorHandle], args: tuple[Any, ...], thrift: str, patience: int
    ) -> None:
        self._who, self._args, self._thrift, self._patience = who, args, thrift, patience
        self._hire: Callable[[], ActorHandle] | None = hire
        self._deaths = 0
        self._starting: tuple[ray.ObjectRef, ray.ObjectRef] | None = None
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
        except RayError as error:
            if isinstance(cause_of(error), TaskCancelledError):  # by a client that has left
                raise
            raise_if_lasting(error, self._who, self._thrift)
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

    def _fill(self, hire: Callable[[], ActorHandle]) -> None:
        self._actor = hire()
        self._starting = self._actor.__ray_ready__.remote(), self._actor.start.remote(*self._args)

    async def _wait_for_start(self, placed: ray.ObjectRef, started: ray.ObjectRef) -> None:
        seconds = self._patience + NOTICE_SECONDS
        try:
            async with asyncio.timeout(seconds):
                await placed
        except TimeoutError:
            raise no_node(self._who, seconds) from None
        await started

    def _replace(self, error: RayError) -> None:
        # It may only be out of reach, or have lost a process of its own. A copy's driver sees it die.
        ray.kill(self._actor)
        if self._hire is None:
            raise UsageError(f"The server is replacing {self._who}, which died. Ask again soon.") from error
        self._deaths += 1
        if self._deaths >= TRIES:
            raise given_up(error, self._who, self._thrift) from error
        _log.warning(
            "Replacing %s, whose unfinished work will be done again: %s", self._who, error_summary(error)
        )
        self._fill(self._hire)
