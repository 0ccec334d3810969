"""Settings in different sections that cannot work together in a training run."""

import os
from collections.abc import Iterator
from importlib.util import find_spec

from cluster.recipes.schema import Recipe
from cluster.recipes.teaching import TeachRecipe
from sampling.records.errors import UsageError


def check_conflicts(recipe: Recipe) -> None:
    if isinstance(recipe, TeachRecipe):
        raise UsageError("This recipe has lessons, so it is for `retainrl teach`.")
    if found := list(_conflicts(recipe)):
        raise UsageError("\n".join(found))


def _conflicts(recipe: Recipe) -> Iterator[str]:
    train, teacher, guard, zero = recipe.train, recipe.teacher, recipe.guard, recipe.cluster.zero
    if train.offload and zero is not None and zero < (least := 3 if train.offload == "all" else 1):
        yield f"train.offload={train.offload} needs cluster.zero={least} or higher, or null."
    if recipe.rollout.vllm.get("tensor_parallel_size", width := recipe.cluster.tensor_parallel) != width:
        yield "rollout.vllm.tensor_parallel_size reserves no GPUs. Set cluster.tensor_parallel instead."
    if train.imitates and recipe.rewards.functions:
        yield f"{train.method} has no use for rewards.functions. Drop them, or choose another train.method."
    if train.imitates and recipe.rollout.save_every:
        yield f"{train.method} samples no rollouts to save. Drop rollout.save_every."
    if train.imitates and recipe.rollout.staleness:
        yield f"{train.method} samples no rollouts to go stale. Drop rollout.staleness."
    if recipe.data.reply and (teacher or not train.imitates):
        yield "data.reply is read only by sft with no teacher. Drop it, or set train.method=sft teacher=null."
    if teacher and not train.imitates:
        yield f"{train.method} learns from rewards. Drop teacher, or set train.method to sft or distill."
    if train.method == "distill" and (not teacher or teacher.url):
        yield "distill learns from a run's earlier checkpoints. Give teacher=RUN, with no url."
    if teacher and teacher.api_key_env and not os.environ.get(teacher.api_key_env):
        yield "The environment variable that teacher.api_key_env names is not set. Put the key in it."
    if recipe.judge:
        yield "Training's rewards come from rules. Drop judge, which is for `eval --protocol brokenarxiv`."
    if guard and recipe.rolls_back:
        stronger = (train.kl and guard.kl_factor > 1) or (train.replay and guard.more_replay)
        if not stronger:
            yield "After a rollback the run would do the same again. Give it a train.kl, or a train.replay."
    if (best := recipe.checkpoints.best) and best not in recipe.eval.benchmarks:
        yield f"checkpoints.best must name one of eval.benchmarks, and {best} does not."
    for extra, wanted in (
        ("tensorboard", recipe.track.tensorboard),
        ("wandb", recipe.track.wandb is not None),
    ):
        if wanted and not find_spec(extra):
            yield f"track.{extra} needs retainrl's `{extra}` extra: pip install '.[{extra}]'"
