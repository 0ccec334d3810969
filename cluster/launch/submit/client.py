"""Talking to a cluster's dashboard: Ray's job client with timeouts, its errors, and a job's log."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from unittest.mock import patch

from ray.exceptions import AuthenticationError
from ray.job_submission import JobInfo, JobSubmissionClient

from actors.ray_internals import job_client
from sampling.records.errors import UsageError

_log = logging.getLogger(__name__)

# What the client raises when the cluster does not answer a request.
CLIENT_ERRORS = (OSError, RuntimeError, AuthenticationError)
_REPLY_SECONDS, _UPLOAD_SECONDS = 30, 900
_RECONNECT_SECONDS, _POLL_SECONDS = 900, 1
# Ray sends the whole log each time, so a long one is asked for less often.
_CHARACTERS_A_SECOND = 200_000


def connect(address: str) -> JobSubmissionClient:
    """Return a client that talks only to `address`, and never waits for ever."""
    for module in ("dashboard_sdk", "job.sdk"):  # each sets its own level
        logging.getLogger(f"ray.dashboard.modules.{module}").setLevel(logging.ERROR)
    # Ray prefers this variable, and RAY_ADDRESS, to its argument.
    with patch.dict(os.environ, RAY_API_SERVER_ADDRESS=address):
        return job_client(address, _request_timeout)


def _request_timeout(method: str, endpoint: str) -> float:
    is_slow = method == "PUT" or endpoint == "/api/jobs/"  # the upload, and the submission
    return _UPLOAD_SECONDS if is_slow else _REPLY_SECONDS


@contextmanager
def as_usage_errors(address: str) -> Iterator[None]:
    """Turn the client's failures into a `UsageError` that says what to check."""
    try:
        yield
    except AuthenticationError as error:
        raise UsageError(
            f"{address} takes no job without the cluster's token, and yours is missing or was refused. "
            "Put it in RAY_AUTH_TOKEN or ~/.ray/auth_token: `ray get-auth-token` prints it on the head. "
            "Set RAY_AUTH_MODE=disabled only for a cluster that has none."
        ) from error
    except (OSError, ValueError, KeyError) as error:
        if "RAY_AUTH_MODE" in str(error):
            raise UsageError(str(error)) from error
        raise UsageError(
            f"No Ray dashboard answers at {address}. Check that the cluster is up, that this is its "
            "dashboard's port (8265, not 6379), and that your tunnel or port-forward is open."
        ) from error
    except RuntimeError as error:
        raise UsageError(f"{address} did not take the job: {str(error)[:1000]}") from error


class JobLostError(Exception):
    """The cluster has stopped answering for the job."""


class LogFollower:
    """Hands a job's log to `show` as it grows, each line once, however often the connection drops.

    It polls, as Ray's stream starts again from the top after a drop, and some proxies do not pass it.
    """

    def __init__(self, client: JobSubmissionClient, job: str, show: Callable[[str], None]) -> None:
        self._client, self._job, self._show = client, job, show
        self._shown = 0

    def follow(self) -> JobInfo:
        """Show the log until the job ends, and return Ray's last `JobInfo`. Raises `JobLostError`."""
        while not (info := self._job_info()).status.is_terminal():
            with suppress(*CLIENT_ERRORS):
                lines, newline, _ = self._client.get_job_logs(self._job).rpartition("\n")
                self._show_new(lines + newline)
            time.sleep(_POLL_SECONDS + self._shown / _CHARACTERS_A_SECOND)
        try:
            self._show_new(self._client.get_job_logs(self._job))
        except CLIENT_ERRORS:  # the log was on the driver's node
            _log.warning("The end of the log could not be read.")
        return info

    def _job_info(self) -> JobInfo:
        """Ask for the job's status, and keep trying while the cluster does not answer."""
        deadline = None
        while True:
            try:
                return self._client.get_job_info(self._job)
            except CLIENT_ERRORS as error:
                is_forgotten = isinstance(error, AuthenticationError) or "status code 404" in str(error)
                if is_forgotten or (deadline and time.monotonic() > deadline):
                    raise JobLostError(str(error)) from error
                if deadline is None:
                    _log.warning("Lost touch with the cluster. Trying again…")
                    deadline = time.monotonic() + _RECONNECT_SECONDS
            time.sleep(_POLL_SECONDS)

    def _show_new(self, log: str) -> None:
        new = log[self._shown :]
        self._shown += len(new)
        self._show(new)
