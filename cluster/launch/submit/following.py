"""Printing a job's log until the job ends, each line once, however often the connection drops."""

import logging
import time
from contextlib import suppress
from typing import Any

from ray.exceptions import AuthenticationError

from cluster.launch.submit.client import UNANSWERED

_log = logging.getLogger(__name__)

_PATIENCE_SECONDS, _PAUSE_SECONDS = 900, 1
# Ray sends the whole log each time, so a long one is asked for less often.
_CHARACTERS_A_SECOND = 200_000


class LostError(Exception):
    """The cluster has stopped answering for the job."""


class Follower:
    """It polls, as Ray's stream starts again from the top after a drop, and some proxies do not pass it."""

    def __init__(self, client: Any, job: str) -> None:
        self._client, self._job = client, job
        self._printed = 0

    def follow(self) -> Any:
        """Gives Ray's last record of the job."""
        while not (info := self._info()).status.is_terminal():
            with suppress(*UNANSWERED):
                lines, newline, _ = self._client.get_job_logs(self._job).rpartition("\n")
                self._print(lines + newline)
            time.sleep(_PAUSE_SECONDS + self._printed / _CHARACTERS_A_SECOND)
        try:
            self._print(self._client.get_job_logs(self._job))
        except UNANSWERED:  # the log was on the driver's node
            _log.warning("The end of the log could not be read.")
        return info

    def _info(self) -> Any:
        deadline = None
        while True:
            try:
                return self._client.get_job_info(self._job)
            except UNANSWERED as error:
                is_forgotten = isinstance(error, AuthenticationError) or "status code 404" in str(error)
                if is_forgotten or (deadline and time.monotonic() > deadline):
                    raise LostError(str(error)) from error
                if deadline is None:
                    _log.warning("Lost touch with the cluster. Trying again…")
                    deadline = time.monotonic() + _PATIENCE_SECONDS
            time.sleep(_PAUSE_SECONDS)

    def _print(self, log: str) -> None:
        new = log[self._printed :]
        self._printed += len(new)
        print(new, end="", flush=True)
