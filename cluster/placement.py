"""Which actor goes where. A slot is one GPU or, without GPUs, a place on some node."""

from dataclasses import dataclass

from cluster.recipes.hardware import Cluster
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

    def at_once(self, kind: range) -> int:
        """How many actors work beside one of this kind. On CPUs, learners and workers take turns."""
        return self.slots if self.device == "cuda" else len(kind) + len(self.evaluators)


def place(cluster: Cluster, gpus: int) -> Placement:
    """`gpus` is how many this run could use."""
    device = _device(cluster, gpus)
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


def seat_engines(cluster: Cluster, gpus: int, architectures: int, scorer: bool) -> tuple[str, list[int]]:
    """For a job that only samples: the device, and the slot of each engine and then of a scoring model.

    Unless the recipe gives a number, every GPU is used. Where there are too few, some are shared.
    """
    device = _device(cluster, gpus)
    asked = cluster.evaluators or cluster.rollout_workers * ("rollout_workers" in cluster.model_fields_set)
    if device == "cuda" and max(asked, 1) > gpus:
        raise UsageError(
            f"The job needs {max(asked, 1)} GPUs, and Ray has {gpus} that torch can use. "
            "Lower cluster.evaluators, or set cluster.device=cpu."
        )
    tenants = max(architectures, asked or (gpus - scorer if device == "cuda" else 1)) + scorer
    return device, [seat % gpus if device == "cuda" else seat for seat in range(tenants)]


def _device(cluster: Cluster, gpus: int) -> str:
    return ("cuda" if gpus else "cpu") if cluster.device == "auto" else cluster.device
