"""A learner rank in an actor."""

from collections import deque
from pathlib import Path
from tempfile import TemporaryDirectory

import ray
import torch

from actors.store import download, upload
from actors.transfer import put_weights
from rl.group import Rendezvous, join_group, open_rendezvous
from rl.objectives import informative
from rl.settings import Dials, Learning
from sampling.models import ModelSource, compute_dtype
from sampling.records.metrics import Update
from sampling.records.rollout import Rollout


class LearnerRank:
    def __init__(self, rank: int, ranks: int, store: ray.actor.ActorHandle) -> None:
        self._rank, self._ranks, self._store = rank, ranks, store

    def host_rendezvous(self) -> Rendezvous:
        rendezvous, self._server = open_rendezvous(ray.util.get_node_ip_address())
        return rendezvous

    def start(
        self, rendezvous: Rendezvous, model: ModelSource, learning: Learning, device: str
    ) -> str | None:
        """Load the model. Gives the reason, if it cannot use prefix trees."""
        place = torch.device(device)
        join_group(rendezvous, self._rank, self._ranks, place)
        from rl.learner import Learner

        self._learner = Learner(model, learning, place, compute_dtype(place))
        return self._learner.policy.why_plain

    def train(self, dials: Dials, replay: list[Rollout], keep: int | None, *shards: list[Rollout]) -> Update:
        rollouts = [rollout for shard in shards for rollout in shard]
        return self._learner.train(informative(rollouts, keep) if keep else rollouts, dials, replay)

    def weights(self) -> list[ray.ObjectRef]:
        """Rank 0 gives the weights, in buckets. The others only help to gather them."""
        if self._rank == 0:
            return put_weights(self._learner.weights())
        deque(self._learner.weights(), maxlen=0)
        return []

    def digest(self) -> str:
        return self._learner.digest()

    def stage(self, step: int) -> None:
        """Hand the store this rank's files of the checkpoint and of the state."""
        with TemporaryDirectory() as folder:
            self._learner.export(Path(folder))
            upload(self._store, Path(folder), "checkpoints", step)
        self.stage_state(step)

    def stage_state(self, step: int) -> None:
        with TemporaryDirectory() as folder:
            self._learner.save_state(Path(folder))
            upload(self._store, Path(folder), "state", step)

    def restore(self, step: int) -> None:
        from rl.zero import reads_state_file

        with TemporaryDirectory() as folder:
            download(self._store, "state", step, Path(folder), reads_state_file)
            self._learner.load_state(Path(folder))
