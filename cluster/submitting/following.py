"""Printing a job's log until the job ends, each part once, however often the connection drops."""

import asyncio
import logging
import time
from contextlib import aclosing
from typing import Any

from aiohttp import ClientError

_log = logging.getLogger(__name__)

PATIENCE_SECONDS = 900
_PAUSE_SECONDS = 1
# A connection that died unannounced looks like a quiet job, so a long silence is a reason to reconnect.
_SILENCE_SECONDS = 120
_DROPPED = (OSError, RuntimeError, ClientError)


class LostError(Exception):
    """The cluster has stopped answering for the job."""


class Follower:
    def __init__(self, client: Any, job: str) -> None:
        self._client, self._job = client, job
        self._printed = 0

    def follow(self) -> Any:
        """Gives Ray's last record of the job."""
        lost_since = None
        while True:
            info = None
            try:
                info = self._client.get_job_info(self._job)
                if info.status.is_terminal():
                    self._print(self._client.get_job_logs(self._job), 0)
                    return info
                lost_since = None
                asyncio.run(self._tail())
            except _DROPPED as error:
                if info is None or info.status.is_terminal():
                    if lost_since is None:
                        _log.warning("Lost touch with the cluster. Trying again…")
                        lost_since = time.monotonic()
                    # An answer that is an error will not change: the log's node or the job's record is gone.
                    is_final = isinstance(error, RuntimeError) and (info or "code 404" in str(error))
                    if is_final or time.monotonic() - lost_since >= PATIENCE_SECONDS:
                        if info is None:
                            raise LostError(str(error)) from error
                        _log.warning("The end of the log could not be read.")
                        return info
            time.sleep(_PAUSE_SECONDS)

    async def _tail(self) -> None:
        """Ray sends the log from its start on every connection."""
        position = 0
        async with aclosing(self._client.tail_job_logs(self._job)) as parts:
            while (part := await asyncio.wait_for(anext(parts, None), _SILENCE_SECONDS)) is not None:
                self._print(part, position)
                position += len(part)

    def _print(self, part: str, position: int) -> None:
        if new := part[self._printed - position :]:
            self._printed += len(new)
            print(new, end="", flush=True)
