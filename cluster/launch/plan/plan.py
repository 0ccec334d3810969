"""A plan: where a recipe's actors go, the settings chosen for it, what it needs, and whether that fits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cluster.launch.placement import Placement, place
from cluster.launch.plan.budget import Budget
from cluster.launch.plan.choices import Settings, choose, with_settings
from cluster.launch.plan.disk import disk_budgets
from cluster.launch.plan.machines import Machines
from cluster.launch.plan.needs import Setup
from cluster.launch.plan.shape import Shape
from cluster.recipes.schema import Recipe
from sampling.engines.choice import check_tensor_parallel, choose_engine


@dataclass(frozen=True)
class Plan:
    """`recipe` has the `chosen` values for the keys that `asked` left open."""

    asked: Recipe
    setup: Setup
    chosen: Settings
    memory: Sequence[Budget]
    disk: Sequence[Budget]
    kv_cache_tokens: int | None

    @property
    def recipe(self) -> Recipe:
        return with_settings(self.asked, self.chosen)

    @property
    def fits_in_memory(self) -> bool:
        return all(budget.fits for budget in self.memory)

    def as_json(self) -> dict[str, Any]:
        placement = self.setup.placement
        return {
            "parameters": self.setup.shape.parameters,
            "device": placement.device,
            "learners": len(placement.learners),
            "rollout_workers": len(placement.workers),
            "evaluators": len(placement.evaluators),
            "colocated": placement.colocated,
            "engine": self.setup.engine,
            "kv_cache_tokens": self.kv_cache_tokens,
            "chosen": dict(self.chosen),
            "budgets": {budget.key: budget.as_json() for budget in (*self.memory, *self.disk)},
        }


def make_plan(
    recipe: Recipe, shape: Shape, machines: Machines, longest: int, placement: Placement | None = None
) -> Plan:
    """Plan for sequences of up to `longest` tokens. Raises `UsageError` if the recipe cannot be placed."""
    placement = placement or place(recipe, machines.nodes)
    device, wanted = placement.device, recipe.rollout.engine
    if wanted == "auto" and device == "cpu" and not machines.are_measured:
        wanted = "transformers"  # other machines are taken to have vLLM only if they have GPUs
    engine, _ = choose_engine(wanted, device, shape.config, installed=machines.are_measured)
    check_tensor_parallel(engine, shape.config, recipe.cluster.tensor_parallel)
    setup = Setup(shape, machines, placement, engine, longest)
    chosen, needs = choose(recipe, setup)
    disk = disk_budgets(recipe, shape, device, setup.most_ranks_on_a_node / len(placement.learners), machines)
    return Plan(recipe, setup, chosen, needs.memory, disk, needs.engine.cache_tokens)
