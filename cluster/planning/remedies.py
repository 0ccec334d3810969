"""Finding the least change to a recipe that makes it fit in memory, by planning each change in turn."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from pydantic import BaseModel

from cluster.learning import zero_stage
from cluster.planning.budget import GIB
from cluster.planning.machines import Machines
from cluster.planning.needs import Needs, needs_of
from cluster.planning.shape import Shape
from cluster.recipes.schema import Recipe
from cluster.recipes.training import Lora
from sampling.records.errors import UsageError

_SHARES = (0.5, 0.4, 0.6, 0.2, 0.7, 0.85, 0.8, 0.15)


@dataclass(frozen=True)
class _Change:
    """`cost` ranks the changes: those that slow a run least come first, and one that alters it comes last."""

    cost: float = 0
    keys: Mapping[str, Any] = field(default_factory=dict)


def remedy(
    recipe: Recipe, needs: Needs, shape_with: Callable[[bool], Shape], machines: Machines
) -> list[str] | None:
    """Overrides for the command line, or None if no combination of them is enough.

    `shape_with` gives the model with or without an adapter.
    """
    choices = [[_Change(), *own] for own in _choices(recipe, needs, machines)]
    for changes in sorted(product(*choices), key=lambda changes: sum(own.cost for own in changes)):
        keys = {key: value for own in changes for key, value in own.keys.items()}
        changed = recipe
        for key, value in keys.items():
            changed = _replaced(changed, key, value)
        stage = zero_stage(changed, needs.placement.device)
        if stage < {None: 0, "optimizer": 1, "all": 3}[changed.train.offload]:
            continue
        with suppress(UsageError):
            shape = shape_with(bool(changed.train.lora))
            if all(own.fits for own in needs_of(changed, shape, machines).memory):
                return [f"{key}={_written(value)}" for key, value in keys.items()]
    return None


def _choices(recipe: Recipe, needs: Needs, machines: Machines) -> Iterator[list[_Change]]:
    """Lists of alternatives."""
    train, cluster, placement = recipe.train, recipe.cluster, needs.placement
    longest = recipe.rollout.max_prompt_tokens + recipe.rollout.max_new_tokens
    if not train.gradient_checkpointing:
        yield [_Change(3, {"train.gradient_checkpointing": True})]
    if train.micro_batch_tokens > longest:
        yield [_Change(2, {"train.micro_batch_tokens": longest})]
    if zero_stage(recipe, placement.device) < 3:
        yield [_Change(4, {"cluster.zero": 3})]
    if not train.lora:
        yield [_Change(100, {"train.lora": Lora()})]
    if placement.device == "cpu":
        if needs.engine == "vllm":
            sizes = (4 * GIB, 8 * GIB, 16 * GIB)
            yield [_Change(1, {"rollout.vllm.kv_cache_memory_bytes": size}) for size in sizes]
        return
    yield [_Change(cost, {"train.offload": part}) for cost, part in ((10, "optimizer"), (20, "all"))]
    open_counts = {f"cluster.{key}": None for key in ("learners", "rollout_workers") if getattr(cluster, key)}
    yield [
        *([_Change(4, open_counts)] if open_counts else []),
        _Change(5, open_counts | {"cluster.colocate": not placement.colocated}),
    ]
    if needs.engine == "vllm":
        key = "rollout.vllm.gpu_memory_utilization"
        yield [_Change(1 + place / 100, {key: share}) for place, share in enumerate(_SHARES)]
        widths = [own for own in (2, 4, 8) if cluster.tensor_parallel < own <= max(machines.gpus)]
        yield [_Change(2 + width, {"cluster.tensor_parallel": width}) for width in widths]


def _replaced(table: Any, key: str, value: Any) -> Any:
    name, _, rest = key.partition(".")
    if isinstance(table, BaseModel):
        return table.model_copy(
            update={name: _replaced(getattr(table, name), rest, value) if rest else value}
        )
    return {**table, name: value}


def _written(value: Any) -> str:
    return "{}" if isinstance(value, Lora) else "null" if value is None else str(value).lower()
