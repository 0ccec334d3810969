"""One of our commands, sent to the cluster by `ray job submit`."""

import re
import secrets
import subprocess
import time

from tests.cluster.nodes.harness import DASHBOARD, PATIENCE_SECONDS, wait_for

_ENTRYPOINT = ("python", "-m", "cluster")


class Job:
    def __init__(self, cluster, *command):
        self._cluster, self._id = cluster, f"{command[0]}-{secrets.token_hex(4)}"
        submit = ["ray", "job", "submit", "--address", DASHBOARD, "--submission-id", self._id, "--no-wait"]
        submit += ["--working-dir", ".", "--", *_ENTRYPOINT, *map(str, command)]
        with cluster.desk.network():
            sent = subprocess.run(
                submit, cwd=cluster.clone, env=cluster.environment, capture_output=True, text=True
            )
        assert sent.returncode == 0, sent.stdout + sent.stderr
        [logs] = cluster.head_folder.glob("session_2*/logs")
        self.log_file = logs / f"job-driver-{self._id}.log"
        self._status, self._asked = None, 0.0

    def log(self):
        """From the head's disk: `ray job logs` lags by more than a step takes."""
        return self.log_file.read_text(errors="replace") if self.log_file.exists() else ""

    def steps(self):
        """Those that it has logged, in their order."""
        return [int(step) for step in re.findall(r"^step (\d+)/\d+ ", self.log(), re.MULTILINE)]

    def step(self):
        return (self.steps() or [0])[-1]

    def info(self):
        return self._cluster.ask(f"/api/jobs/{self._id}")

    def status(self):
        """The exit status, or None while it runs."""
        if self._status is None and time.monotonic() > self._asked + 0.5:
            info, self._asked = self.info(), time.monotonic()
            if info["status"] not in ("PENDING", "RUNNING"):
                assert info["driver_exit_code"] is not None, self.explain(info["message"])
                self._status = info["driver_exit_code"]
        return self._status

    def driver(self):
        start = " ".join(_ENTRYPOINT)
        return next((own for _, own, title in self._cluster.titles() if title.startswith(start)), None)

    def until(self, condition, pause=0.02):
        """Gives the condition's first true value, or None if the job ends first."""
        said, deadline = None, 0.0
        while not (found := condition()):
            if self.status() is not None:
                return None
            if said != (said := self.log()):
                deadline = time.monotonic() + PATIENCE_SECONDS
            assert time.monotonic() < deadline, self.explain("it hangs")
            time.sleep(pause)
        return found

    def finish(self, *statuses):
        """It must end with one of these, and leave no actor."""
        self.until(lambda: False, pause=0.2)
        assert self.status() in statuses, self.explain(f"it ended with status {self.status()}")
        wait_for(lambda: not self._cluster.actors(), f"the actors of {self.log_file} to end")
        return self

    def explain(self, fault):
        return f"{fault}: {self.log_file}\n{self.log()[-3000:]}"
