"""The driver's side of a transfer. It calls for one bucket at a time, so Ray tells it of every death."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ray.actor import ActorHandle
from ray.exceptions import RayError

from actors.failures import cause_of
from actors.ray_internals import actor_id
from actors.weight_sync import WeightRoute
from sampling.concurrency import gather_all
from sampling.engines.errors import is_out_of_memory
from sampling.records.errors import UsageError

# While it waits for engines, the driver makes sure this often that the ranks are alive.
_RANK_CHECK_SECONDS = 1.0


@dataclass(frozen=True)
class WeightSync:
    """Brings the weights of `Sender`s to `Receiver`s.

    Except on the "store" route, an engine on a rank's GPU gets them by CUDA IPC, and any other over NCCL.
    """

    route: WeightRoute
    device: str

    async def push(
        self, ranks: Sequence[ActorHandle], engines: Sequence[ActorHandle]
    ) -> dict[ActorHandle, RayError]:
        """Send the weights, and return the error of each engine that did not get them.

        A rank's failure is raised at once. An engine's `UsageError` or lack of memory, which a new engine
        would meet too, is raised at the end.
        """
        by_id = {actor_id(engine): engine for engine in engines}
        transfer = _Transfer(ranks, by_id)
        try:
            await transfer.run(self.route, self.device)
        except BaseException:
            for rank in ranks:
                rank.end_sending.remote(False)
            for engine in engines:
                engine.end_receiving.remote(False)
            raise
        for error in transfer.failed.values():
            cause = cause_of(error)
            if isinstance(cause, UsageError) or is_out_of_memory(cause):
                raise error
        # Whatever else went wrong may have come of the transfer itself, so a new engine is worth trying.
        return {
            by_id[engine]: RayError(f"It did not get the new weights: {cause_of(error)}")
            for engine, error in transfer.failed.items()
        }


def plan_routes(
    route: WeightRoute, rank_gpus: Sequence[str | None], engine_gpus: Mapping[str, str | None]
) -> list[dict[str, WeightRoute]]:
    """Return, for each rank, the engines that it sends to and the route to each.

    Every rank has the whole weights as they are gathered, so broadcasts are spread over the ranks.
    """
    plans: list[dict[str, WeightRoute]] = [{} for _ in rank_gpus]
    for index, (engine, gpu) in enumerate(engine_gpus.items()):
        if route == "store":
            plans[0][engine] = route
        elif gpu in rank_gpus and (route == "ipc" or gpu is not None):  # NCCL cannot join a GPU to itself
            plans[rank_gpus.index(gpu)][engine] = "ipc"
        else:
            plans[index % len(rank_gpus)][engine] = "broadcast"
    return plans


class _Transfer:
    """One transfer, which goes on without the engines that fail."""

    def __init__(self, ranks: Sequence[ActorHandle], engines: Mapping[str, ActorHandle]) -> None:
        self._ranks, self._engines = ranks, engines
        self.failed: dict[str, RayError] = {}

    async def run(self, route: WeightRoute, device: str) -> None:
        ready = await self._call_engines("begin_receiving", dict.fromkeys(self._engines, device))
        open_groups = [address for _, address in ready.values()]
        rank_gpus = await gather_all(rank.begin_sending.remote(device, open_groups) for rank in self._ranks)
        plans = plan_routes(route, rank_gpus, {engine: gpu for engine, (gpu, _) in ready.items()})
        while True:
            sent = await gather_all(
                rank.send_bucket.remote(
                    {engine: plan[engine] for engine in plan if engine not in self.failed}
                )
                for rank, plan in zip(self._ranks, plans, strict=True)
            )
            if sent[0] is None:
                break
            buckets = {engine: bucket for from_rank in sent for engine, bucket in from_rank.items()}
            await self._call_engines("receive_bucket", buckets)
        # The ranks end first: a colocated engine takes its KV cache back as its load ends.
        await gather_all(rank.end_sending.remote(True) for rank in self._ranks)
        await self._call_engines("end_receiving", dict.fromkeys(self._engines.keys() - self.failed, True))

    async def _call_engines(self, method: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Call each engine with its argument, and return the replies of those that did not fail."""
        calls = [getattr(self._engines[engine], method).remote(arguments[engine]) for engine in arguments]
        outcomes = asyncio.gather(*calls, return_exceptions=True)
        while not (await asyncio.wait([outcomes], timeout=_RANK_CHECK_SECONDS))[0]:
            await gather_all(rank.__ray_ready__.remote() for rank in self._ranks)
        replies = {}
        for engine, outcome in zip(arguments, outcomes.result(), strict=True):
            if isinstance(outcome, RayError):
                self.failed[engine] = outcome
                self._engines[engine].end_receiving.remote(False)
            else:
                replies[engine] = outcome
        return replies
