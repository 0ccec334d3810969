"""A job that is killed outright leaves no process, whatever its workers were doing."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from tests.cluster.teaching.lessons import write_lessons

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux adopts orphans"),
]


def is_learner(process):
    with suppress(psutil.NoSuchProcess):
        return "ray::TeachingLearner" in "".join(process.cmdline())
    return False


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def test_a_killed_teach_takes_even_a_stuck_learner_with_it(tmp_path, model_folder):
    write_lessons(tmp_path, model_folder)
    command = [sys.executable, "-m", "cluster", "teach", tmp_path / "taught.yaml", f"out={tmp_path}/run"]
    started = []
    with subprocess.Popen(command, start_new_session=True) as job:
        try:
            while not any(map(is_learner, started)):
                assert job.poll() is None
                time.sleep(0.2)
                started = psutil.Process(job.pid).children(recursive=True)
            # Stopped, it can no more notice its job's death than inside a long native call.
            next(filter(is_learner, started)).suspend()
            os.kill(job.pid, signal.SIGKILL)
            deadline = time.monotonic() + 20
            while any(map(is_running, started)) and time.monotonic() < deadline:
                time.sleep(0.1)
            assert list(filter(is_running, started)) == []
        finally:
            job.kill()
            for process in filter(is_running, started):
                process.kill()
