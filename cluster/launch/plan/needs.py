"""The budgets of memory that follow from a recipe's settings, once it has been placed on some machines."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cluster.launch.placement import Placement
from cluster.launch.plan.budget import GIB, Budget, Item
from cluster.launch.plan.engine import EngineMemory, engine_memory
from cluster.launch.plan.learner import WIDTH, LearnerMemory, learner_memory
from cluster.launch.plan.machines import Machines
from cluster.launch.plan.shape import Shape
from cluster.recipes.schema import Recipe
from sampling.engines.choice import EngineName

# The main memory of a rank and its engine, with CUDA's libraries loaded.
_HOST_PROCESSES = 6 * GIB


@dataclass(frozen=True)
class Setup:
    """All that decides a run's memory, but for the recipe's settings. `longest` bounds any sequence."""

    shape: Shape
    machines: Machines
    placement: Placement
    engine: EngineName
    longest: int

    @property
    def most_ranks_on_a_node(self) -> int:
        """Learners are packed onto the nodes with the most GPUs, and on CPUs they are spread."""
        ranks, nodes = len(self.placement.learners), self.machines.gpus
        return min(ranks, max(nodes)) if self.placement.device == "cuda" else -(-ranks // len(nodes))


@dataclass(frozen=True)
class Needs:
    """`engine` is the memory of one rollout worker."""

    memory: Sequence[Budget]
    engine: EngineMemory

    @property
    def excess(self) -> float:
        """The bytes by which the budgets pass their room, in all. It is 0 if they fit."""
        return sum(budget.total.size - (budget.room or 0) for budget in self.memory if not budget.fits)


def needs_of(recipe: Recipe, setup: Setup) -> Needs:
    shape, machines, placement = setup.shape, setup.machines, setup.placement
    learner = learner_memory(recipe, shape, placement.device, len(placement.learners))
    between_steps = sum(item.size for item in (*learner.kept, *learner.sending))
    resting = Item("the resting learner", between_steps if placement.colocated else 0, estimated=True)
    engine = engine_memory(recipe, shape, setup.engine, placement, machines, setup.longest, resting.size)
    if placement.device == "cpu":
        return Needs(_on_cpus(learner, engine, setup), engine)

    training = [*learner.kept, *learner.working, *([engine.asleep] if placement.colocated else [])]
    budgets = [Budget("learner", "Each learner's GPU, while it trains", training, machines.gpu_room)]
    loading = Budget(
        "loading", "Each learner's GPU, while the model loads", learner.loading, machines.gpu_room
    )
    if loading.total.size > budgets[0].total.size:
        budgets.append(loading)
    sampling = Budget(
        "engine", "Each engine's GPU, while it samples", [*engine.awake, resting], machines.gpu_room
    )
    return Needs([*budgets, sampling, *_share(engine, setup), _main_memory(learner, setup)], engine)


def _on_cpus(learner: LearnerMemory, engine: EngineMemory, setup: Setup) -> list[Budget]:
    """Nothing is given back between turns, since the allocator is set to keep it."""
    rank = Budget("learner", "Each learner", [*learner.kept, *learner.working])
    sampler = Budget("engine", "Each engine", engine.awake)
    learners, engines = (
        len(setup.placement.learners),
        len([*setup.placement.workers, *setup.placement.evaluators]),
    )
    exact = rank.exact_size * learners + sampler.exact_size * engines
    rest = rank.total.size * learners + sampler.total.size * engines - exact
    everyone = [Item("weights, gradients and optimiser", exact), Item("all else", rest, estimated=True)]
    in_all = Budget("main_memory", "Main memory in all", everyone, setup.machines.main_memory)
    return [rank, sampler, *_share(engine, setup), in_all]


def _share(engine: EngineMemory, setup: Setup) -> list[Budget]:
    if (tokens := engine.cache_tokens) is None:
        return []
    sequences = tokens / setup.longest
    note = f"The whole KV cache has about {tokens:,} tokens, or {sequences:.1f} of the longest sequences."
    return [Budget("vllm_share", "Within vLLM's share", engine.needs, engine.share, note)]


def _main_memory(learner: LearnerMemory, setup: Setup) -> Budget:
    ranks = setup.most_ranks_on_a_node
    items = [
        replace(item, name=f"offloaded {item.name}", size=item.size * ranks) for item in learner.offloaded
    ]
    items.append(Item("a checkpoint being written", WIDTH["cuda"] * setup.shape.trained))
    items.append(Item("the processes themselves", _HOST_PROCESSES * ranks, estimated=True))
    return Budget(
        "main_memory", "Main memory of the node with the most learners", items, setup.machines.main_memory
    )
