"""`plan` from end to end: the needs of a recipe as text, and whether they can be met."""

import logging
from collections.abc import Iterator
from functools import cache

from cluster.learning import zero_stage
from cluster.model_check import starting_model
from cluster.planning.budget import Budget, Item, readable
from cluster.planning.machines import Machines
from cluster.planning.needs import Needs, needs_of
from cluster.planning.remedies import remedy
from cluster.planning.shape import Shape, shape_of
from cluster.recipes.conflicts import check_conflicts
from cluster.recipes.schema import Recipe
from cluster.recipes.teaching import TeachRecipe
from cluster.recipes.training import Lora
from sampling.records.errors import UsageError
from sampling.sources.downloads import downloading

_log = logging.getLogger(__name__)

_COLUMN = 58


@downloading()
def plan(recipe: Recipe, machines: Machines) -> tuple[str, bool]:
    """The text, and whether everything fits. A recipe that cannot even be placed raises `UsageError`."""
    if isinstance(recipe, TeachRecipe):
        raise UsageError(
            "plan is for train's recipes. This one has lessons, and teach takes one GPU or none."
        )
    try:
        check_conflicts(recipe)
    except UsageError as error:  # some are about this machine's packages, and the run may go elsewhere
        _log.warning("Here, train would refuse this recipe. %s", error)

    @cache
    def shape_with(adapted: bool) -> Shape:
        lora = (recipe.train.lora or Lora()) if adapted else None
        return shape_of(starting_model(recipe, weights=False), lora)

    shape = shape_with(bool(recipe.train.lora))
    needs = needs_of(recipe, shape, machines)
    budgets = [*needs.memory, *needs.disk]
    verdict = ["By these estimates it fits. `train --smoke` measures the real peak."]
    if not (machines.are_here or any(machines.gpus)):
        verdict = ["Whether it fits depends on the nodes' main memory."]
    if short := [own for own in budgets if not own.fits]:
        verdict = ["It would not fit.", *(f"  {own.title}: {_excess(own)} too much" for own in short)]
    if not all(own.fits for own in needs.memory):
        verdict.append(_advice(remedy(recipe, needs, shape_with, machines)))
        if not any(machines.gpus):
            verdict.append("To plan for a cluster, describe its GPUs, as in --gpus 8 --gpu-memory 80.")
    if not all(own.fits for own in needs.disk):
        verdict.append("For the disk, set out to a larger one or to a URL, or lower checkpoints.keep.")
    parts = [
        _heading(recipe, shape, needs, machines),
        *map(_table, budgets),
        ["~ marks an estimate.", *verdict],
    ]
    return "\n\n".join("\n".join(lines) for lines in parts), not short


def _heading(recipe: Recipe, shape: Shape, needs: Needs, machines: Machines) -> Iterator[str]:
    adapter = f", and {shape.adapter:,} in the adapter" if shape.adapter else ""
    yield f"Model:     {recipe.model}, with {shape.parameters:,} parameters{adapter}"
    yield f"Hardware:  {machines}"
    yield f"Placement: {needs.placement}"
    yield f"Using:     ZeRO stage {zero_stage(recipe, needs.placement.device)} and the {needs.engine} engine"
    if recipe.train.deepspeed:
        yield "The figures take no account of train.deepspeed."


def _table(budget: Budget) -> Iterator[str]:
    room = "" if budget.room is None else f" of {readable(budget.room)}"
    yield _line(budget.total, "") + room + ("" if budget.fits else "  TOO MUCH")
    yield from (_line(own, "  ") for own in budget.items if own.size)
    if budget.note:
        yield f"  {budget.note}"


def _line(item: Item, indent: str) -> str:
    return f"{indent + item.name:<{_COLUMN}}{'~' * item.estimated + readable(item.size):>11}"


def _excess(budget: Budget) -> str:
    return "~" * budget.total.estimated + readable(budget.total.size - (budget.room or 0))


def _advice(overrides: list[str] | None) -> str:
    if overrides is None:
        return (
            "No change under train or cluster is enough. Lower rollout.max_new_tokens, "
            "rollout.max_prompt_tokens or eval.max_new_tokens, or take a smaller model or larger machines."
        )
    return f"It would fit in memory with: {' '.join(overrides)}"
