"""Being the only job that writes to a remote folder, where no lock goes away with its process.

The holder keeps rewriting a small file. Another job takes over only once that has stopped changing, which
needs no agreement between clocks, and the holder looks at the file again before every change it makes.
"""

import logging
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count

from sampling.records.errors import UsageError
from sampling.run.remote.folder import RemoteFolder

_log = logging.getLogger(__name__)

BEAT_SECONDS = 3.0
_MISSED_BEATS = 10


def another_writer(out: object) -> UsageError:
    return UsageError(f"Another job is writing to {out}. Wait for it, or choose another out.")


def new_holder() -> str:
    return secrets.token_hex(16)


@contextmanager
def lease(remote: RemoteFolder, name: str, holder: str, dead: str | None) -> Iterator[None]:
    """`dead` is a holder that is known to have ended, and so need not be waited for."""

    def read() -> str:
        with suppress(FileNotFoundError):
            return remote.read(name).decode(errors="replace")
        return ""

    def permit() -> None:
        if not read().startswith(holder):
            raise UsageError(f"Another job has taken over {remote.url}, so this one stops.")

    def beat() -> None:
        with suppress(UsageError, FileNotFoundError):  # the next upload meets the same, and reports it
            for number in count():
                if ended.wait(BEAT_SECONDS):
                    break
                remote.write(name, f"{holder} {number}".encode())
            remote.remove(name)

    if (seen := read()) and not (dead and seen.startswith(dead)):
        _log.info("Making sure that the last job that wrote to %s has ended…", remote.url)
        for _ in range(_MISSED_BEATS):
            time.sleep(BEAT_SECONDS)
            if not (now := read()):
                break
            if now != seen:
                raise another_writer(remote.url)
    try:
        remote.write(name, holder.encode())
    except FileNotFoundError as error:
        raise UsageError(f"Cannot write to {remote.url}: {error}. Make the bucket first.") from error
    remote.permit, ended = permit, threading.Event()
    (beating := threading.Thread(target=beat, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        beating.join(2 * BEAT_SECONDS)
