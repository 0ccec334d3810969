"""The `plan` command: a recipe's plan as text or JSON, from the model's configuration and no data."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from cluster.jobs.models import check_length, check_unquantised, starting_model
from cluster.jobs.prompts import context_of
from cluster.jobs.train.learner_config import zero_stage
from cluster.launch.plan.budget import Budget, Item, readable
from cluster.launch.plan.engine import longest_tokens
from cluster.launch.plan.machines import Machines
from cluster.launch.plan.plan import Plan, make_plan
from cluster.launch.plan.remedies import as_overrides, shortfalls
from cluster.launch.plan.shape import shape_of
from cluster.recipes.errors import check_conflicts
from cluster.recipes.schema import Recipe
from cluster.recipes.teaching import TeachRecipe
from sampling.checkpoints.downloads import downloading
from sampling.records.errors import UsageError

_log = logging.getLogger(__name__)

_COLUMN = 58


@dataclass(frozen=True)
class Verdict:
    """A plan, and the lines that say why it would not fit and what to do. There are none if it fits."""

    plan: Plan
    problems: list[str]

    @property
    def fits(self) -> bool:
        return not self.problems

    def as_json(self) -> dict[str, Any]:
        return {
            "fits": self.fits,
            "problems": [line.strip() for line in self.problems],
            **self.plan.as_json(),
        }

    def as_text(self) -> str:
        machines = self.plan.setup.machines
        verdict = ["By these estimates it fits. `train --smoke` measures the real peak."]
        if self.problems:
            verdict = ["It would not fit.", *self.problems]
        elif not (machines.are_measured or any(machines.gpus)):
            verdict = ["Whether it fits depends on the nodes' main memory."]
        if not (self.plan.fits_in_memory or any(machines.gpus)):
            verdict.append("To plan for a cluster, describe its GPUs, as in --gpus 8 --gpu-memory 80.")
        budgets = map(_table, (*self.plan.memory, *self.plan.disk))
        parts = [_heading(self.plan), *budgets, ["~ marks an estimate.", *verdict]]
        return "\n\n".join("\n".join(lines) for lines in parts)


@downloading()
def plan(recipe: Recipe, machines: Machines) -> Verdict:
    """Plan the recipe for these machines. One that cannot even be placed raises `UsageError`."""
    if isinstance(recipe, TeachRecipe):
        raise UsageError(
            "plan is for train's recipes. This one has lessons, and teach takes one GPU or none."
        )
    try:
        check_conflicts(recipe)
    except UsageError as error:  # some are about this machine's packages, and the run may go elsewhere
        _log.warning("Here, train would refuse this recipe. %s", error)

    model = starting_model(recipe, weights=False)
    shape, longest = shape_of(model, recipe.train.lora), longest_tokens(recipe)
    check_unquantised(model, model.config())
    made = make_plan(recipe, shape, machines, longest)
    problems = shortfalls(made, [budget for budget in (*made.memory, *made.disk) if not budget.fits], model)
    if longest > (positions := context_of(shape.config) or longest):
        problems.append(
            f"A prompt and its completion may come to {longest:,} tokens, and the model has {positions:,} "
            "positions. Lower rollout.max_prompt_tokens, rollout.max_new_tokens or eval.max_new_tokens."
        )
    try:
        check_length(shape.config, longest)
    except UsageError as error:
        problems.append(str(error))
    return Verdict(made, problems)


def _heading(plan: Plan) -> Iterator[str]:
    recipe, shape, setup = plan.recipe, plan.setup.shape, plan.setup
    adapter = f", and {shape.adapter:,} in the adapter" if shape.adapter else ""
    yield f"Model:     {recipe.model}, with {shape.parameters:,} parameters{adapter}"
    yield f"Hardware:  {'this machine, which has ' * setup.machines.is_this_one}{setup.machines}"
    yield f"Placement: {setup.placement}"
    yield f"Using:     ZeRO stage {zero_stage(recipe, setup.placement.device)} and the {setup.engine} engine"
    if plan.chosen:
        yield f"Chosen:    {as_overrides(plan.chosen)}"
    if recipe.train.deepspeed:
        yield "The figures take no account of train.deepspeed."


def _table(budget: Budget) -> Iterator[str]:
    room = "" if budget.room is None else f" of {readable(budget.room)}"
    yield _line(budget.total, "") + room + ("" if budget.fits else "  TOO MUCH")
    yield from (_line(item, "  ") for item in budget.items if item.size)
    if budget.note:
        yield f"  {budget.note}"


def _line(item: Item, indent: str) -> str:
    return f"{indent + item.name:<{_COLUMN}}{'~' * item.estimated + readable(item.size):>11}"
