"""Seeded fault trials. Up to five share a run, which must end exactly as an unbroken one does.

tests/tools/loopback .venv/bin/python -m tests.cluster.nodes.trials [--first SEED] [--count N]
"""

import argparse
import json
import re
import secrets
import shutil
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby, pairwise
from pathlib import Path

from tests.cluster.jobs import write_job
from tests.cluster.nodes.comparison import check_finished, check_same, check_whole, saved_step
from tests.cluster.nodes.faults import STAGES, STEPS, Saboteur, Trial
from tests.cluster.nodes.harness import running_cluster, why_no_cluster
from tests.cluster.nodes.job import Job

_KEYS = (f"train.steps={STEPS}", "checkpoints.every=3", "rollout.save_every=1")
_HANG = "cluster.hang_seconds=20"
_EVERY_ACTOR = "cluster={learners: 2, zero: 2, rollout_workers: 2, evaluators: 1}"
# What the log must say of a death.
_WARNINGS = {
    "RolloutWorker": "rollout worker",
    "EvaluationWorker": "evaluat",
    "Grader": "grader",
    "RolloutRecorder": "recorder",
    "CheckpointStore": "store",
    "LearnerRank": "learner",
    "hang": "hangs",
    "node": "learner|rollout worker|evaluat",
}
_SIGNALS = {"SIGKILL": (-9, 137), "SIGTERM": (130,)}


def lay_out(cluster, model):
    """Puts the model, the data and a recipe where only the head sees them. Gives the recipe."""
    claims = ({"prompt": f"{n} is {n - n % 2}", "gold": n % 2 == 0} for n in range(10, 26))
    (cluster.inputs / "watched.jsonl").write_text("".join(json.dumps(row) + "\n" for row in claims))
    return write_job(cluster.inputs, shutil.copytree(model, cluster.inputs / "model"))


class Unbroken:
    """`pace[n]` is how long it took from the end of step n, or from its start, to the end of the next."""

    def __init__(self, cluster, recipe, placement=_EVERY_ACTOR):
        guard = f"guard={{benchmarks: [{recipe.with_name('watched.jsonl')}], every: 5}}"
        self._words, out = (recipe, *_KEYS, placement, guard, _HANG), f"{cluster.s3.url}/unbroken/run"
        self.job, moments = Job(cluster, *self.command(out, 1)), [time.monotonic()]
        for step in range(1, STEPS + 1):
            self.job.until(lambda step=step: self.job.step() >= step)
            moments.append(time.monotonic())
        self.job.finish(0)
        self.pace = [after - before for before, after in pairwise(moments)]
        self.run = cluster.fetch(out)
        check_finished(self.run, STEPS)

    def command(self, out, state_every):
        return "train", *self._words, f"out={out}", f"checkpoints.state_every={state_every}"


class BrokenRun:
    """One run, which is submitted again only where a fault is allowed to end its job."""

    def __init__(self, cluster, unbroken, trials):
        self._cluster, self._unbroken, self._trials = cluster, unbroken, trials
        kinds = {trial.kind for trial in trials}
        self._out = f"{cluster.disk if 'full out' in kinds else cluster.s3.url}/{secrets.token_hex(4)}/run"
        # SIGTERM has something to save only where not every step is saved anyway.
        self._command = unbroken.command(self._out, STEPS if "SIGTERM" in kinds else 1)
        self._threads, self._repairs, self._was_full = ThreadPoolExecutor(), [], False
        self.victims, self.jobs = {}, []

    def check(self):
        """Raises `AssertionError` if a fault missed, or if the run is any the worse for them."""
        self._submit(0)
        try:
            for trial in self._trials:
                self._await(trial)
                self._strike(trial)
                # Two steps, since one may have been all but logged when the fault struck.
                job, steps = self._job, len(self._job.steps())
                if steps:
                    self._until(lambda job=job, n=steps + 2: self._job is not job or len(job.steps()) >= n)
            self._until(lambda: False)
            self._job.finish(0)
        finally:
            if driver := self._job.driver():
                driver.kill()
            self._await_repairs()
            self._threads.shutdown()
        for trial, said in self._deaths:
            warned = re.search(f"^Warning: .*({_WARNINGS[trial.kind]})", self._job.log()[said:], re.I | re.M)
            assert warned, self._job.explain(f"no warning tells of {trial}")
        check_same(self._cluster.fetch(self._out), self._unbroken.run)

    def _submit(self, saved):
        self._job, self._saved, self._deaths = Job(self._cluster, *self._command), saved, []
        self.jobs.append(self._job)

    def _await(self, trial):
        self._until(lambda: self._job.step() >= trial.step)
        moment = time.monotonic() + trial.jitter * self._unbroken.pace[trial.step]
        self._until(lambda: time.monotonic() >= moment or self._job.step() > trial.step)
        assert self._job.status() is None, self._job.explain(f"it ended before {trial}")

    def _strike(self, trial):
        job, said, step = self._job, len(self._job.log()), self._job.step()
        saboteur = Saboteur(self._cluster, job, trial, self._repair)
        if trial.kind in _SIGNALS:
            self.victims[trial] = saboteur.signal_driver()
            job.finish(*_SIGNALS[trial.kind])
            self._resume(at_least=job.step() if trial.kind == "SIGTERM" else 0)
        elif trial.kind.startswith("full"):
            self._was_full = True
            self.victims[trial] = saboteur.fill_disk()
        elif trial.kind == "S3 away":
            self.victims[trial] = saboteur.take_s3_away()
        else:
            faults = {"node": saboteur.kill_node, "hang": saboteur.hang_actor}
            self.victims[trial] = faults.get(trial.kind, saboteur.kill_actor)()
            self._deaths.append((trial, said))
        assert step < STEPS, job.explain(f"{trial} came after the last step")

    def _until(self, condition):
        """Or until the run has finished. A full disk may end a job a little after it has room again."""
        while not self._job.until(condition) and self._job.status() != 0:
            self._job.finish(*[2] * self._was_full)
            told = re.search(r"^Error: .*(\bdisk\b|\n  TMPDIR)", self._job.log(), re.MULTILINE)
            assert told, self._job.explain("the disk is not blamed")
            assert "Traceback" not in self._job.log(), self._job.explain("a full disk is no bug")
            self._was_full = False
            self._resume()
        if steps := self._job.steps():
            assert steps[0] == self._saved + 1, self._job.explain(f"step {self._saved} was saved")

    def _resume(self, at_least=0):
        self._await_repairs()
        check_whole(run := self._cluster.fetch(self._out))
        saved = saved_step(run)
        assert saved >= max(at_least, self._saved), self._job.explain(f"{run} holds only step {saved}")
        self._submit(saved)

    def _repair(self, function):
        self._repairs.append(self._threads.submit(function))

    def _await_repairs(self):
        while self._repairs:
            self._repairs.pop().result()


def _passed(cluster, unbroken, trials):
    """Prints a line for each trial, and gives how many passed: all of them or none."""
    run, began, verdict = BrokenRun(cluster, unbroken, trials), time.monotonic(), "ok"
    try:
        run.check()
    except AssertionError:
        traceback.print_exc()
        verdict = "FAILED"
    for trial in trials:
        print(f"{verdict:<6} {trial}  {run.victims.get(trial, 'not reached')}")
    statuses = ", ".join(str(job.status()) for job in run.jobs)
    print(f"       one run of {time.monotonic() - began:.0f} s, whose jobs ended with {statuses}", flush=True)
    return len(trials) * (verdict == "ok")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=30, help="any 28 in a row have each kind twice")
    options, began = parser.parse_args(), time.monotonic()
    if reason := why_no_cluster():
        sys.exit(reason)
    from tests.tiny import save_tiny_model

    logs = Path(tempfile.mkdtemp(prefix="retainrl-trials-"))
    print(f"Logs and copies of the runs are kept in {logs} if a trial fails.", flush=True)
    trials = map(Trial.of, range(options.first, options.first + options.count))
    runs = [list(own) for _, own in groupby(trials, lambda trial: trial.seed // len(STAGES))]
    with running_cluster(logs) as cluster:
        unbroken = Unbroken(cluster, lay_out(cluster, save_tiny_model(logs / "model")))
        passed = sum(_passed(cluster, unbroken, own) for own in runs)
    print(f"{passed} of {options.count} trials passed, in {(time.monotonic() - began) / 60:.1f} minutes.")
    if passed < options.count:
        sys.exit(1)
    shutil.rmtree(logs)


if __name__ == "__main__":
    main()
