"""Which rank sends to which worker, and how."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import ray

if TYPE_CHECKING:
    from actors.weight_sync.link import Address
    from sampling.engines.buckets import Layout

Route = Literal["store", "broadcast", "ipc"]


@dataclass(frozen=True)
class BucketHandle:
    """What is in a bucket, and where a worker gets its bytes: from the object store, or over a link."""

    layout: "Layout"
    source: "ray.ObjectRef | Address"


def gpu_in_use(device: str) -> str | None:
    """The UUID of this process's current GPU. That is the first, for a worker that has several."""
    import torch

    return (
        str(torch.cuda.get_device_properties(torch.cuda.current_device()).uuid) if device == "cuda" else None
    )


def plan(
    route: Route, ranks: Sequence[str | None], workers: Mapping[str, str | None]
) -> list[dict[str, Route]]:
    """For each rank, its workers and the route to each, given everyone's GPU.

    Every rank has the whole weights as they are gathered, so links are spread over the ranks.
    """
    plans: list[dict[str, Route]] = [{} for _ in ranks]
    for place, (worker, gpu) in enumerate(workers.items()):
        if route == "store":
            plans[0][worker] = route
        elif gpu in ranks and (route == "ipc" or gpu is not None):  # NCCL cannot join a GPU to itself
            plans[ranks.index(gpu)][worker] = "ipc"
        else:
            plans[place % len(ranks)][worker] = "broadcast"
    return plans
