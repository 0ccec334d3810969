"""Putting a recipe's validation errors into words."""

from collections.abc import Iterator
from difflib import get_close_matches
from types import NoneType
from typing import TypeGuard, get_args

from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from cluster.recipes.consultants import SENSITIVE
from cluster.recipes.fields import Section
from cluster.recipes.schema import Recipe
from cluster.recipes.teaching import TeachRecipe
from sampling.records.credentials import without_secrets

_ARGUMENT_TABLES = ("model_args", ".kwargs", ".vllm", ".wandb")


def recipe_keys(section: type[Section] = Recipe, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every dotted key. NAME stands for a benchmark's name, or a place in a list."""
    fields = TeachRecipe.model_fields | Recipe.model_fields if section is Recipe else section.model_fields
    for name, field in fields.items():
        yield prefix + name, field
        if _is_section(field.annotation):
            yield from recipe_keys(field.annotation, f"{prefix}{name}.")
        optional = NoneType in get_args(field.annotation)
        for inner in filter(_is_section, get_args(field.annotation)):
            yield from recipe_keys(inner, f"{prefix}{name}.{'' if optional else 'NAME.'}")


def explain(error: ValidationError) -> str:
    return "\n".join(_explain(details, error.title == TeachRecipe.__name__) for details in error.errors())


def _explain(details: ErrorDetails, teaches: bool) -> str:
    path = [str(part) for part in details["loc"] if part != "[key]"]
    key = ".".join(path)
    if details["type"] == "extra_forbidden":
        return f"There is no key {key}. {_suggestion(path, teaches)}"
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
    if key.rpartition(".")[2] in SENSITIVE or key.endswith(_ARGUMENT_TABLES):
        return f"In {key}: {message}."
    return f"{key} cannot be {without_secrets(details['input'], key)!r}: {message}."


def _suggestion(path: list[str], teaches: bool) -> str:
    name = path[2] if path[1:2] in (["benchmarks"], ["examples"], ["functions"]) else "NAME"
    name = path[1] if path[0] == "lessons" else name
    keys = [key.replace("NAME", name) for key, _ in recipe_keys()]
    siblings = {key.rpartition(".")[2]: key for key in keys if key.rpartition(".")[0] == ".".join(path[:-1])}
    elsewhere = [key for key in keys if key.endswith(f".{path[-1]}") and ".NAME." not in key]
    unused = TeachRecipe.UNUSED if teaches else ("teach", "lessons")
    elsewhere = [key for key in elsewhere if key.partition(".")[0] not in unused]
    nearest = [siblings[match] for match in get_close_matches(path[-1].lower(), siblings, n=1)]
    misspelt = get_close_matches(path[-1].lower(), siblings, cutoff=0.85)
    if candidates := (nearest if misspelt else elsewhere or nearest):
        return f"Did you mean {' or '.join(candidates)}?"
    return f"Choose from {', '.join(siblings.values())}."


def _is_section(annotation: object) -> TypeGuard[type[Section]]:
    return isinstance(annotation, type) and issubclass(annotation, Section)
