"""The driver's side of the learner: its ranks, called as one."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import ray
from ray.actor import ActorHandle
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from actors.failures import raise_if_permanent
from actors.store import deliver
from actors.supervisor import SupervisedActor
from actors.weight_sync.sync import WeightSync
from sampling.concurrency import gather_all
from sampling.run.directory import Part
from sampling.run.metrics import TrainMetrics
from sampling.types import TrajectoryGroup

if TYPE_CHECKING:
    from rl.config import StepHyperparams

# A task of its own, so that it goes on while the rank trains, and even if the rank dies.
_DELIVER = ray.remote(num_cpus=0)(deliver)


class LearnerGroup:
    """Makes each call on every rank, since each is a collective.

    A rank's failure is raised as Ray's own error. New ranks hold the starting model, so only the loop can
    recover: it retires the `ranks`, and goes back to the last saved state.
    """

    def __init__(self, ranks: SupervisedActor, store: ActorHandle, sync: WeightSync | None = None) -> None:
        self.ranks, self._store, self._sync = ranks, store, sync
        # A transfer of weights is many calls, between which the weights must not change.
        self._one_at_a_time = asyncio.Lock()

    async def train(
        self,
        batches: Sequence[ray.ObjectRef],
        hyperparams: "StepHyperparams",
        replay: Sequence[TrajectoryGroup],
        keep: int | None,
    ) -> TrainMetrics:
        """Take one step. With `keep`, learn only from so many of the groups whose rewards differ."""
        return await self.call("train", hyperparams, replay, keep, *batches)

    async def send_weights(self, engines: Sequence[ActorHandle]) -> Mapping[ActorHandle, RayError]:
        """Send the current weights to these engines, and return the error of each that did not get them."""
        assert self._sync
        async with self._one_at_a_time:
            try:
                return await self._sync.push(self.ranks.handles, engines)
            except RayError as error:
                hint = "Lower rollout.vllm.gpu_memory_utilization, to leave room for a bucket of weights."
                raise_if_permanent(error, "a push of the weights", f"{hint} {self.ranks.oom_hint}")
                raise

    async def start_digest(self) -> ray.ObjectRef:
        """Have the ranks hash the current weights before they do anything else. Await the result for it."""
        async with self._one_at_a_time:
            return [rank.digest.remote() for rank in self.ranks.handles][0]  # noqa: RUF015

    async def save(self, step: int, parts: Sequence[Part], token: str) -> list[ray.ObjectRef]:
        """Wait while the ranks write to their own disks, and return each one's delivery to the store."""
        return [
            _DELIVER.options(
                scheduling_strategy=NodeAffinitySchedulingStrategy(snapshot.node, soft=False)
            ).remote(self._store, snapshot.folder, parts, step, token)
            for snapshot in await self._call_all("snapshot", parts, token)
        ]

    async def restore(self, step: int) -> None:
        """Load the training state that was saved at `step`."""
        await self.call("restore", self._store, step)

    async def call(self, method: str, *args: Any) -> Any:
        """Call a method on every rank, and return rank 0's result."""
        return (await self._call_all(method, *args))[0]

    async def _call_all(self, method: str, *args: Any) -> list[Any]:
        async with self._one_at_a_time:
            return await gather_all([getattr(rank, method).remote(*args) for rank in self.ranks.handles])
