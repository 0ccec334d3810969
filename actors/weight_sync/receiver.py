"""A rollout worker's side of a push."""

from typing import TYPE_CHECKING

import ray

from actors.weight_sync.routes import BucketHandle, gpu_in_use
from sampling.engines.feed import Weights, WeightStream

if TYPE_CHECKING:
    from actors.weight_sync.link import Address, TransferGroup


class Receiver:
    """The base of an actor that a `Courier` brings weights to."""

    __feed: WeightStream | None = None
    __link: "TransferGroup | None" = None

    def _load(self, weights: Weights) -> None:
        """Called once in a push, on a thread of its own. It may keep the tensors, but not write to them."""
        raise NotImplementedError

    def begin_receiving(self, device: str) -> "tuple[str | None, Address | None]":
        """Gives the GPU that buckets come to, and the link that this worker still has."""
        self.__device = device
        return gpu_in_use(device), self.__link.address if self.__link else None

    def receive_bucket(self, parcel: BucketHandle) -> None:
        from actors.weight_sync.link import TransferGroup
        from sampling.engines.buckets import open_shared

        if isinstance(parcel.source, ray.ObjectRef):
            data = open_shared(ray.get(parcel.source))
        else:
            if self.__link is None or self.__link.address != parcel.source:
                self.__unlink()
                self.__link = TransferGroup(self.__device, parcel.source)
            data = self.__link.receive(parcel.layout.size)
        self.__feed = self.__feed or WeightStream(self._load)
        self.__feed.put(parcel.layout.unpack(data))

    def end_receiving(self, whole: bool) -> None:
        feed, self.__feed = self.__feed, None
        if not whole:
            self.__unlink()
        if feed and whole:
            feed.finish()
        elif feed:
            feed.abandon()

    def __unlink(self) -> None:
        if self.__link:
            self.__link.close()
        self.__link = None
