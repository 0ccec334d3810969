"""Telling a failure that a new actor mends from one that it would meet again."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import ray
from ray.actor import ActorHandle
from ray.exceptions import GetTimeoutError, ObjectLostError, RayError, RayTaskError

from sampling.engines.memory import is_out_of_memory
from sampling.records.errors import UsageError
from sampling.run.files import no_room

_log = logging.getLogger(__name__)
_Result = TypeVar("_Result")

# Failures in a row, with no work done in between, after which a job gives up.
TRIES = 3
# Ray takes up to this long to notice that a node has died, and to start a process on another.
NOTICE_SECONDS = 120


def wait_for_all(results: Sequence[ray.ObjectRef]) -> list[Any]:
    """Like `ray.get`, but the first failure raises at once: the others may be waiting for that actor."""
    waiting = list(results)
    while waiting:
        done, waiting = ray.wait(waiting)
        ray.get(done)
    return ray.get(list(results))


def again_if_lost(work: Callable[[], _Result]) -> _Result:
    """Samples stay on the node that made them until they are read, and so may die with it."""
    for _ in range(TRIES - 1):
        try:
            return work()
        except RayError as error:
            if not isinstance(cause_of(error), ObjectLostError):
                raise
            _log.warning("Some samples were lost with their node, and are made again.")
    return work()


def wait_for_place(actors: Sequence[ActorHandle], what: str, patience: int) -> None:
    seconds = patience + NOTICE_SECONDS
    try:
        ray.get([actor.__ray_ready__.remote() for actor in actors], timeout=seconds)
    except GetTimeoutError:
        raise no_node(what, seconds) from None


def no_node(what: str, seconds: int) -> UsageError:
    return UsageError(
        f"In {seconds} seconds Ray found no node for {what}. Add one and run again, or raise "
        "cluster.wait_seconds."
    )


def cause_of(error: BaseException) -> BaseException:
    """What went wrong first, however many actors passed it on."""
    return cause_of(error.cause) if isinstance(error, RayTaskError) else error


def raise_if_lasting(error: RayError, who: str, thrift: str) -> None:
    """Deaths, lost objects and broken connections pass. `thrift` says how `who` could use less memory."""
    cause = cause_of(error)
    if isinstance(cause, UsageError):
        raise cause from None
    if is_out_of_memory(cause):
        raise UsageError(f"Memory ran out in {who}: {error_summary(error)}\n{thrift}") from error
    if no_room(error) or not isinstance(cause, RayError | RuntimeError | OSError):
        raise error


def given_up(error: RayError, who: str, thrift: str) -> UsageError:
    return UsageError(
        f"Giving up on {who}, which failed again and again with no work done in between: "
        f"{error_summary(error)}\n"
        f"A process that dies without a word was most often killed for want of memory. {thrift}\n"
        "The same command goes on from what was saved."
    )


def error_summary(error: BaseException) -> str:
    cause = cause_of(error)
    return str(cause).strip().partition("\n")[0][:300] or type(cause).__name__
