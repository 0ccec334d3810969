"""A process group of one rank and one engine: NCCL on GPUs, gloo on CPUs.

A group of all the engines would break for all of them when one died.
"""

import os
import secrets
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta
from threading import Lock
from typing import Any

import ray
import torch
import torch.distributed as dist

from rl.learner.process_group import Rendezvous, open_rendezvous

# Both ends are ready before a bucket is sent, so only a dead one takes this long.
_TIMEOUT = timedelta(seconds=60)
_ENVIRONMENT = Lock()


@dataclass(frozen=True)
class GroupAddress:
    """Where an engine joins a rank's group. `name` tells it from an earlier group that had the same port."""

    rendezvous: Rendezvous
    name: str


class TransferGroup:
    """One end of the group. It works on a thread, since NCCL may wait for ever for an end that has died."""

    def __init__(self, device: str, address: GroupAddress | None = None) -> None:
        """The rank's end gives no address, and the engine's end gives the one that the rank's has."""
        self._host, self._sends = ray.util.get_node_ip_address(), address is None
        if address is None:
            rendezvous, self._server = open_rendezvous(self._host)
            address = GroupAddress(rendezvous, secrets.token_hex(8))
        self.address, self._device = address, device
        self._group: Any = None
        self._thread = ThreadPoolExecutor(1)

    def send(self, data: torch.Tensor) -> None:
        """Begin to send a bucket, and return at once. Whether it arrived is for the engine to say."""
        self._thread.submit(self._broadcast, data)

    def receive(self, size: int) -> torch.Tensor:
        """Wait for a bucket of so many bytes."""
        data = torch.empty(size, dtype=torch.uint8, device=self._device)
        self._thread.submit(self._broadcast, data).result(_TIMEOUT.total_seconds())
        return data

    def close(self) -> None:
        """Abort the group, even in the middle of a bucket."""
        self._thread.shutdown(wait=False, cancel_futures=True)
        if self._group is not None:
            self._group.abort()

    def _broadcast(self, data: torch.Tensor) -> None:
        # NCCL connects in the first collective, and aborting it before that ends would block as well.
        group = self._join() if self._group is None else self._group
        group.broadcast([data], dist.BroadcastOptions()).wait()
        self._group = group

    def _join(self) -> Any:
        rendezvous, rank = self.address.rendezvous, 0 if self._sends else 1
        store = dist.TCPStore(rendezvous.host, rendezvous.port, timeout=_TIMEOUT)
        return _nccl(store, rank) if self._device == "cuda" else _gloo(store, rank, self._host)


def _gloo(store: dist.Store, rank: int, host: str) -> Any:
    gloo: Any = dist.ProcessGroupGloo
    options = gloo._Options()
    options._timeout, options._devices, options._threads = _TIMEOUT, [gloo.create_device(hostname=host)], 1
    return gloo(store, rank, 2, options)


def _nccl(store: dist.Store, rank: int) -> Any:
    options = dist.ProcessGroupNCCL.Options()
    options._timeout = _TIMEOUT
    # With this, `wait` raises when the other end dies. Without it, a watchdog ends this process too.
    # A group reads it as it is made, and no other group should see it.
    key = "TORCH_NCCL_BLOCKING_WAIT"
    with _ENVIRONMENT:
        before, os.environ[key] = os.environ.get(key, "0"), "1"
        try:
            return dist.ProcessGroupNCCL(store, rank, 2, options)
        finally:
            os.environ[key] = before
