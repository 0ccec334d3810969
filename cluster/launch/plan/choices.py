"""Choosing the fastest settings that fit, for the keys that a recipe leaves open."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from pydantic import BaseModel

from cluster.jobs.train.learner_config import zero_stage
from cluster.launch.plan.learner import pass_tokens
from cluster.launch.plan.needs import Needs, Setup, needs_of
from cluster.recipes.schema import Recipe
from rl.config import LearnerConfig
from sampling.records.errors import UsageError

Settings = Mapping[str, Any]

VLLM_SHARE_KEY = "rollout.vllm.gpu_memory_utilization"
# Of equally fast settings, the first is taken.
OPTIONS: Mapping[str, tuple[Any, ...]] = {
    "cluster.zero": (2, 3),
    "train.micro_batch_tokens": (1024, 2048, 4096, 8192, 16384, 32768),
    "train.gradient_checkpointing": (False, True),
    "train.offload_idle": (False, True),
    "train.offload": (None, "optimizer", "all"),
}
_LEAST_STAGE = {None: 0, "optimizer": 1, "all": 3}
# Evaluation hands an engine thousands of samples at once, however small a step is.
_AMPLE_CACHE = 1 << 18


def choose(recipe: Recipe, setup: Setup) -> tuple[Settings, Needs]:
    """Return a value for each key left `null`, and the memory then needed. Failing a fit, the closest."""

    def rank(candidate: tuple[Settings, Recipe, Needs]) -> tuple[float, float]:
        _, changed, needs = candidate
        return needs.excess, _slowdown(changed, setup, needs)

    candidates = [(keys, changed, needs_of(changed, setup)) for keys, changed in _candidates(recipe, setup)]
    if not candidates:
        raise UsageError(f"cluster.zero={recipe.cluster.zero} rules out train.offload. Drop either key.")
    chosen, _, needs = min(candidates, key=rank)
    if needs.engine.share and setup.placement.device == "cuda" and setting(recipe, VLLM_SHARE_KEY) is None:
        # vLLM refuses a share of 0, even where `kv_cache_memory_bytes` takes its place.
        chosen = {
            **chosen,
            VLLM_SHARE_KEY: max(0.01, round(needs.engine.share / setup.machines.gpu_memory, 2)),
        }
    return {key: value for key, value in chosen.items() if value is not None}, needs


def setting(recipe: Recipe, key: str) -> Any:
    """Return the value of a dotted key, or None if the recipe leaves it open."""
    value: Any = recipe
    for name in key.split("."):
        value = getattr(value, name) if isinstance(value, BaseModel) else value.get(name)
    return value


def with_settings(recipe: Recipe, settings: Settings) -> Recipe:
    for key, value in settings.items():
        recipe = _replaced(recipe, key, value)
    return recipe


def _candidates(recipe: Recipe, setup: Setup) -> Iterator[tuple[Settings, Recipe]]:
    device = setup.placement.device
    # One sequence must fit in a pass anyway, so a smaller micro-batch would save nothing.
    sequence = recipe.rollout.max_prompt_tokens + recipe.rollout.max_new_tokens
    sizes = tuple(dict.fromkeys(max(size, sequence) for size in OPTIONS["train.micro_batch_tokens"]))
    options = {**OPTIONS, "train.micro_batch_tokens": sizes}
    if device == "cpu":  # where the estimates are rough, and a smaller pass costs nothing anyway
        options = {"train.micro_batch_tokens": (LearnerConfig.micro_batch_tokens,)}
    if device == "cpu" or recipe.train.deepspeed:  # which may set any of these for itself
        options |= {"cluster.zero": (zero_stage(recipe, device),), "train.offload": (None,)}
        options.pop("train.offload_idle", None)
    options = {key: values for key, values in options.items() if setting(recipe, key) is None}
    for values in product(*options.values()):
        changed = with_settings(recipe, settings := dict(zip(options, values, strict=True)))
        if zero_stage(changed, device) >= _LEAST_STAGE[changed.train.offload]:
            yield settings, changed


def _slowdown(recipe: Recipe, setup: Setup, needs: Needs) -> float:
    """Return a rough guess at the time that these settings add to a step, as a share of it. It only ranks."""
    train, rollout, placement = recipe.train, recipe.rollout, setup.placement
    # Each pass has a fixed cost, and computes again the prompt that it cuts a rollout group at.
    added = (256 + rollout.max_prompt_tokens / 4) / pass_tokens(recipe, len(placement.learners))
    added += 0.25 * bool(train.gradient_checkpointing)  # one more forward pass
    added += 0.1 * (recipe.cluster.zero == 3)  # each pass gathers the weights
    added += {None: 0, "optimizer": 2, "all": 4}[train.offload]
    if train.imitates:  # its steps are short, and its engines only evaluate
        return added + 0.5 * bool(train.offload_idle)
    added += 0.05 * bool(train.offload_idle)
    if cache := needs.engine.cache_tokens:  # what does not fit in the cache is decoded in further rounds
        group = rollout.max_prompt_tokens + rollout.samples * rollout.max_new_tokens
        wanted = max(group * train.prompts_per_step / len(placement.workers), _AMPLE_CACHE)
        added += 0.5 * max(0, 1 - cache / wanted)
    return added


def _replaced(table: Any, key: str, value: Any) -> Any:
    name, _, rest = key.partition(".")
    if isinstance(table, BaseModel):
        return table.model_copy(
            update={name: _replaced(getattr(table, name), rest, value) if rest else value}
        )
    return {**table, name: value}
