"""Kubernetes' preStop hook: tell the training run to save, and keep this pod alive until it has.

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

# The actors that a run cannot save without. Ray puts an actor's class in the title of its process.
ESSENTIAL_ACTORS = ("JobSupervisor", "LearnerRank", "RolloutWorker")


def _hosts_essential_actor() -> bool:
    """Return whether a process in this pod is one of `ESSENTIAL_ACTORS`."""
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if file.read_text(errors="replace").startswith(
                tuple(f"ray::{name}" for name in ESSENTIAL_ACTORS)
            ):
                return True
    return False


def _signal_once(pid: int) -> None:
    """Send SIGTERM to a driver, unless another pod has. A second signal would interrupt the save."""
    with suppress(FileExistsError, ProcessLookupError):
        Path(tempfile.gettempdir(), f"retainrl-drained-{pid}").touch(exist_ok=False)
        os.kill(pid, signal.SIGTERM)


def _signal_drivers() -> None:
    """Signal the driver of each training run, through a Ray task on the driver's node."""
    import ray

    from actors.ray_internals import running_jobs

    ray.init("auto", logging_level="error")
    for job in running_jobs():
        if "train" in job["Entrypoint"].split():
            beside_driver = {f"node:{job['DriverIPAddress']}": 0.001}
            task = ray.remote(_signal_once).options(num_cpus=0, resources=beside_driver)
            ray.get(task.remote(job["DriverPid"]))


if __name__ == "__main__" and _hosts_essential_actor():
    # A worker may no longer find the head, whose own hook then sends the signal.
    threading.Thread(target=_signal_drivers, daemon=True).start()
    while _hosts_essential_actor():
        time.sleep(1)
