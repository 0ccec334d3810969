"""Ray's client for jobs, held to the address that was given and to deadlines."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from ray.exceptions import AuthenticationError
from ray.job_submission import JobSubmissionClient

from sampling.records.errors import UsageError

UNANSWERED = (OSError, RuntimeError, AuthenticationError)
_REPLY_SECONDS, _UPLOAD_SECONDS = 30, 900


class Client(JobSubmissionClient):
    def __init__(self, address: str) -> None:
        for module in ("dashboard_sdk", "job.sdk"):  # each sets its own level
            logging.getLogger(f"ray.dashboard.modules.{module}").setLevel(logging.ERROR)
        # Ray prefers this variable, and RAY_ADDRESS, to its argument.
        with patch.dict(os.environ, RAY_API_SERVER_ADDRESS=address):
            super().__init__(address)

    def _do_request(self, method: str, endpoint: str, **options: Any) -> Any:
        """Ray sets no timeout, and would wait for ever on a tunnel that has died."""
        is_slow = method == "PUT" or endpoint == "/api/jobs/"  # the upload, and the submission
        timeout = _UPLOAD_SECONDS if is_slow else _REPLY_SECONDS
        return super()._do_request(method, endpoint, **{"timeout": timeout, **options})


@contextmanager
def explaining(address: str) -> Iterator[None]:
    """Raises the client's failures as `UsageError`."""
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
