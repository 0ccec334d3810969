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

from cluster.submitting.bundle import write_bundle
from cluster.submitting.credentials import refuse_secret
from cluster.submitting.uploads import Uploads
from sampling.records.errors import UsageError

_log = logging.getLogger(__name__)

# `ray job stop` waits this long between SIGTERM and SIGKILL. Its own 3 seconds would cut a save short.
STOP_SECONDS = 900
_LOST = 75  # EX_TEMPFAIL


def check_address(address: str) -> None:
    refuse_secret("--address", address)
    if not re.fullmatch(r"https?://[^/\s]\S*", address):
        raise UsageError(f"--address cannot be {address}. Give the dashboard's URL, as in http://HEAD:8265.")


def entrypoint(command: Sequence[str]) -> str:
    """With `exec` no shell is left in between, to die of SIGTERM while the run saves."""
    return shlex.join(["exec", "python", "-m", "cluster", *command])


def run_job(address: str, command: Sequence[str], uploads: Uploads) -> int:
    """Gives the exit status for this process."""
    job = f"retainrl-{command[0]}-{secrets.token_hex(4)}"
    there = shlex.join(["--address", address, job])
    controls = f"\n  To follow it: ray job logs --follow {there}\n  To stop it:   ray job stop {there}"
    on_interrupt = "Nothing was submitted."
    try:
        with tempfile.TemporaryDirectory() as folder:
            archive = Path(folder, "job.zip")
            write_bundle(uploads, archive)
            from cluster.submitting.client import Client, explaining
            from cluster.submitting.following import Follower, LostError

            with explaining(address):
                client = Client(address)
                on_interrupt = f"The job may have been submitted already, as {job}.{controls}"
                environment = {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_SECONDS)}
                client.submit_job(
                    entrypoint=entrypoint(command),
                    submission_id=job,
                    runtime_env={"working_dir": str(archive), "env_vars": environment},
                )
        on_interrupt = f"The job {job} is still running on the cluster.{controls}"
        _log.info("Submitted %s. Ctrl-C leaves it running.", job)
        try:
            return _exit_status(Follower(client, job).follow(), job)
        except LostError as error:
            _log.warning("Gave up following %s, which may still be running: %s%s", job, error, controls)
            return _LOST
    except KeyboardInterrupt:
        _log.info("\nInterrupted. %s", on_interrupt)
        return 128 + signal.SIGINT


def _exit_status(info: Any, job: str) -> int:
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
