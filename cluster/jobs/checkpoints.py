"""Saving checkpoints and state. Training waits only while each rank writes to its own disk."""

import secrets
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future

import ray

from actors.failures import wait_for_all
from cluster.jobs.train.actors import Actors
from cluster.jobs.train.retention import tidy_checkpoints
from cluster.recipes.schema import Checkpoints, Recipe
from sampling.run.checkpoint import Checkpoint
from sampling.run.directory import Part, RunDirectory
from sampling.run.looks import GuardLog
from sampling.run.remote.copy import WorkingCopy


class Saves:
    """One save is on its way at a time. `committed` is called with each checkpoint, on another thread."""

    def __init__(
        self, recipe: Recipe, actors: Actors, copy: WorkingCopy, committed: Callable[[Checkpoint], None]
    ) -> None:
        self._recipe, self._learners, self._copy = recipe, actors.learners, copy
        self._run, self._committed, self._thread = RunDirectory(copy.path), committed, actors.threads(1)
        self._pending: Future[None] | None = None
        self._saved_at = time.monotonic()

    def state_is_due(self, step: int) -> bool:
        if every := self._recipe.checkpoints.state_every:
            return step % every == 0
        return self._pending is None and time.monotonic() - self._saved_at > Checkpoints.STATE_SECONDS

    def save(self, step: int, checkpoint: Checkpoint | None = None) -> None:
        """The learner's state, unless the run has that already, and with it a `checkpoint`."""
        self.check(wait=True)
        parts: list[Part] = [] if self._run.folder("state", step).exists() else ["state"]
        parts += ["checkpoints"] if checkpoint else []
        if parts:
            token = f"-{secrets.token_hex(4)}"
            deliveries = self._learners.save(step, parts, token)
            self._pending = self._thread.submit(self._commit, step, checkpoint, parts, token, deliveries)
        self._saved_at = time.monotonic()

    def check(self, wait: bool = False) -> None:
        """Raise what has gone wrong with the save that is on its way."""
        if self._pending and (wait or self._pending.done()):
            pending, self._pending = self._pending, None
            pending.result()

    def _commit(
        self,
        step: int,
        checkpoint: Checkpoint | None,
        parts: Sequence[Part],
        token: str,
        deliveries: Sequence[ray.ObjectRef],
    ) -> None:
        run, delivered = self._run, wait_for_all(deliveries)
        for part in parts:
            files = {name: described for rank in delivered for name, described in rank[part].items()}
            if checkpoint and part == "checkpoints":
                run.publish(
                    part, step, token, digest=checkpoint.digest, parent=checkpoint.parent, files=files
                )
            else:
                run.publish(part, step, token, files=files)
        if step:  # the state of step 0 is only there for a rollback to return to
            run.commit(step, GuardLog(run).good() if self._recipe.rolls_back else None)
        if checkpoint:
            self._committed(checkpoint)
            tidy_checkpoints(self._recipe, run)
        self._copy.upload()
