"""The driver's side of a push. It calls for one bucket at a time, so Ray tells it of every death."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import ray
from ray.actor import ActorHandle
from ray.exceptions import RayError

from actors.failures import cause_of, wait_for_all
from actors.weight_sync.routes import Route, plan
from sampling.engines.memory import is_out_of_memory
from sampling.records.errors import UsageError

_log = logging.getLogger(__name__)

# While it waits for workers, the driver makes sure this often that the ranks are alive.
_LOOK_SECONDS = 1.0


@dataclass(frozen=True)
class WeightSync:
    """Brings the weights of `Sender`s to `Receiver`s.

    Except on the "store" route, a worker on a rank's GPU gets them by CUDA IPC, and any other over NCCL.
    """

    route: Route
    device: str

    def push(self, ranks: Sequence[ActorHandle], workers: Sequence[ActorHandle]) -> list[ActorHandle]:
        """Gives the workers that did not get the weights. A rank's failure is raised at once.

        A worker's `UsageError` or lack of memory, which a new worker would meet too, is raised at the end.
        """
        named = {worker._actor_id.hex(): worker for worker in workers}
        push = _Push(ranks, named)
        try:
            push.deliver(self.route, self.device)
        except BaseException:
            for rank in ranks:
                rank.end_sending.remote(False)
            for worker in workers:
                worker.end_receiving.remote(False)
            raise
        for error in push.failed.values():
            cause = cause_of(error)
            if isinstance(cause, UsageError) or is_out_of_memory(cause):
                raise error
            _log.warning("A rollout worker did not get the new weights: %r", cause)
        return [worker for name, worker in named.items() if name in push.failed]


class _Push:
    def __init__(self, ranks: Sequence[ActorHandle], workers: Mapping[str, ActorHandle]) -> None:
        self._ranks, self._workers = ranks, workers
        self.failed: dict[str, RayError] = {}

    def deliver(self, route: Route, device: str) -> None:
        ready = self._ask("begin_receiving", dict.fromkeys(self._workers, device))
        links = [link for _, link in ready.values()]
        gpus = wait_for_all([rank.begin_sending.remote(device, links) for rank in self._ranks])
        plans = plan(route, gpus, {name: gpu for name, (gpu, _) in ready.items()})
        while True:
            plans = [{name: own[name] for name in own if name not in self.failed} for own in plans]
            sent = wait_for_all(
                [r.send_bucket.remote(own) for r, own in zip(self._ranks, plans, strict=True)]
            )
            if sent[0] is None:
                break
            self._ask("receive_bucket", {name: parcel for own in sent for name, parcel in own.items()})
        # The ranks end first: a colocated engine takes its KV cache back as its load ends.
        wait_for_all([rank.end_sending.remote(True) for rank in self._ranks])
        self._ask("end_receiving", {name: True for name in self._workers if name not in self.failed})

    def _ask(self, method: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The replies of the workers that did not fail."""
        calls = {name: getattr(self._workers[name], method).remote(own) for name, own in arguments.items()}
        waiting = list(calls.values())
        while waiting := waiting and ray.wait(waiting, num_returns=len(waiting), timeout=_LOOK_SECONDS)[1]:
            wait_for_all([rank.__ray_ready__.remote() for rank in self._ranks])
        replies = {}
        for name, call in calls.items():
            try:
                replies[name] = ray.get(call)
            except RayError as error:
                self.failed[name] = error
                self._workers[name].end_receiving.remote(False)
        return replies
