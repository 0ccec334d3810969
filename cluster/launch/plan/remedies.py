"""Finding the least change to a recipe that makes it fit in memory, by planning each change in turn."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from typing import Any

from cluster.launch.plan.budget import GIB, Budget, readable
from cluster.launch.plan.choices import OPTIONS, VLLM_SHARE_KEY, Settings, setting, with_settings
from cluster.launch.plan.learner import PROCESS, WIDTH
from cluster.launch.plan.plan import Plan, make_plan
from cluster.launch.plan.shape import shape_of
from cluster.recipes.training import LoraConfig
from sampling.models import ModelSource
from sampling.records.errors import UsageError

_NO_REMEDY = (
    "No change under train or cluster is enough. Lower rollout.max_new_tokens, rollout.max_prompt_tokens or "
    "eval.max_new_tokens, or take a smaller model or larger machines."
)
_TOO_LARGE_TO_LOAD = (
    "Each learner loads the whole model onto its GPU before it is sharded, so no key helps. Take a smaller "
    "model, or GPUs with more memory."
)
_DISK_REMEDIES = {
    "run_disk": "For the disk, set out to a larger one, or lower checkpoints.keep.",
    "driver_disk": "Each save is uploaded from the driver's TMPDIR, so point that at a disk with more room.",
    "scratch_disk": "Each save passes through TMPDIR, so point that at a disk with more room.",
}


@dataclass(frozen=True)
class _Change:
    """`cost` ranks the changes: those that slow a run least come first, and one that alters it comes last."""

    cost: float = 0
    keys: Settings = field(default_factory=dict)


def shortfalls(plan: Plan, short: Sequence[Budget], model: ModelSource) -> list[str]:
    """Return a line for each of the plan's budgets that is `short` of room, and then the remedies."""
    lines = [
        f"  {budget.title}: {'~' * budget.total.estimated}{readable(budget.total.size - (budget.room or 0))} "
        "too much"
        for budget in short
    ]
    if plan.setup.placement.device == "cuda" and not _can_load(plan):
        lines.append(_TOO_LARGE_TO_LOAD)
    elif any(budget in plan.memory for budget in short):
        overrides = _remedy(plan, model)
        lines.append(f"It would fit in memory with: {as_overrides(overrides)}" if overrides else _NO_REMEDY)
    return lines + [_DISK_REMEDIES[budget.key] for budget in short if budget in plan.disk]


def _can_load(plan: Plan) -> bool:
    return PROCESS["cuda"] + WIDTH["cuda"] * plan.setup.shape.parameters <= plan.setup.machines.gpu_room


def _remedy(plan: Plan, model: ModelSource) -> Settings | None:
    """Return the keys to override, or None if no combination of them is enough."""
    recipe, setup, with_adapter = plan.asked, plan.setup, cache(lambda: shape_of(model, LoraConfig()))
    alternatives = [[_Change(), *changes] for changes in _alternatives(plan)]
    for changes in sorted(product(*alternatives), key=lambda changes: sum(change.cost for change in changes)):
        keys = {key: value for change in changes for key, value in change.keys.items()}
        with suppress(UsageError):
            shape = with_adapter() if "train.lora" in keys else setup.shape
            tried = make_plan(with_settings(recipe, keys), shape, setup.machines, setup.longest)
            if tried.fits_in_memory:
                values = {key: setting(tried.recipe, key) for key in keys}
                return {key: value for key, value in values.items() if value != setting(recipe, key)}
    return None


def as_overrides(settings: Settings) -> str:
    """Write settings as they are typed on the command line."""
    return " ".join(f"{key}={_written(value)}" for key, value in settings.items())


def _alternatives(plan: Plan) -> Iterator[list[_Change]]:
    """Yield lists of changes, from each of which at most one is made."""
    recipe, placement, with_vllm = plan.asked, plan.setup.placement, plan.setup.engine == "vllm"
    if not recipe.train.lora:
        yield [_Change(100, {"train.lora": LoraConfig()})]
    if placement.device == "cpu":
        yield [_Change(2, {"train.micro_batch_tokens": 1024})]
        yield [_Change(3, {"train.gradient_checkpointing": True})]
        if with_vllm:
            yield [_Change(1, {"rollout.vllm.kv_cache_memory_bytes": size * GIB}) for size in (4, 8, 16)]
        return
    # A key that the recipe sets is opened again, for the planner to choose.
    given = [key for key in (VLLM_SHARE_KEY, *OPTIONS) if setting(recipe, key) is not None]
    yield [*(_Change(1, {key: None}) for key in given), _Change(2, dict.fromkeys(given))]
    counts = {key: None for key in ("cluster.learners", "cluster.rollout_workers") if setting(recipe, key)}
    yield [_Change(4, counts), _Change(5, counts | {"cluster.colocate": not placement.colocated})]
    if with_vllm:
        widths = [n for n in (2, 4, 8) if recipe.cluster.tensor_parallel < n <= max(plan.setup.machines.gpus)]
        yield [_Change(2 + width, {"cluster.tensor_parallel": width}) for width in widths]


def _written(value: Any) -> str:
    return "{}" if isinstance(value, LoraConfig) else "null" if value is None else str(value).lower()
