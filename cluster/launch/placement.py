"""Deciding how many actors a job has, and which GPUs each one gets. Nothing here talks to Ray.

The result is a list of Ray placement-group bundles, and a slot in one of them for each actor. A bundle is
some GPUs of one node or, on CPUs, just a place on some node. `cluster.launch.reservation` reserves them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from actors.weight_sync import WeightRoute
from cluster.recipes.schema import ClusterConfig, Recipe
from sampling.records.errors import UsageError

# vLLM's share of the GPU in `teach`, where it stays awake beside the learner.
COLOCATED_MEMORY = 0.3


@dataclass(frozen=True)
class ClusterNode:
    """The resources of one node of the cluster."""

    gpus: int
    free: int  # the GPUs that no job holds
    cpus: int = 1
    memory: int = 0  # in bytes


@dataclass(frozen=True)
class PlacementSlot:
    """The place of one actor."""

    name: str  # for messages, such as "learner 0"
    bundle: int
    gpus: tuple[int, ...]  # indices into the bundle's GPUs; empty on CPUs
    threads: int  # for each of the actor's processes


@dataclass(frozen=True)
class Placement:
    """The slots of all the actors of a training run, and the bundles that hold them.

    If they are `colocated`, rollout worker w shares the GPUs of the learners from w × tensor_parallel on,
    in their order.
    """

    device: str
    colocated: bool
    route: WeightRoute  # how new weights get from the learners to the engines
    bundles: tuple[int, ...]  # the number of GPUs in each, which is 0 on CPUs
    learners: Sequence[PlacementSlot]
    workers: Sequence[PlacementSlot]
    evaluators: Sequence[PlacementSlot]

    def __str__(self) -> str:
        engine_gpus = max(1, len(self.workers[0].gpus))
        counts = _ActorCounts(
            len(self.learners), len(self.workers), len(self.evaluators), engine_gpus, self.colocated
        )
        hardware = "CPUs" if self.device == "cpu" else counts.describe_gpus()
        return f"{counts} on {hardware}, with weight transfer by {self.route}"


@dataclass(frozen=True)
class _ActorCounts:
    """How many actors there are of each kind."""

    learners: int
    workers: int
    evaluators: int
    engine_gpus: int  # of each worker and evaluator
    colocated: bool

    def __str__(self) -> str:
        learners, workers = counted(self.learners, "learner"), counted(self.workers, "rollout worker")
        each = f" ({self.engine_gpus} GPUs to an engine)" if self.engine_gpus > 1 else ""
        if self.evaluators:
            return f"{learners}, {workers} and {counted(self.evaluators, 'evaluator')}{each}"
        return f"{learners} and {workers}{each}"

    def describe_gpus(self) -> str:
        """Return a phrase such as `8 GPUs, colocated`."""
        return f"{counted(sum(self.bundles()), 'GPU')}, {'colocated' if self.colocated else 'apart'}"

    def bundles(self, max_gpus: int = 1) -> list[int]:
        """Return the number of GPUs in each bundle.

        The learners' come first, with up to `max_gpus` in a bundle, and a colocated engine is never split.
        Each engine that shares no GPU with a learner then has a bundle to itself.
        """
        sharing = min(self.workers, math.ceil(self.learners / self.engine_gpus)) if self.colocated else 0
        for_learners = [self.engine_gpus] * sharing + [1] * (self.learners - sharing * self.engine_gpus)
        for_engines = [self.engine_gpus] * (self.workers - sharing + self.evaluators)
        return _merge_neighbours(for_learners, max_gpus) + for_engines

    def pack(self, gpus_by_node: Sequence[int]) -> list[int] | None:
        """Return the bundles that fit the nodes with the learners on as few as possible, or None."""
        for max_gpus in range(max(gpus_by_node, default=0), 0, -1):
            bundles = self.bundles(max_gpus)
            if bundles_fit(bundles, gpus_by_node):
                return bundles
        return None


def place(recipe: Recipe, nodes: Sequence[ClusterNode], grows: bool = False) -> Placement:
    """Place a training run on the free GPUs if they suffice, and otherwise on GPUs that it must wait for.

    If even all of the GPUs are too few it raises `UsageError`, unless the cluster `grows` by new nodes.
    """
    total, free = [node.gpus for node in nodes], [node.free for node in nodes]
    if _choose_device(recipe.cluster, sum(total)) == "cpu":
        return _place_on_cpus(recipe, nodes)
    colocated = _should_colocate(recipe, total)
    for gpus_by_node in (free, total):
        counts = _count_actors(recipe, gpus_by_node, colocated)
        if bundles := counts.pack(gpus_by_node):
            return _place_on_gpus(recipe.cluster, counts, bundles, nodes)
    if grows:
        return _place_on_gpus(recipe.cluster, counts, counts.bundles(), nodes)
    raise UsageError(_explain_misfit(recipe, counts, total))


def place_engines(
    cluster: ClusterConfig, gpus: int, architectures: int, scorer: bool
) -> tuple[str, list[int]]:
    """Place a job that only samples. Return its device, and the bundle of each engine and then of a scorer.

    Each of the models' `architectures` needs an engine. Unless the recipe gives a number of engines, every
    GPU is used. Where there are too few GPUs, some are shared.
    """
    device, requested = _choose_device(cluster, gpus), cluster.evaluators or cluster.rollout_workers or 0
    if device == "cpu":
        return device, list(range(max(architectures, requested or 1) + scorer))
    bundles = gpus // cluster.tensor_parallel
    if max(requested, 1) > bundles:
        needed = counted(max(requested, 1) * cluster.tensor_parallel, "GPU")
        raise UsageError(
            f"The job needs {needed}, and Ray has {gpus} that it can use. Lower cluster.evaluators or "
            "cluster.tensor_parallel, or set cluster.device=cpu."
        )
    actors = max(architectures, requested or bundles - scorer) + scorer
    return device, [actor % bundles for actor in range(actors)]


def share_per_actor(amounts: Sequence[int], at_once: int) -> int:
    """Return the cores or memory that each of `at_once` actors can have, spread over nodes with `amounts`."""
    nonzero = [amount for amount in amounts if amount] or [1]
    return max(1, min(nonzero) // math.ceil(at_once / len(nonzero)))


def bundles_fit(bundles: Sequence[int], gpus_by_node: Sequence[int]) -> bool:
    """Return whether Ray's PACK strategy can fit the bundles onto the nodes.

    The node with the most GPUs takes what it can, the largest bundles first, and then the next node does.
    """
    unplaced = sorted(bundles, reverse=True)
    for gpus in sorted(gpus_by_node, reverse=True):
        candidates, unplaced = unplaced, []
        for bundle in candidates:
            if bundle <= gpus:
                gpus -= bundle
            else:
                unplaced.append(bundle)
    return not unplaced


def describe_gpus(gpus_by_node: Sequence[int]) -> str:
    """Return a phrase such as `12 GPUs (by node: 8, 4)`."""
    sizes = sorted(filter(None, gpus_by_node), reverse=True)
    if len(sizes) < 2:
        return counted(sum(sizes), "GPU")
    if len(set(sizes)) == 1:
        return f"{sum(sizes)} GPUs ({len(sizes)} nodes of {sizes[0]})"
    return f"{sum(sizes)} GPUs (by node: {', '.join(map(str, sizes))})"


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, as in `1 GPU` or `2 GPUs`."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _merge_neighbours(sizes: Sequence[int], limit: int) -> list[int]:
    """Add neighbouring sizes together, as far as that keeps each sum within `limit`."""
    merged: list[int] = []
    for size in sizes:
        if merged and merged[-1] + size <= limit:
            merged[-1] += size
        else:
            merged.append(size)
    return merged


def _choose_device(cluster: ClusterConfig, gpus: int) -> str:
    if cluster.device != "auto":
        return cluster.device
    return "cuda" if gpus else "cpu"


def _should_colocate(recipe: Recipe, gpus_by_node: Sequence[int]) -> bool:
    """Colocate by default, unless a key rules it out or the given numbers of actors fit without it."""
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
        return not _count_actors(recipe, gpus_by_node, colocated=False).pack(gpus_by_node)
    return True


def _count_actors(recipe: Recipe, gpus_by_node: Sequence[int], colocated: bool) -> _ActorCounts:
    """Fill in the numbers of learners and rollout workers that the recipe leaves open.

    Colocated, one kind matches the other's GPUs. Apart, one takes the GPUs that the other leaves.
    """
    cluster, engine_gpus = recipe.cluster, recipe.cluster.tensor_parallel
    learners, workers = cluster.learners, cluster.rollout_workers
    gpus = sum(gpus_by_node) - cluster.evaluators * engine_gpus
    if not workers:
        if colocated:
            gpus_for_workers = learners or gpus
        elif learners:
            gpus_for_workers = gpus - learners
        else:
            gpus_for_workers = gpus // 2
        within_nodes = sum(node_gpus // engine_gpus for node_gpus in gpus_by_node) - cluster.evaluators
        workers = max(1, min(gpus_for_workers // engine_gpus, within_nodes, recipe.train.prompts_per_step))
    if not learners:
        learners = max(1, workers * engine_gpus if colocated else gpus - workers * engine_gpus)
    return _ActorCounts(learners, workers, cluster.evaluators, engine_gpus, colocated)


def _place_on_gpus(
    cluster: ClusterConfig, counts: _ActorCounts, bundles: Sequence[int], nodes: Sequence[ClusterNode]
) -> Placement:
    all_gpus = [(bundle, gpu) for bundle, size in enumerate(bundles) for gpu in range(size)]
    cores_per_gpu = [node.cpus // min(node.gpus, len(all_gpus)) for node in nodes if node.gpus]
    threads = max(1, min(cores_per_gpu, default=1))

    def slots(kind: str, first_gpu: int, count: int, gpus_each: int) -> tuple[PlacementSlot, ...]:
        return tuple(
            PlacementSlot(f"{kind} {number}", bundle, tuple(range(gpu, gpu + gpus_each)), threads)
            for number, (bundle, gpu) in enumerate(all_gpus[first_gpu::gpus_each][:count])
        )

    first_worker = 0 if counts.colocated else counts.learners
    first_evaluator = len(all_gpus) - counts.evaluators * counts.engine_gpus
    return Placement(
        device="cuda",
        colocated=counts.colocated,
        route=_choose_route(cluster, "cuda", counts),
        bundles=tuple(bundles),
        learners=slots("learner", 0, counts.learners, 1),
        workers=slots("rollout worker", first_worker, counts.workers, counts.engine_gpus),
        evaluators=slots("evaluator", first_evaluator, counts.evaluators, counts.engine_gpus),
    )


def _place_on_cpus(recipe: Recipe, nodes: Sequence[ClusterNode]) -> Placement:
    """Share the cores out. Learners and rollout workers take turns at them, unless rollouts may be stale."""
    cluster, take_turns = recipe.cluster, not recipe.rollout.staleness
    learners, workers, evaluators = cluster.learners or 1, cluster.rollout_workers or 1, cluster.evaluators
    counts = _ActorCounts(learners, workers, evaluators, engine_gpus=1, colocated=take_turns)
    bundles = len(counts.bundles())

    def slots(kind: str, first_bundle: int, count: int, at_once: int) -> tuple[PlacementSlot, ...]:
        threads = share_per_actor([node.cpus for node in nodes], at_once if take_turns else bundles)
        return tuple(
            PlacementSlot(f"{kind} {number}", first_bundle + number, (), threads) for number in range(count)
        )

    return Placement(
        device="cpu",
        colocated=take_turns,
        route=_choose_route(cluster, "cpu", counts),
        bundles=(0,) * bundles,
        learners=slots("learner", 0, learners, at_once=learners + evaluators),
        workers=slots("rollout worker", 0 if take_turns else learners, workers, at_once=workers + evaluators),
        evaluators=slots("evaluator", bundles - evaluators, evaluators, at_once=bundles),
    )


def _choose_route(cluster: ClusterConfig, device: str, counts: _ActorCounts) -> WeightRoute:
    """Return the best way to send weights to the engines, or check that the recipe's choice can work."""
    possible: tuple[WeightRoute, ...]  # best first
    if device == "cpu":
        possible, why = ("store", "broadcast"), "the run is on CPUs"
    elif not counts.colocated:
        possible, why = ("broadcast", "store"), "the rollout workers are not on the learners' GPUs"
    elif counts.workers * counts.engine_gpus <= counts.learners:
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


def _explain_misfit(recipe: Recipe, counts: _ActorCounts, gpus_by_node: Sequence[int]) -> str:
    """Return a message with what the recipe asks for, what the cluster has, and which keys to change."""
    cluster = recipe.cluster
    problem = (
        f"The recipe places {counts} on {counts.describe_gpus()}, "
        f"and the cluster has {describe_gpus(gpus_by_node)}."
    )
    if counts.engine_gpus > 1 and sum(gpus_by_node) >= sum(counts.bundles()):
        engines = sum(gpus // counts.engine_gpus for gpus in gpus_by_node)
        problem += (
            f" An engine's GPUs must be on one node, so there is room for {counted(engines, 'engine')}."
        )

    remedies = []
    minimums = {"learners": 1, "rollout_workers": 1, "evaluators": 0, "tensor_parallel": 1}
    keys = [f"cluster.{key}" for key, minimum in minimums.items() if (getattr(cluster, key) or 0) > minimum]
    if keys and any(gpus_by_node):
        remedies.append(f"lower {' or '.join(keys)}")
    if not counts.colocated and _count_actors(recipe, gpus_by_node, colocated=True).pack(gpus_by_node):
        stale = " rollout.staleness=0" if recipe.rollout.staleness else ""
        route = " cluster.weight_transfer=auto" if cluster.weight_transfer == "broadcast" else ""
        remedies.append(f"share GPUs with cluster.colocate=true{stale}{route}")
    remedy = ", or ".join(remedies) or "set cluster.device=cpu"
    return f"{problem}\nTo fit, {remedy}. If nodes will join, set cluster.wait_seconds."
