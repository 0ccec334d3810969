"""How the recipes of two runs differ, and what that means for a comparison of them."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from benchmarks.data.samples.run_records import RecipeValues
from benchmarks.report.wording import Json, listed

_LONGEST_VALUE = 120
_DIGEST_LENGTH = 12


def recipe_differences(a: Sequence[RecipeValues], b: Sequence[RecipeValues]) -> list[Json]:
    """List each key whose value differs between two sides, as `{"key", "a", "b"}`. Null is a key not set.

    Where a side's seeds disagree, its value is a list with each one's. Files or weights that differ under
    one name are listed as `KEY (contents)`, with the start of their digests.
    """
    runs = [*a, *b]
    keys = dict.fromkeys(key for run in runs for key in run.settings)
    values: dict[str, list[Any]] = {key: [run.settings.get(key) for run in runs] for key in keys}
    values = {key: row for key, row in values.items() if _varies(row)}
    for key in sorted(set.intersection(*(set(run.contents) for run in runs)) - values.keys()):
        if _varies(digests := [run.contents[key][:_DIGEST_LENGTH] for run in runs]):
            values[f"{key} (contents)"] = digests
    sides = {key: (row[: len(a)], row[len(a) :]) for key, row in values.items()}
    return [
        {"key": key}
        | {name: side if _varies(side) else side[0] for name, side in zip("ab", both, strict=True)}
        for key, both in sides.items()
    ]


def same_recipe_sentence(differences: Sequence[Json], a: str, b: str) -> str | None:
    """Say that the runs named `a` and `b` differ in nothing but their seed, if that is so."""
    if any(difference["key"] != "seed" for difference in differences):
        return None
    if not differences:
        return f"{a} and {b} have the same recipe and seed, so no setting explains a difference between them."
    seeds = " against ".join(setting_text(differences[0][side]) for side in "ab")
    return (
        f"{a} and {b} differ only in seed ({seeds}), so any difference is the luck of a run, and not the "
        "effect of a setting."
    )


def unlike_seeds(side: str, recipes: Sequence[RecipeValues]) -> Iterator[str]:
    """Warn if runs that were given as seeds of one recipe differ in more than their seed."""
    if len(recipes) > 1:
        keys = [row["key"] for row in recipe_differences(recipes[:1], recipes[1:]) if row["key"] != "seed"]
        if keys:
            yield f"The runs of {side} are taken as seeds of one recipe, but they differ in {listed(keys)}."


def _varies(values: Sequence[Any]) -> bool:
    return any(value != values[0] for value in values)


def setting_text(value: Any) -> str:
    """Write a recipe's value for a reader. A long one loses its middle."""
    if value is None:
        return "not set"
    text = value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)
    half = _LONGEST_VALUE // 2
    return text if len(text) <= _LONGEST_VALUE else f"{text[:half]}…{text[-half:]}"
