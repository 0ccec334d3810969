"""Deciding which of a file's columns holds each field of a problem."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sampling.records.errors import UsageError

# For each field, ranks of names: an earlier rank wins, and names within a rank are rivals.
USUAL_NAMES: Mapping[str, Sequence[Sequence[str]]] = {
    "id": [["id"], ["unique_id"], ["uid"], ["problem_id"], ["extra_info.index"]],
    "prompt": [["prompt"], ["problem", "question", "messages", "statement", "claim", "query"]],
    "gold": [
        ["gold"],
        ["reward_model.ground_truth"],
        ["answer", "final_answer", "expected_answer", "ground_truth", "label", "target"],
        ["solution"],
    ],
    "group": [["group"], ["group_id", "problem_name"]],
    "pair": [["pair"], ["pair_id"]],
    "grader": [["grader"]],
}
_REQUIRED = ("prompt", "gold")


def flatten(values: Mapping[str, Any]) -> dict[str, Any]:
    """The row, with each nested value also under its dotted name."""
    flat = dict(values)
    for name, value in values.items():
        if isinstance(value, dict):
            flat.update({f"{name}.{inner}": leaf for inner, leaf in flatten(value).items()})
    return flat


def find_columns(path: Path, rows: Sequence[Mapping[str, Any]], chosen: Mapping[str, str]) -> dict[str, str]:
    """The column of each field that the flattened rows have. `chosen` overrides the usual names."""
    if unknown := [field for field in chosen if field not in USUAL_NAMES]:
        raise UsageError(f"data.columns.{unknown[0]} is not a field. Choose from {', '.join(USUAL_NAMES)}.")
    names = list(dict.fromkeys(name for row in rows for name in row))
    unclaimed = [name for name in names if name not in chosen.values()]
    found = {}
    for field, ranks in USUAL_NAMES.items():
        if field in chosen:
            rivals = [chosen[field]] if chosen[field] in names else _matching(names, [[chosen[field]]])
        else:
            rivals = _matching(unclaimed, ranks)
        if any(row.get(rival) != row.get(rivals[0]) for rival in rivals[1:] for row in rows):
            raise UsageError(
                f"{path}: the {field} could be in {' or '.join(map(repr, rivals))}, and they differ. "
                f"Choose one, as in data.columns.{field}={rivals[0]}."
            )
        if rivals:
            found[field] = rivals[0]
        elif field in chosen or field in _REQUIRED:
            wanted = f"column {chosen[field]!r}" if field in chosen else "column"
            raise UsageError(
                f"{path} has no {wanted} for the {field}. Its columns are: {', '.join(names) or 'none'}. "
                f"Name the right one with data.columns.{field}=NAME."
            )
    return found


def _matching(names: Sequence[str], ranks: Sequence[Sequence[str]]) -> list[str]:
    for rank in ranks:
        wanted = {_letters(name) for name in rank}
        if matches := [name for name in names if _letters(name) in wanted]:
            return matches
    return []


def _letters(name: str) -> str:
    """The same for `Final Answer`, `finalAnswer` and `final_answer`."""
    return re.sub(r"[\s_-]", "", name).casefold()
