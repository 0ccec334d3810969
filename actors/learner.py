"""A learner rank in an actor."""

import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import ray
import torch

from actors.model_files import ensure_local
from actors.store import download
from actors.weight_sync import Sender
from rl.algorithms.methods import filter_zero_variance_groups
from rl.config import LearnerConfig, StepHyperparams
from rl.learner.process_group import Rendezvous, join_group, open_rendezvous
from sampling.checkpoints import scratch
from sampling.gpus import check_gpus
from sampling.models import ModelSource, compute_dtype
from sampling.run.directory import Part
from sampling.run.metrics import TrainMetrics
from sampling.types import TrajectoryGroup


class LearnerRank(Sender):
    def __init__(self, rank: int, ranks: int) -> None:
        self._rank, self._ranks = rank, ranks

    def host_rendezvous(self) -> Rendezvous:
        rendezvous, self._server = open_rendezvous(ray.util.get_node_ip_address())
        return rendezvous

    def start(
        self, rendezvous: Rendezvous, model: ModelSource, learning: LearnerConfig, device: str
    ) -> str | None:
        """Load the model. Gives the reason, if it cannot use prefix trees."""
        self._scratch = scratch.claim(f"learner-{os.getpid()}")
        place = torch.device(device)
        if place.type == "cuda":
            check_gpus(triton=False)
        join_group(rendezvous, self._rank, self._ranks, place)
        from rl.learner.learner import Learner

        self._learner = Learner(ensure_local(model), learning, place, compute_dtype(place))
        self._learner.rest()  # an engine may be about to start on this GPU
        return self._learner.policy.why_plain

    def train(
        self,
        dials: StepHyperparams,
        replay: list[TrajectoryGroup],
        keep: int | None,
        *shards: list[TrajectoryGroup],
    ) -> TrainMetrics:
        rollouts = [rollout for shard in shards for rollout in shard]
        return self._learner.train(
            filter_zero_variance_groups(rollouts, keep) if keep else rollouts, dials, replay
        )

    def digest(self) -> str:
        return self._learner.digest()

    def snapshot(self, parts: Sequence[Part], token: str) -> tuple[str, Path]:
        """Write this rank's files to its node's disk. Gives the node, and the folder that has each part's."""
        writers = {"checkpoints": self._learner.export, "state": self._learner.save_state}
        try:
            for part in parts:
                (folder := self._scratch / token / part).mkdir(parents=True)
                writers[part](folder)
        except BaseException:  # it may be what filled the disk
            shutil.rmtree(self._scratch / token, ignore_errors=True)
            raise
        return ray.get_runtime_context().get_node_id(), self._scratch / token

    def restore(self, store: ray.actor.ActorHandle, step: int) -> None:
        with TemporaryDirectory(dir=self._scratch) as folder:
            download(store, "state", step, Path(folder), self._learner.state_files)
            self._learner.load_state(Path(folder))

    def _weights(self) -> Iterator[tuple[str, torch.Tensor]]:
        self._learner.rest()
        return self._learner.weights()
