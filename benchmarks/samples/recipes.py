"""A run's saved recipe as plain values. Nothing in it is obeyed, since the run may be somebody else's."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML, YAMLError

from sampling.records.credentials import without_secrets
from sampling.run.directory import RunDirectory

# Where a run is kept and logged has no bearing on its result.
_IRRELEVANT = ("out", "track")


@dataclass(frozen=True)
class RecipeValues:
    """`settings` are by dotted key, with no secrets. `contents` has a digest of what some keys name."""

    settings: dict[str, Any]
    contents: dict[str, str]


def recipe_values(run: RunDirectory, notes: list[str]) -> RecipeValues | None:
    """Read the run's recipe.yaml. Return None if it has none, with a note if it cannot be read."""
    if not run.recipe_file.is_file():
        return None
    try:
        saved = YAML(typ="safe", pure=True).load(run.recipe_file.read_bytes())
        # Through JSON, so that a date becomes text, and a key that is a number does too.
        saved = json.loads(json.dumps(saved, default=str), parse_constant=str)
        recipe = {key: value for key, value in saved.items() if key not in _IRRELEVANT}
    except (YAMLError, ValueError, TypeError, AttributeError, RecursionError):
        notes.append(f"The recipe.yaml of {run.name()} cannot be read, so it is compared with no other.")
        return None
    info = run.info() or {}
    contents = info.get("data", {}) | {"model": info.get("base_digest")}
    return RecipeValues(
        dict(_flattened(without_secrets(recipe))), {key: digest for key, digest in contents.items() if digest}
    )


def _flattened(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value
