"""Several actors of one kind, called as one. What they give stays in the object store."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import ray

from sampling.engines.protocol import Sampling
from sampling.records.checkpoint import Checkpoint
from sampling.records.metrics import Outcome, Update
from sampling.records.rollout import Prompt, Rollout

if TYPE_CHECKING:
    from rl.settings import Dials


def wait_for_all(results: Sequence[ray.ObjectRef]) -> list[Any]:
    """Like `ray.get`, but the first failure raises at once: the others may be waiting for that actor."""
    waiting = list(results)
    while waiting:
        done, waiting = ray.wait(waiting)
        ray.get(done)
    return ray.get(list(results))


@dataclass(frozen=True)
class Samplers:
    """Rollout workers, each with its own grader."""

    workers: Sequence[ray.actor.ActorHandle]
    graders: Sequence[ray.actor.ActorHandle]

    def sample(
        self, prompts: Sequence[Prompt], seeds: Sequence[int], sampling: Sampling, training: bool = False
    ) -> list[ray.ObjectRef]:
        """A list of graded rollouts from each worker that got prompts. End to end, they are in order.

        Users' rewards count only in training.
        """
        size = -(-len(prompts) // len(self.workers))
        grades = [grader.reward if training else grader.grade for grader in self.graders]
        return [
            worker.generate.remote(prompts[i : i + size], seeds[i : i + size], sampling, grade)
            for i, worker, grade in zip(range(0, len(prompts), size), self.workers, grades, strict=False)
        ]

    def outcome(self, rollouts: Sequence[ray.ObjectRef]) -> Outcome:
        return ray.get(self.graders[0].outcome.remote(*rollouts))

    def load_weights(self, weights: ray.ObjectRef) -> None:
        wait_for_all([worker.load_weights.remote(weights) for worker in self.workers])

    def load_checkpoint(self, store: ray.actor.ActorHandle, step: int) -> None:
        wait_for_all([worker.load_checkpoint.remote(store, step) for worker in self.workers])


@dataclass(frozen=True)
class Learners:
    """The learner's ranks. Each call goes to all of them, since each is a collective."""

    ranks: Sequence[ray.actor.ActorHandle]
    store: ray.actor.ActorHandle

    def train(
        self, rollouts: Sequence[ray.ObjectRef], dials: "Dials", replay: Sequence[Rollout], keep: int | None
    ) -> Update:
        """With `keep`, only so many of the rollouts whose rewards differ are learned from."""
        return wait_for_all([rank.train.remote(dials, replay, keep, *rollouts) for rank in self.ranks])[0]

    def weights(self) -> ray.ObjectRef:
        results = [rank.weights.remote() for rank in self.ranks]
        wait_for_all(results)
        return results[0]

    def digest(self) -> str:
        return wait_for_all([rank.digest.remote() for rank in self.ranks])[0]

    def commit(self, step: int, parent: Checkpoint, keep_state: int) -> Checkpoint:
        wait_for_all([rank.stage.remote(step) for rank in self.ranks])
        checkpoint = Checkpoint(step, self.digest(), parent.digest)
        ray.get(self.store.commit.remote(checkpoint, keep_state))
        return checkpoint

    def save_start(self) -> None:
        """The state before any step, for a rollback to return to."""
        wait_for_all([rank.stage_state.remote(0) for rank in self.ranks])
        ray.get(self.store.publish.remote("state", 0))

    def restore(self, step: int) -> None:
        wait_for_all([rank.restore.remote(step) for rank in self.ranks])
