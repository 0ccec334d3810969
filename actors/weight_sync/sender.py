"""A learner rank's side of a push. It never waits for a worker."""

from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING

import ray

from actors.weight_sync.routes import BucketHandle, Route, gpu_in_use

if TYPE_CHECKING:
    import torch

    from actors.weight_sync.link import Address, TransferGroup
    from sampling.engines.buckets import Layout


class Sender:
    """The base of an actor that a `Courier` takes weights from."""

    __device = "cpu"
    __buckets: "Iterator[tuple[Layout, torch.Tensor]] | None" = None
    __links: Mapping[str, "TransferGroup"] = {}

    def _weights(self) -> Iterator[tuple[str, "torch.Tensor"]]:
        """The whole weights, on every rank. It may be a collective, and each is valid until the next."""
        raise NotImplementedError

    def begin_sending(self, device: str, held: "Collection[Address | None]") -> str | None:
        """Gives this rank's GPU. `held` has the links whose other ends are still there."""
        self.__device = device
        self.__keep_links([worker for worker, link in self.__links.items() if link.address in held])
        self.__let_go()
        return gpu_in_use(device)

    def send_bucket(self, routes: Mapping[str, Route]) -> dict[str, BucketHandle] | None:
        """A parcel for each of this rank's workers, or None after the last bucket. Every rank is called."""
        from actors.weight_sync.link import TransferGroup
        from sampling.engines.buckets import pack, share

        linked = [worker for worker, route in routes.items() if route == "broadcast"]
        self.__keep_links(linked)  # before the next gather, since a dead worker's link holds up the GPU
        self.__links = {worker: self.__links.get(worker) or TransferGroup(self.__device) for worker in linked}
        if self.__buckets is None:
            self.__buckets = pack(self._weights(), self.__device, copies=bool(routes))
        if (bucket := next(self.__buckets, None)) is None:
            return None
        layout, data = bucket
        stored = ray.put(share(data.cpu())) if "store" in routes.values() else None
        parcels = {}
        for worker, route in routes.items():
            if link := self.__links.get(worker):
                link.send(data)
                parcels[worker] = BucketHandle(layout, link.address)
            else:
                parcels[worker] = BucketHandle(layout, stored if route == "store" else ray.put(share(data)))
        return parcels

    def end_sending(self, whole: bool) -> None:
        if not whole:
            self.__keep_links(())
        self.__let_go()

    def __keep_links(self, workers: Collection[str]) -> None:
        for worker in self.__links.keys() - workers:
            self.__links[worker].close()
        self.__links = {worker: link for worker, link in self.__links.items() if worker in workers}

    def __let_go(self) -> None:
        """An engine on this GPU is about to wake, and cannot use what torch keeps for later."""
        import torch

        self.__buckets = None
        if self.__device == "cuda":
            torch.cuda.ipc_collect()
            torch.cuda.empty_cache()
