"""Kubernetes' preStop hook: has the run save, and keeps this pod alive until it has.

Kubernetes signals only `ray start`, never the job. `ray job stop` would not do either, as KubeRay retries a
job that failed and not one that was stopped.
"""

import os
import signal
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

# The titles of the processes that a run cannot save without.
NEEDED = ("JobSupervisor", "LearnerRank", "RolloutWorker")


def _is_needed() -> bool:
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if file.read_text(errors="replace").startswith(tuple(f"ray::{name}" for name in NEEDED)):
                return True
    return False


def _signal_once(pid: int) -> None:
    """Every pod that is ending asks, and a second signal would interrupt the save."""
    with suppress(FileExistsError, ProcessLookupError):
        Path(tempfile.gettempdir(), f"retainrl-drained-{pid}").touch(exist_ok=False)
        os.kill(pid, signal.SIGTERM)


def _signal_runs() -> None:
    import ray
    from ray._private.state import jobs

    ray.init("auto", logging_level="error")
    for job in jobs():
        if not job["IsDead"] and "train" in job["Entrypoint"].split():
            beside_driver = {f"node:{job['DriverIPAddress']}": 0.001}
            task = ray.remote(_signal_once).options(num_cpus=0, resources=beside_driver)
            ray.get(task.remote(job["DriverPid"]))


if __name__ == "__main__" and _is_needed():
    # A worker may no longer find the head, whose own hook then sends the signal.
    threading.Thread(target=_signal_runs, daemon=True).start()
    while _is_needed():
        time.sleep(1)
