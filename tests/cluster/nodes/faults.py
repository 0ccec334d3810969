"""What a seed means: a kind of fault, its victim and its moment."""

import os
import random
import signal
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

from tests.cluster.nodes.harness import WORKERS, wait_for

# Seeds take the kinds in turn, and the five stages of a run in turn. `out` is on the head's disk for
# `full out`, which is therefore more than a run away from the kinds that need it in S3.
KINDS = (
    "S3 away",
    "full head",
    "RolloutWorker",
    "SIGTERM",
    "Grader",
    "LearnerRank",
    "RolloutRecorder",
    "full out",
    "CheckpointStore",
    "node",
    "EvaluationWorker",
    "SIGKILL",
    "full worker",
    "hang",
)
STAGES = (range(0, 1), range(1, 4), range(5, 8), range(9, 12), range(13, 16))
STEPS = 20


@dataclass(frozen=True)
class Trial:
    """It strikes when `jitter` of the time from the end of `step` to that of the next has passed.

    Step 0 is the start-up. `luck` picks the victim, the length of an outage, and the room left on a disk.
    """

    seed: int
    kind: str
    step: int
    jitter: float
    luck: float

    @classmethod
    def of(cls, seed):
        chance = random.Random(seed)
        step = chance.choice(STAGES[seed % len(STAGES)])
        return cls(seed, KINDS[seed % len(KINDS)], step, chance.random(), chance.random())

    def __str__(self):
        return f"seed {self.seed:<3} {self.kind:<16} at step {self.step + self.jitter:5.2f}"

    def pick(self, choices):
        return choices[int(self.luck * len(choices))]

    @property
    def outage_seconds(self):
        return 2 + 10 * self.luck


class Saboteur:
    """Each fault waits until its victim exists, makes sure that it hit, and gives the victim's name.

    What comes back by itself does so through `repair(function)`, while the job goes on.
    """

    def __init__(self, cluster, job, trial, repair):
        self._cluster, self._job, self._trial, self._repair = cluster, job, trial, repair

    def kill_actor(self):
        actor = self._actor(lambda own: own.kind == self._trial.kind)
        actor.process.kill()
        wait_for(lambda: _has_ended(actor.process), f"the end of {actor}", pause=0.01)
        return f"on {actor.node}"

    def hang_actor(self):
        """It keeps its connections open, so Ray takes it for alive. Only the supervisor can end it."""
        actor = self._actor(lambda actor: actor.kind in KINDS)
        actor.process.suspend()
        return f"{actor.kind} on {actor.node}"

    def kill_node(self):
        node = self._actor(lambda own: own.node in WORKERS).node
        lost = [actor for actor in self._cluster.actors() if actor.node == node]
        self._cluster.pull_the_plug(node)
        assert all(_has_ended(actor.process) for actor in lost)
        self._repair(lambda: (time.sleep(self._trial.outage_seconds), self._cluster.boot(node)))
        return f"{node} with {', '.join(sorted(actor.kind for actor in lost))}"

    def signal_driver(self):
        # Python and the command line are still being imported until the driver says something.
        self._need(lambda: "Checking " in self._job.log(), "the driver's first words")
        self._need(self._job.driver, "the driver").send_signal(getattr(signal, self._trial.kind))
        return "the driver"

    def take_s3_away(self):
        """For some seconds more, once the job has been refused."""
        self._actor(lambda _: True)  # a server that has never answered is taken for a mistake in the URL
        cluster, seconds = self._cluster, self._trial.outage_seconds
        cluster.s3.kill()

        def bring_back():
            try:
                time.sleep(0.2)  # its open connections are reset as it dies
                refused = cluster.storage.refusals()
                wait_for(lambda: cluster.storage.refusals() > refused, "a node to call S3")
                time.sleep(seconds)
            finally:
                cluster.start_s3()

        self._repair(bring_back)
        return f"for {seconds:.0f} s"

    def fill_disk(self):
        """It stays full for three steps, or until the job ends. The little room left cuts a file short."""
        cluster, job, kind = self._cluster, self._job, self._trial.kind
        name = "head"
        if kind == "full worker":
            name = self._actor(lambda own: own.node in WORKERS and own.kind == "LearnerRank").node
        disk = cluster.nodes[name].path(cluster.disk if kind == "full out" else cluster.scratch)
        room, steps = int(self._trial.luck**2 * 200_000), len(job.steps())
        try:
            with (disk / "filler").open("wb") as filler:
                wait_for(lambda: _fill(filler, room), f"{disk} to be full", pause=0)
                job.until(lambda: _fill(filler, room) and len(job.steps()) >= steps + 3)
        finally:
            (disk / "filler").unlink(missing_ok=True)
        return f"{name} with {room // 1000} kB left"

    def _actor(self, suits):
        def suitable():
            found = filter(suits, self._cluster.actors())
            return sorted(found, key=lambda own: (own.node, own.kind, own.process.pid))

        return self._trial.pick(self._need(suitable, "a victim"))

    def _need(self, find, what):
        found = self._job.until(find, pause=0.1)
        assert found, self._job.explain(f"it ended before {self._trial} found {what}")
        return found


def _fill(filler, room):
    """Whether the filler's disk now has no more than `room` bytes free."""

    def spare():
        disk = os.fstatvfs(filler.fileno())
        return (disk.f_bavail - room // disk.f_frsize) * disk.f_frsize

    if (more := spare()) > 0:
        with suppress(OSError):  # the job took some of it first
            os.posix_fallocate(filler.fileno(), os.fstat(filler.fileno()).st_size, more)
    return spare() <= 0


def _has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
