"""Which actor goes where. A bundle is some GPUs of one node or, without GPUs, a place on some node."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from cluster.launch.nodes import Node, counted, describe_gpus, fits, joined
from cluster.recipes.schema import ClusterConfig, Recipe
from sampling.records.errors import UsageError

Route = Literal["store", "broadcast", "ipc"]

# vLLM's share of the GPU in `teach`, where it stays awake beside the learner.
COLOCATED_MEMORY = 0.3


@dataclass(frozen=True)
class PlacementSlot:
    """One actor's place. `gpus` count from the first of its bundle, and `threads` are for each process."""

    name: str
    bundle: int
    gpus: tuple[int, ...]
    threads: int


@dataclass(frozen=True)
class Placement:
    """`bundles` has the GPUs of each bundle, and 0 on CPUs.

    Where they are `colocated`, rollout worker w has the GPUs of the learners from w × tensor_parallel on,
    in their order.
    """

    device: str
    colocated: bool
    route: Route
    bundles: tuple[int, ...]
    learners: Sequence[PlacementSlot]
    workers: Sequence[PlacementSlot]
    evaluators: Sequence[PlacementSlot]

    def __str__(self) -> str:
        width = max(1, len(self.workers[0].gpus))
        cast = _Cast(len(self.learners), len(self.workers), len(self.evaluators), width, self.colocated)
        if self.device == "cpu":
            return f"{cast} on CPUs, with weight transfer by {self.route}"
        return f"{cast} on {cast.where()}, with weight transfer by {self.route}"


@dataclass(frozen=True)
class _Cast:
    """How many actors there are of each kind. `width` is the GPUs of an engine."""

    learners: int
    workers: int
    evaluators: int
    width: int
    colocated: bool

    def __str__(self) -> str:
        learners, workers = counted(self.learners, "learner"), counted(self.workers, "rollout worker")
        each = f" ({self.width} GPUs to an engine)" if self.width > 1 else ""
        if self.evaluators:
            return f"{learners}, {workers} and {counted(self.evaluators, 'evaluator')}{each}"
        return f"{learners} and {workers}{each}"

    def where(self) -> str:
        return f"{counted(sum(self.bundles(1)), 'GPU')}, {'colocated' if self.colocated else 'apart'}"

    def bundles(self, most: int) -> list[int]:
        """The learners' GPUs come first, `most` to a bundle. Each other engine has a bundle to itself."""
        sharing = min(self.workers, math.ceil(self.learners / self.width)) if self.colocated else 0
        learning = [self.width] * sharing + [1] * (self.learners - sharing * self.width)
        return joined(learning, most) + [self.width] * (self.workers - sharing + self.evaluators)

    def packed(self, room: Sequence[int]) -> list[int] | None:
        """Bundles that fit and keep the learners on as few nodes as they can."""
        choices = (self.bundles(most) for most in range(max(room, default=0), 0, -1))
        return next((bundles for bundles in choices if fits(bundles, room)), None)


def place(recipe: Recipe, nodes: Sequence[Node], grows: bool = False) -> Placement:
    """On the free GPUs if they suffice, or else on those to wait for. Nodes may join if it `grows`."""
    total, free = [node.gpus for node in nodes], [node.free for node in nodes]
    if _device(recipe.cluster, sum(total)) == "cpu":
        return _on_cpus(recipe, nodes)
    for room in (free, total):
        cast = _cast(recipe, room, _colocates(recipe, total))
        if bundles := cast.packed(room):
            return _on_gpus(recipe.cluster, cast, bundles, nodes)
    if grows:
        return _on_gpus(recipe.cluster, cast, cast.bundles(1), nodes)
    raise UsageError(_misfit(recipe, cast, total))


def seat_engines(
    cluster: ClusterConfig, gpus: int, architectures: int, scorer: bool
) -> tuple[str, list[int]]:
    """For a job that only samples: the device, and the bundle of each engine and then of a scoring model.

    Unless the recipe gives a number, every GPU is used. Where there are too few, some are shared.
    """
    device, asked = _device(cluster, gpus), cluster.evaluators or cluster.rollout_workers or 0
    bundles = gpus // cluster.tensor_parallel
    if device == "cuda" and max(asked, 1) > bundles:
        raise UsageError(
            f"The job needs {counted(max(asked, 1) * cluster.tensor_parallel, 'GPU')}, and Ray has {gpus} "
            "that it can use. Lower cluster.evaluators or cluster.tensor_parallel, or set cluster.device=cpu."
        )
    tenants = max(architectures, asked or (bundles - scorer if device == "cuda" else 1)) + scorer
    return device, [seat % bundles if device == "cuda" else seat for seat in range(tenants)]


def share_of(amounts: Sequence[int], at_once: int) -> int:
    """What each of so many actors can have, when they spread over nodes with these amounts."""
    having = [amount for amount in amounts if amount] or [1]
    return max(1, min(having) // math.ceil(at_once / len(having)))


def _device(cluster: ClusterConfig, gpus: int) -> str:
    return ("cuda" if gpus else "cpu") if cluster.device == "auto" else cluster.device


def _colocates(recipe: Recipe, total: Sequence[int]) -> bool:
    cluster, staleness = recipe.cluster, recipe.rollout.staleness
    if cluster.colocate and staleness:
        raise UsageError(
            f"rollout.staleness={staleness} samples while the learner works, but a colocated engine sleeps "
            "then. Set rollout.staleness=0, or cluster.colocate=false."
        )
    if cluster.colocate is not None:
        return cluster.colocate
    if staleness or cluster.weight_transfer == "broadcast":
        return False
    if cluster.learners and cluster.rollout_workers and cluster.weight_transfer != "ipc":
        return not _cast(recipe, total, colocated=False).packed(total)
    return True


def _cast(recipe: Recipe, room: Sequence[int], colocated: bool) -> _Cast:
    """A number that the recipe leaves open matches the other if colocated, and else takes what is left."""
    cluster, width = recipe.cluster, recipe.cluster.tensor_parallel
    learners, workers = cluster.learners, cluster.rollout_workers
    gpus = sum(room) - cluster.evaluators * width
    if not workers:
        apart = gpus - learners if learners else gpus // 2
        spare = (learners or gpus) if colocated else apart
        whole = sum(own // width for own in room) - cluster.evaluators
        workers = max(1, min(spare // width, whole, recipe.train.prompts_per_step))
    if not learners:
        learners = max(1, workers * width if colocated else gpus - workers * width)
    return _Cast(learners, workers, cluster.evaluators, width, colocated)


def _on_gpus(cluster: ClusterConfig, cast: _Cast, bundles: Sequence[int], nodes: Sequence[Node]) -> Placement:
    places = [(bundle, gpu) for bundle, size in enumerate(bundles) for gpu in range(size)]
    cores = [node.cpus // min(node.gpus, len(places)) for node in nodes if node.gpus]
    threads = max(1, min(cores, default=1))

    def seats(kind: str, first: int, count: int, width: int) -> tuple[PlacementSlot, ...]:
        return tuple(
            PlacementSlot(f"{kind} {number}", bundle, tuple(range(gpu, gpu + width)), threads)
            for number, (bundle, gpu) in enumerate(places[first::width][:count])
        )

    return Placement(
        "cuda",
        cast.colocated,
        _route(cluster, "cuda", cast),
        tuple(bundles),
        seats("learner", 0, cast.learners, 1),
        seats("rollout worker", 0 if cast.colocated else cast.learners, cast.workers, cast.width),
        seats("evaluator", len(places) - cast.evaluators * cast.width, cast.evaluators, cast.width),
    )


def _on_cpus(recipe: Recipe, nodes: Sequence[Node]) -> Placement:
    """Learners and rollout workers take turns at a node's cores, unless the workers sample ahead."""
    cluster, turns = recipe.cluster, not recipe.rollout.staleness
    cast = _Cast(cluster.learners or 1, cluster.rollout_workers or 1, cluster.evaluators, 1, turns)
    bundles = len(cast.bundles(1))

    def seats(kind: str, first: int, count: int, at_once: int) -> tuple[PlacementSlot, ...]:
        threads = share_of([node.cpus for node in nodes], at_once if turns else bundles)
        return tuple(
            PlacementSlot(f"{kind} {number}", first + number, (), threads) for number in range(count)
        )

    return Placement(
        "cpu",
        turns,
        _route(cluster, "cpu", cast),
        (0,) * bundles,
        seats("learner", 0, cast.learners, cast.learners + cast.evaluators),
        seats("rollout worker", 0 if turns else cast.learners, cast.workers, cast.workers + cast.evaluators),
        seats("evaluator", bundles - cast.evaluators, cast.evaluators, bundles),
    )


def _route(cluster: ClusterConfig, device: str, cast: _Cast) -> Route:
    """The routes that can work are listed best first."""
    possible: tuple[Route, ...]
    if device == "cpu":
        possible, why = ("store", "broadcast"), "the run is on CPUs"
    elif not cast.colocated:
        possible, why = ("broadcast", "store"), "the rollout workers are not on the learners' GPUs"
    elif cast.workers * cast.width <= cast.learners:
        possible, why = ("ipc", "store"), "NCCL cannot join two processes on one GPU"
    else:
        possible, why = ("store",), "only some of the rollout workers' GPUs have a learner"
    if cluster.weight_transfer == "auto":
        return possible[0]
    if cluster.weight_transfer not in possible:
        raise UsageError(
            f"cluster.weight_transfer={cluster.weight_transfer} cannot work, since {why}. "
            f"Set it to auto or {' or '.join(possible)}."
        )
    return cluster.weight_transfer


def _misfit(recipe: Recipe, cast: _Cast, total: Sequence[int]) -> str:
    cluster = recipe.cluster
    asked = f"The recipe places {cast} on {cast.where()}, and the cluster has {describe_gpus(total)}."
    if cast.width > 1 and sum(total) >= sum(cast.bundles(1)):
        whole = sum(gpus // cast.width for gpus in total)
        asked += f" An engine's GPUs must be on one node, so there is room for {counted(whole, 'engine')}."
    least = {"learners": 1, "rollout_workers": 1, "evaluators": 0, "tensor_parallel": 1}
    keys = [f"cluster.{key}" for key, low in least.items() if (getattr(cluster, key) or 0) > low]
    remedies = [f"lower {' or '.join(keys)}"] if keys and sum(total) else []
    if not cast.colocated and _cast(recipe, total, colocated=True).packed(total):
        stale = " rollout.staleness=0" if recipe.rollout.staleness else ""
        route = " cluster.weight_transfer=auto" if cluster.weight_transfer == "broadcast" else ""
        remedies.append(f"share GPUs with cluster.colocate=true{stale}{route}")
    remedies += [] if remedies else ["set cluster.device=cpu"]
    return f"{asked}\nTo fit, {', or '.join(remedies)}. If nodes will join, set cluster.wait_seconds."
