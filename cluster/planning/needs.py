"""A recipe's placement on some machines, and every budget of memory and disk that follows from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cluster.placement import Placement, place
from cluster.planning import disk
from cluster.planning.budget import Budget, Item
from cluster.planning.engine import EngineMemory, engine_memory
from cluster.planning.learner import WIDTH, LearnerMemory, learner_memory
from cluster.planning.machines import Machines
from cluster.planning.shape import Shape
from cluster.recipes.schema import Recipe
from sampling.engines.choice import EngineName, check_tensor_parallel, choose_engine


@dataclass(frozen=True)
class Needs:
    placement: Placement
    engine: EngineName
    memory: Sequence[Budget]
    disk: Sequence[Budget]


def needs_of(recipe: Recipe, shape: Shape, machines: Machines) -> Needs:
    """Raises `UsageError` where the recipe cannot be placed."""
    placement = place(recipe, machines.nodes)
    device, ranks = placement.device, len(placement.learners)
    engine = _engine(recipe, shape, machines, device)
    check_tensor_parallel(engine, shape.config, recipe.cluster.tensor_parallel)
    learner = learner_memory(recipe, shape, device, ranks)
    sampler = engine_memory(recipe, shape, engine, placement, machines.gpu_memory)
    # Learners are packed onto the nodes with the most GPUs, and on CPUs they are spread.
    there = min(ranks, max(machines.gpus)) if device == "cuda" else -(-ranks // len(machines.gpus))
    if device == "cuda":
        memory = _on_gpus(learner, sampler, placement.colocated, machines.gpu_memory)
        memory.append(_main_memory(learner, shape, there, machines.main_memory))
    else:
        memory = _on_cpus(learner, sampler, placement, machines.main_memory)
    storage = [
        disk.run_directory(recipe, shape, device, machines.are_here),
        disk.busiest_node(shape, device, there / ranks),
    ]
    return Needs(placement, engine, memory, storage)


def _engine(recipe: Recipe, shape: Shape, machines: Machines, device: str) -> EngineName:
    """Other machines are taken to have vLLM if they have GPUs."""
    wanted = recipe.rollout.engine
    if machines.are_here:
        return choose_engine(wanted, device, shape.config)[0]
    if wanted == "auto":
        return "vllm" if device == "cuda" else "transformers"
    return wanted


def _on_gpus(learner: LearnerMemory, engine: EngineMemory, colocated: bool, room: float) -> list[Budget]:
    training = Budget(
        "Each learner's GPU, while it trains",
        [*learner.kept, *learner.working, *([engine.asleep] if colocated else [])],
        room,
    )
    loading = Budget("Each learner's GPU, while the model loads", learner.loading, room)
    resting = [replace(Budget("", learner.kept).total, name="the resting learner")] if colocated else []
    sampling = Budget("Each engine's GPU, while it samples", [*engine.awake, *resting], room)
    early = [loading] if loading.total.size > training.total.size else []
    return [training, *early, sampling, *_share(engine)]


def _on_cpus(
    learner: LearnerMemory, engine: EngineMemory, placement: Placement, room: int | None
) -> list[Budget]:
    """Nothing is given back between turns, since the allocator is set to keep it."""
    rank = Budget("Each learner", [*learner.kept, *learner.working])
    sampler = Budget("Each engine", engine.awake)
    counts = {"learners": (rank, len(placement.learners))}
    counts["engines"] = sampler, len(placement.workers) + len(placement.evaluators)
    everyone = [Item(name, each.total.size * count, True) for name, (each, count) in counts.items()]
    return [rank, sampler, *_share(engine), Budget("Main memory in all", everyone, room)]


def _share(engine: EngineMemory) -> list[Budget]:
    if (tokens := engine.cache_tokens) is None:
        return []
    sequences = tokens / engine.longest
    note = f"The KV cache takes the rest too: about {tokens:,} tokens, or {sequences:.1f} such sequences."
    return [Budget("Within vLLM's share", engine.needs, engine.share, note if sequences >= 1 else "")]


def _main_memory(learner: LearnerMemory, shape: Shape, ranks: int, room: int | None) -> Budget:
    items = [replace(own, name=f"offloaded {own.name}", size=own.size * ranks) for own in learner.offloaded]
    items.append(Item("a checkpoint being written", WIDTH["cuda"] * shape.trained))
    return Budget("Main memory of the node with the most learners", items, room)
