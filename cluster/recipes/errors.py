"""Finding and explaining mistakes in a recipe: bad keys and values, and sections that conflict."""

import os
from collections.abc import Iterator
from difflib import get_close_matches
from importlib.util import find_spec
from types import NoneType
from typing import TypeGuard, get_args

from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from cluster.recipes.fields import ConfigSection
from cluster.recipes.model_clients import SENSITIVE_KEYS
from cluster.recipes.schema import Recipe
from cluster.recipes.teaching import TeachRecipe
from sampling.records.credentials import without_secrets
from sampling.records.errors import UsageError

# The tables that are passed to a library as they are.
_ARGUMENT_TABLES = ("model_args", ".kwargs", ".vllm", ".wandb")


def recipe_keys(section: type[ConfigSection] = Recipe, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Yield every dotted key with its field. NAME stands for a name in a table, or an index in a list."""
    fields = TeachRecipe.model_fields | Recipe.model_fields if section is Recipe else section.model_fields
    for name, field in fields.items():
        yield prefix + name, field
        if _is_section(field.annotation):
            yield from recipe_keys(field.annotation, f"{prefix}{name}.")
        optional = NoneType in get_args(field.annotation)
        for inner in filter(_is_section, get_args(field.annotation)):
            yield from recipe_keys(inner, f"{prefix}{name}.{'' if optional else 'NAME.'}")


def explain_validation_error(error: ValidationError) -> str:
    """Return a line for each of pydantic's errors, which names the key and says what to do."""
    is_teach_recipe = error.title == TeachRecipe.__name__
    return "\n".join(_explain_error(details, is_teach_recipe) for details in error.errors())


def _explain_error(details: ErrorDetails, is_teach_recipe: bool) -> str:
    path = [str(part) for part in details["loc"] if part != "[key]"]
    key = ".".join(path)
    if details["type"] == "extra_forbidden":
        return f"There is no key {key}. {_suggest_key(path, is_teach_recipe)}"
    if details["type"] == "missing":
        if path[0] == "lessons" and len(path) > 2:
            return f"Lesson {int(path[1]) + 1} has no {path[2]}. Add one."
        key = "data.train" if key == "data" else key
        return f"{key} is missing. Add it to the recipe, or give {key}=… after the recipe's name."
    message = details["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if details["type"] == "model_type":
        message = f"it should be a table of keys; set one of them with {key}.KEY=VALUE"
    elif details["type"] == "string_pattern_mismatch":
        message = "write it as file.py:function"
    elif details["type"] == "value_error" and isinstance(details["input"], dict):
        return f"In {key}: {message}."
    elif details["type"] == "path_type":
        message = "it should be a path; put it in single quotes"
    elif details["type"] == "string_type":
        message += "; put text in single quotes"
    # What was meant for a table of arguments may hold a token in any form.
    if key.rpartition(".")[2] in SENSITIVE_KEYS or key.endswith(_ARGUMENT_TABLES):
        return f"In {key}: {message}."
    return f"{key} cannot be {without_secrets(details['input'], key)!r}: {message}."


def _suggest_key(path: list[str], is_teach_recipe: bool) -> str:
    """Return a sentence with what an unknown key may have meant: a similar key, or one of another section."""
    *parents, typed = path
    name = "NAME"
    if path[0] == "lessons":
        name = path[1]
    elif path[1:2] in (["benchmarks"], ["examples"], ["functions"]):
        name = path[2]
    keys = [key.replace("NAME", name) for key, _ in recipe_keys()]
    siblings = {key.rpartition(".")[2]: key for key in keys if key.rpartition(".")[0] == ".".join(parents)}
    unused = TeachRecipe.UNUSED if is_teach_recipe else ("teach", "lessons")
    elsewhere = [
        key
        for key in keys
        if key.endswith(f".{typed}") and ".NAME." not in key and key.partition(".")[0] not in unused
    ]
    nearest = [siblings[match] for match in get_close_matches(typed.lower(), siblings, n=1)]
    is_misspelt = bool(get_close_matches(typed.lower(), siblings, cutoff=0.85))
    candidates = nearest if is_misspelt else elsewhere or nearest
    if candidates:
        return f"Did you mean {' or '.join(candidates)}?"
    return f"Choose from {', '.join(siblings.values())}."


def _is_section(annotation: object) -> TypeGuard[type[ConfigSection]]:
    return isinstance(annotation, type) and issubclass(annotation, ConfigSection)


def check_conflicts(recipe: Recipe) -> None:
    """Raise `UsageError` if keys of different sections cannot work together in a training run."""
    if isinstance(recipe, TeachRecipe):
        raise UsageError("This recipe has lessons, so it is for `retainrl teach`.")
    if found := list(_conflicts(recipe)):
        raise UsageError("\n".join(found))


def _conflicts(recipe: Recipe) -> Iterator[str]:
    train, teacher, guard, zero = recipe.train, recipe.teacher, recipe.guard, recipe.cluster.zero
    if zero is not None and zero < train.min_zero_stage:
        yield f"train.offload={train.offload} needs cluster.zero={train.min_zero_stage} or higher, or null."
    tensor_parallel = recipe.cluster.tensor_parallel
    if recipe.rollout.vllm.get("tensor_parallel_size", tensor_parallel) != tensor_parallel:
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
        rollback_changes_loss = (train.kl and guard.kl_factor > 1) or (train.replay and guard.more_replay)
        if not rollback_changes_loss:
            yield "After a rollback the run would do the same again. Give it a train.kl, or a train.replay."
    if (best := recipe.checkpoints.best) and best not in recipe.eval.benchmarks:
        yield f"checkpoints.best must name one of eval.benchmarks, and {best} does not."
    for extra, wanted in (
        ("tensorboard", recipe.track.tensorboard),
        ("wandb", recipe.track.wandb is not None),
    ):
        if wanted and not find_spec(extra):
            yield f"track.{extra} needs retainrl's `{extra}` extra: pip install '.[{extra}]'"
