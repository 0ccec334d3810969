"""The learner's ranks, which live and die together."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import ray
from ray.actor import ActorHandle
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from actors.failures import raise_if_lasting, wait_for_all, wait_for_place
from actors.store import deliver
from actors.weight_sync import WeightSync
from sampling.run.directory import Part
from sampling.run.metrics import TrainMetrics
from sampling.types import TrajectoryGroup

if TYPE_CHECKING:
    from rl.config import LearnerConfig, StepHyperparams
    from sampling.models import ModelSource

THRIFT = (
    "Lower train.micro_batch_tokens, rollout.max_new_tokens or rollout.max_prompt_tokens; set "
    "train.gradient_checkpointing=true, train.offload=optimizer or train.lora={}; or give more "
    "cluster.learners with cluster.zero=3."
)
_PUSH_THRIFT = f"Lower rollout.vllm.gpu_memory_utilization, to leave room for a bucket of weights. {THRIFT}"

# A task of its own, so that it goes on while the rank trains, and even if the rank dies.
_DELIVER = ray.remote(num_cpus=0)(deliver)


class Learners:
    """Each call goes to every rank, since each is a collective. Any thread may make one."""

    def __init__(
        self,
        hire: Callable[[], list[ActorHandle]],
        model: "ModelSource",
        learning: "LearnerConfig",
        courier: WeightSync,
        store: ActorHandle,
        patience: int,
    ) -> None:
        self.ranks: list[ActorHandle] = []
        self._hire, self._model, self._learning = hire, model, learning
        self._courier, self._store, self._patience = courier, store, patience
        self._lock = threading.Lock()

    def start(self) -> str | None:
        """New ranks, which hold the base model. Gives the reason, if it cannot use prefix trees."""
        with self._alone():
            self.ranks = self._hire()
            wait_for_place(self.ranks, "the learner's ranks", self._patience)
            rendezvous = ray.get(self.ranks[0].host_rendezvous.remote())
        return self._call("start", rendezvous, self._model, self._learning, self._courier.device)[0]

    def stop(self) -> None:
        """It waits for no call: the survivors of a failure may be stuck in one."""
        for rank in self.ranks:
            ray.kill(rank)

    def train(
        self,
        rollouts: Sequence[ray.ObjectRef],
        dials: "StepHyperparams",
        replay: Sequence[TrajectoryGroup],
        keep: int | None,
    ) -> TrainMetrics:
        """With `keep`, only so many of the rollouts whose rewards differ are learned from."""
        return self._call("train", dials, replay, keep, *rollouts)[0]

    def push(self, workers: Sequence[ActorHandle]) -> list[ActorHandle]:
        """Gives the workers that did not get the weights."""
        with self._alone("a push of the weights", _PUSH_THRIFT):
            return self._courier.push(self.ranks, workers)

    def digest(self) -> str:
        return self._call("digest")[0]

    def save(self, step: int, parts: Sequence[Part], token: str) -> list[ray.ObjectRef]:
        """Returns once the ranks have written to their own disks. Gives each one's delivery to the store."""
        return [
            _DELIVER.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote(
                self._store, folder, parts, step, token
            )
            for node, folder in self._call("snapshot", parts, token)
        ]

    def restore(self, step: int) -> None:
        self._call("restore", self._store, step)

    def _call(self, method: str, *args: Any) -> list[Any]:
        with self._alone():
            return wait_for_all([getattr(rank, method).remote(*args) for rank in self.ranks])

    @contextmanager
    def _alone(self, who: str = "the learner", thrift: str = THRIFT) -> Iterator[None]:
        """Two threads' calls could reach the ranks in different orders."""
        with self._lock:
            try:
                yield
            except RayError as error:
                raise_if_lasting(error, who, thrift)
                raise
