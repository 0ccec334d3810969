"""Which actor goes where. A slot is one GPU or, without GPUs, a place on some node."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from cluster.recipes.schema import Cluster
from sampling.records.errors import UsageError


@dataclass(frozen=True)
class Placement:
    """The slots of each kind of actor. `colocated` means that learners and rollout workers share theirs."""

    device: str
    learners: range
    workers: range
    evaluators: range
    colocated: bool

    @property
    def slots(self) -> int:
        return self.evaluators.stop


def place(cluster: Cluster, gpus: int) -> Placement:
    """`gpus` is how many this run could use."""
    device = ("cuda" if gpus else "cpu") if cluster.device == "auto" else cluster.device
    apart = cluster.learners + cluster.rollout_workers + cluster.evaluators
    colocated = device == "cpu" or (gpus < apart if cluster.colocate is None else cluster.colocate)
    first_worker = 0 if colocated else cluster.learners
    workers = range(first_worker, first_worker + cluster.rollout_workers)
    used = max(cluster.learners, workers.stop)
    placement = Placement(
        device, range(cluster.learners), workers, range(used, used + cluster.evaluators), colocated
    )
    if device == "cuda" and placement.slots > gpus:
        raise UsageError(
            f"The recipe needs {placement.slots} GPUs, and Ray has {gpus} that torch can use. Lower "
            f"cluster.learners ({cluster.learners}), cluster.rollout_workers ({cluster.rollout_workers}) or "
            f"cluster.evaluators ({cluster.evaluators}), or set cluster.colocate=true or cluster.device=cpu."
        )
    return placement


def threads(node_cores: Sequence[float], placement: Placement, slots: range) -> int:
    """Cores for each actor of one kind. Learners and workers take turns, so each kind gets them all."""
    at_once = placement.slots if placement.device == "cuda" else len(slots) + len(placement.evaluators)
    return max(1, int(min(node_cores)) // math.ceil(at_once / len(node_cores)))
