"""Awaiting several things at once."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import TypeVar

_Result = TypeVar("_Result")


async def gather_all(awaitables: Iterable[Awaitable[_Result]]) -> list[_Result]:
    """Return all the results in order, or raise the first failure as itself and cancel the rest."""
    futures = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        return await asyncio.gather(*futures)
    finally:
        for future in futures:
            future.cancel()
