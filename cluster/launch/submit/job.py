"""Submitting a job, following it, and saying how it ended."""

import logging
import re
import secrets
import shlex
import signal
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cluster.launch.submit.bundle import write_bundle
from cluster.launch.submit.client import UNANSWERED, Client, explaining
from cluster.launch.submit.credentials import refuse_secret
from cluster.launch.submit.following import Follower, LostError
from cluster.launch.submit.uploads import Uploads
from sampling.records.errors import UsageError

_log = logging.getLogger(__name__)

# `ray job stop` waits this long between SIGTERM and SIGKILL. Its own 3 seconds would cut a save short.
STOP_SECONDS = 900
_INTERRUPTED = 128 + signal.SIGINT
_LOST = 75  # EX_TEMPFAIL


def check_address(address: str) -> None:
    refuse_secret("--address", address)
    if not re.fullmatch(r"https?://[^/\s]\S*", address):
        raise UsageError(f"--address cannot be {address}. Give the dashboard's URL, as in http://HEAD:8265.")


def entrypoint(command: Sequence[str]) -> str:
    """With `exec` no shell is left in between, to die of SIGTERM while the run saves."""
    return shlex.join(["exec", "python", "-m", "cluster", *command])


def run_job(address: str, command: Sequence[str], uploads: Uploads, detach: bool) -> int:
    """Gives the exit status for this process."""
    job = f"retainrl-{command[0]}-{secrets.token_hex(4)}"
    there = shlex.join(["--address", address, job])
    controls = f"\n  To follow it: ray job logs --follow {there}\n  To stop it:   ray job stop {there}"
    try:
        with tempfile.TemporaryDirectory() as folder:
            archive = Path(folder, "job.zip")
            write_bundle(uploads, archive)
            environment = {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_SECONDS)}
            with explaining(address):
                client = Client(address)
                client.submit_job(
                    entrypoint=entrypoint(command),
                    submission_id=job,
                    runtime_env={"working_dir": str(archive), "env_vars": environment},
                )
        if detach:
            _log.info("Submitted %s.%s", job, controls)
            return 0
        return _follow(client, job)
    except KeyboardInterrupt:
        _log.info("\nInterrupted. If the cluster has %s, it may still be running.%s", job, controls)
        return _INTERRUPTED
    except LostError as error:
        _log.warning("Gave up following %s, which may still be running: %s%s", job, error, controls)
        return _LOST


def _follow(client: Client, job: str) -> int:
    follower = Follower(client, job)
    try:
        _log.info("Submitted %s. Ctrl-C stops it, and closing this terminal does not.", job)
        return exit_status(follower.follow(), job)
    except KeyboardInterrupt:
        _log.info("\nStopping %s, which has %d seconds to save. Ctrl-C again to not wait.", job, STOP_SECONDS)
    try:
        client.stop_job(job)
    except UNANSWERED as error:
        raise LostError(f"it could not be stopped. {error}") from error
    exit_status(follower.follow(), job)
    return _INTERRUPTED


def exit_status(info: Any, job: str) -> int:
    code = info.driver_exit_code
    if info.status == "SUCCEEDED":
        return 0
    if info.status == "STOPPED":
        _log.info("%s was stopped. The same command goes on from what was saved.", job)
        return 128 + signal.SIGTERM
    if not code:
        _log.info("%s failed. Ray says: %s", job, info.message)
        return 1
    _log.info("%s %s.", job, f"failed with status {code}" if code > 0 else f"was killed by signal {-code}")
    return code if code > 0 else 128 - code
