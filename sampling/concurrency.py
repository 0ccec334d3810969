"""Running several things at once, on one event loop."""

import asyncio
from collections.abc import Awaitable, Coroutine, Iterable
from typing import Any, TypeVar

_Result = TypeVar("_Result")


async def gather_all(awaitables: Iterable[Awaitable[_Result]]) -> list[_Result]:
    """Return all the results in order, or raise the first failure as itself and cancel the rest."""
    futures = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        return await asyncio.gather(*futures)
    finally:
        for future in futures:
            future.cancel()


def in_background(work: Coroutine[Any, Any, _Result]) -> "asyncio.Task[_Result]":
    """Start a task that its owner will await, unless another failure ends the job first.

    In that case asyncio would print the task's own failure, as a traceback after the job's last message.
    """
    task = asyncio.create_task(work)
    task.add_done_callback(lambda _: task.cancelled() or task.exception())
    return task
