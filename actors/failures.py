"""Telling a failure that a new actor mends from one that it would meet again."""

from ray.exceptions import RayError, RayTaskError

from sampling.engines.errors import is_out_of_memory
from sampling.records.errors import UsageError
from sampling.run.files import is_disk_full

# Failures in a row, with no work done in between, after which a job gives up.
MAX_FAILURES = 3


def cause_of(error: BaseException) -> BaseException:
    """Return what went wrong first, however many actors passed it on."""
    return cause_of(error.cause) if isinstance(error, RayTaskError) else error


def error_summary(error: BaseException) -> str:
    """Return the first line of what went wrong first."""
    cause = cause_of(error)
    return str(cause).strip().partition("\n")[0][:300] or type(cause).__name__


def raise_if_permanent(error: RayError, who: str, oom_hint: str) -> None:
    """Raise unless a new actor could succeed, as after a death, a lost object or a broken connection.

    `oom_hint` says how `who` could use less memory.
    """
    cause = cause_of(error)
    if isinstance(cause, UsageError):
        raise cause from None
    if is_out_of_memory(cause):
        raise UsageError(f"Memory ran out in {who}: {error_summary(error)}\n{oom_hint}") from error
    if is_disk_full(error) or not isinstance(cause, RayError | RuntimeError | OSError):
        raise error


def giving_up(error: BaseException, who: str, oom_hint: str) -> UsageError:
    """Return the error that ends a job in which `who` keeps failing."""
    return UsageError(
        f"Giving up on {who}, which failed again and again with no work done in between: "
        f"{error_summary(error)}\n"
        f"A process that dies without a word was most often killed for want of memory. {oom_hint}\n"
        "The same command goes on from what was saved."
    )
