"""The two ends of a transfer: a learner rank, which never waits for an engine, and an engine."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import ray

from actors.weight_sync import WeightRoute
from sampling.engines.protocol import Weights

if TYPE_CHECKING:
    import torch

    from actors.weight_sync.transfer_group import GroupAddress, TransferGroup
    from sampling.engines.buckets import BucketLayout, WeightStream


@dataclass(frozen=True)
class BucketHandle:
    """What is in a bucket, and where an engine gets its bytes: from the object store, or by broadcast."""

    layout: "BucketLayout"
    source: "ray.ObjectRef | GroupAddress"


class Sender:
    """The base of an actor that `WeightSync` takes weights from."""

    __device = "cpu"
    __buckets: "Iterator[tuple[BucketLayout, torch.Tensor]] | None" = None
    __groups: Mapping[str, "TransferGroup"] = {}

    def _weights(self) -> Iterator[tuple[str, "torch.Tensor"]]:
        """Yield the whole weights, on every rank. It may be a collective. Each is valid until the next."""
        raise NotImplementedError

    def begin_sending(self, device: str, open_groups: "Collection[GroupAddress | None]") -> str | None:
        """Close the transfer groups whose engines are gone, and return this rank's GPU."""
        self.__device = device
        self.__keep_groups(
            [engine for engine, group in self.__groups.items() if group.address in open_groups]
        )
        self.__free_memory()
        return _gpu_in_use(device)

    def send_bucket(self, routes: Mapping[str, WeightRoute]) -> dict[str, BucketHandle] | None:
        """Offer the next bucket to this rank's engines. Returns None after the last. Every rank is called."""
        from actors.weight_sync.transfer_group import TransferGroup
        from sampling.engines.buckets import pack, share

        by_broadcast = [engine for engine, route in routes.items() if route == "broadcast"]
        self.__keep_groups(by_broadcast)  # before the next gather: a dead engine's group holds up the GPU
        self.__groups = {
            engine: self.__groups.get(engine) or TransferGroup(self.__device) for engine in by_broadcast
        }
        if self.__buckets is None:
            self.__buckets = pack(self._weights(), self.__device, copies=bool(routes))
        if (bucket := next(self.__buckets, None)) is None:
            return None
        layout, data = bucket
        stored = ray.put(share(data.cpu())) if "store" in routes.values() else None
        handles = {}
        for engine, route in routes.items():
            if group := self.__groups.get(engine):
                group.send(data)
                handles[engine] = BucketHandle(layout, group.address)
            else:
                handles[engine] = BucketHandle(layout, stored if route == "store" else ray.put(share(data)))
        return handles

    def end_sending(self, is_complete: bool) -> None:
        """Free the transfer's memory. After one that broke off, no transfer group can be trusted."""
        if not is_complete:
            self.__keep_groups(())
        self.__free_memory()

    def __keep_groups(self, engines: Collection[str]) -> None:
        for engine in self.__groups.keys() - engines:
            self.__groups[engine].close()
        self.__groups = {engine: group for engine, group in self.__groups.items() if engine in engines}

    def __free_memory(self) -> None:
        """An engine on this GPU is about to wake, and cannot use what torch keeps for later."""
        import torch

        self.__buckets = None
        if self.__device == "cuda":
            torch.cuda.ipc_collect()
            torch.cuda.empty_cache()


class Receiver:
    """The base of an actor that `WeightSync` brings weights to."""

    __stream: "WeightStream | None" = None
    __group: "TransferGroup | None" = None

    def _load(self, weights: Weights) -> None:
        """Load all the weights, on a thread of its own. It may keep the tensors, but not write to them."""
        raise NotImplementedError

    def begin_receiving(self, device: str) -> "tuple[str | None, GroupAddress | None]":
        """Return the GPU that buckets come to, and the transfer group that this engine still has open."""
        self.__device = device
        return _gpu_in_use(device), self.__group.address if self.__group else None

    def receive_bucket(self, bucket: BucketHandle) -> None:
        """Fetch a bucket's bytes, and pass its tensors on to `_load`."""
        from actors.weight_sync.transfer_group import TransferGroup
        from sampling.engines.buckets import WeightStream, open_shared

        if isinstance(bucket.source, ray.ObjectRef):
            data = open_shared(ray.get(bucket.source))
        else:
            if self.__group is None or self.__group.address != bucket.source:
                self.__close_group()
                self.__group = TransferGroup(self.__device, bucket.source)
            data = self.__group.receive(bucket.layout.size)
        self.__stream = self.__stream or WeightStream(self._load)
        self.__stream.put(bucket.layout.unpack(data))

    def end_receiving(self, is_complete: bool) -> None:
        """Wait for `_load` to finish or, if the transfer broke off, make it fail."""
        stream, self.__stream = self.__stream, None
        if not is_complete:
            self.__close_group()
        if stream and is_complete:
            stream.finish()
        elif stream:
            stream.abandon()

    def __close_group(self) -> None:
        if self.__group:
            self.__group.close()
        self.__group = None


def _gpu_in_use(device: str) -> str | None:
    """Return the UUID of this process's current GPU. That is the first, for an engine that has several."""
    import torch

    if device != "cuda":
        return None
    return str(torch.cuda.get_device_properties(torch.cuda.current_device()).uuid)
