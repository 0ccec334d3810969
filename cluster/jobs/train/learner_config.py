"""From a recipe to what the learner is handed: its settings, and each step's dials."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from cluster.recipes import training
from cluster.recipes.schema import Recipe
from rewards.user_code import UserFunction
from rl.algorithms.custom import CustomAdvantages, CustomLoss
from rl.algorithms.methods import METHODS, Algorithm
from rl.config import LearnerConfig, LoraSettings, StepHyperparams
from rl.schedule import adapted_kl, learning_rate
from sampling.models import ModelSource


def lora_of(section: training.Lora, seed: int) -> LoraSettings:
    return LoraSettings(section.rank, section.alpha or 2 * section.rank, tuple(section.targets), seed)


def learning_of(recipe: Recipe, functions: Mapping[str, UserFunction], model: ModelSource) -> LearnerConfig:
    """The user's `functions` and the adapter are tried here, so that a mistake raises before Ray starts."""
    train, lora = recipe.train, None
    if train.lora:
        from rl.learner.lora import Adapter

        lora = lora_of(train.lora, recipe.seed)
        Adapter(model.skeleton(), lora)
    return LearnerConfig(
        objective=_objective(recipe, functions),
        temperature=1 if train.imitates else recipe.rollout.temperature,
        reference=train.kl > 0,
        entropy=train.entropy,
        mini_batch_prompts=train.mini_batch_prompts,
        passes=train.passes,
        lora=lora,
        prefix_trees=train.prefix_trees,
        deepspeed=train.deepspeed,
    )


def with_memory_settings(learning: LearnerConfig, recipe: Recipe, device: str) -> LearnerConfig:
    """Return `learning` with the settings that trade memory for time, from a recipe that has been planned."""
    train = recipe.train
    return replace(
        learning,
        zero=zero_stage(recipe, device),
        micro_batch_tokens=train.micro_batch_tokens or LearnerConfig.micro_batch_tokens,
        gradient_checkpointing=bool(train.gradient_checkpointing),
        offload=train.offload,
        offload_idle=bool(train.offload_idle),
    )


def zero_stage(recipe: Recipe, device: str) -> int:
    """In bf16, stage 2 is the first that adds gradients up in fp32. In fp32, stage 0 is the fastest."""
    if recipe.cluster.zero is not None:
        return recipe.cluster.zero
    return {None: 2 if device == "cuda" else 0, "optimizer": 2, "all": 3}[recipe.train.offload]


def dials_at(
    recipe: Recipe, step: int, steps: int, rollbacks: int, last: Mapping[str, Any] | None
) -> StepHyperparams:
    """`last` is the previous step's line of metrics, which is all that an adapting KL remembers."""
    train, guard = recipe.train, recipe.guard
    warmup = train.warmup_steps or round(train.warmup_share * steps)
    kl = train.kl * (guard.kl_factor**rollbacks if guard else 1)
    if train.kl_target and last:
        kl = adapted_kl(last["kl_weight"], last["kl"] or 0, train.kl_target, least=kl)
    replay = train.replay.weight + (guard.more_replay * rollbacks if guard else 0) if train.replay else 0
    return StepHyperparams(learning_rate(step, steps, train.lr, warmup, train.schedule), kl, replay)


def _objective(recipe: Recipe, functions: Mapping[str, UserFunction]) -> Algorithm:
    train, limit = recipe.train, recipe.rollout.max_new_tokens
    objective = replace(
        METHODS[train.method],
        limit=limit,
        overlong_buffer=round(train.overlong_buffer * limit),
        mismatch_correction=train.mismatch_correction or recipe.rollout.staleness > 0,
    )
    if train.clip:
        bounds: dict[str, Any] = {"low": train.clip[0], "high": train.clip[1]}
        objective = replace(objective, loss=partial(objective.loss, **bounds))
    if "advantage" in functions:
        (advantages := CustomAdvantages(functions["advantage"])).try_out(recipe.rollout.samples)
        objective = replace(objective, advantages=advantages)
    if "loss" in functions:
        (loss := CustomLoss(functions["loss"])).try_out()
        objective = replace(objective, loss=loss)
    return objective
