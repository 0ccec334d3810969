"""Deciding which of a file's columns holds each field of a problem."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from sampling.records.errors import UsageError

# For each field, ranks of names: an earlier rank wins, and names within a rank are rivals.
# A new name for an optional field would change the ids or groups, and so the digests, of files that load.
USUAL_NAMES: Mapping[str, Sequence[Sequence[str]]] = {
    "id": [["id"], ["unique_id"], ["uid"], ["problem_id"], ["extra_info.index"]],
    "prompt": [
        ["prompt"],
        ["question.stem"],
        ["problem", "question", "messages", "statement", "claim", "query"],
        ["informal_theorem_qa", "ctx", "sentence", "instruction", "input"],
        ["question_stem"],
        ["conversations", "conversation"],
    ],
    "gold": [
        ["gold"],
        ["reward_model.ground_truth"],
        ["answer", "final_answer", "expected_answer", "ground_truth", "label", "target"],
        ["solution"],
        ["answer_key", "correct_answer", "gold_answer", "truth_value", "verdict", "gt"],
        ["is_true", "correct_option"],
    ],
    "group": [["group"], ["group_id", "problem_name"]],
    "pair": [["pair"], ["pair_id"]],
    "grader": [["grader"]],
}
PART_FIELDS = ("system", "context", "tools")  # parts.py has their usual names
_REQUIRED = ("prompt", "gold")
_OTHER_NAMES = ("completion", "correct", "original_statement", "perturbed_statement", "original_problem")


def flatten(values: Mapping[str, Any]) -> dict[str, Any]:
    """The row, with each nested value also under its dotted name."""
    flat = dict(values)
    for name, value in values.items():
        if isinstance(value, dict):
            flat.update({f"{name}.{inner}": leaf for inner, leaf in flatten(value).items()})
    return flat


def column_names(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def find_columns(
    path: object,
    rows: Sequence[Mapping[str, Any]],
    chosen: Mapping[str, str],
    required: Collection[str] = _REQUIRED,
) -> dict[str, str]:
    """The column of each field that the flattened rows have. `chosen` overrides the usual names.

    A prompt or gold that is not `required` is left out where it is absent or ambiguous.
    """
    if unknown := [field for field in chosen if field not in USUAL_NAMES]:
        fields = ", ".join([*USUAL_NAMES, *PART_FIELDS])
        raise UsageError(f"data.columns.{unknown[0]} is not a field. Choose from {fields}.")
    names = column_names(rows)
    unclaimed = [name for name in names if name not in chosen.values()]
    found = {}
    for field, ranks in USUAL_NAMES.items():
        if field in chosen:
            rivals = [chosen[field]] if chosen[field] in names else _matching(names, [[chosen[field]]])
        else:
            rivals = _matching(unclaimed, ranks)
        if len(rivals) > 1:
            rivals = [name for name in rivals if any(_competes(row.get(name)) for row in rows)] or rivals
        if any(row.get(rival) != row.get(rivals[0]) for rival in rivals[1:] for row in rows):
            if field in _REQUIRED and field not in required:
                continue
            raise UsageError(
                f"{path}: the {field} could be in {' or '.join(map(repr, rivals))}, and they differ. "
                f"Choose one, as in data.columns.{field}={rivals[0]}."
            )
        if rivals:
            found[field] = rivals[0]
        elif field in chosen or field in required:
            wanted = f"column {chosen[field]!r}" if field in chosen else "column"
            listed = ", ".join(name[:40] for name in names[:40]) or "none"
            raise UsageError(
                f"{path} has no {wanted} for the {field}. Its columns are: {listed}. "
                f"Name the right one with data.columns.{field}=NAME."
                + (" If that is the first row, add a header above it." if _lacks_header(path, names) else "")
            )
    return found


def first_named(names: Sequence[str], *wanted: str) -> str | None:
    """The column that has the first of the wanted names, however it is cased or spaced."""
    return next(iter(_matching(names, [[name] for name in wanted])), None)


def is_known_name(cell: str) -> bool:
    """Whether a table's cell reads like the name of a column of problems or samples."""
    return len(cell) < 40 and letters(cell) in _KNOWN


def letters(name: str) -> str:
    """The same for `Final Answer`, `finalAnswer` and `final_answer`."""
    return re.sub(r"[\s_-]", "", name).casefold()


def final_reply(messages: Any) -> Any:
    """The content of a chat's last message, if that is the assistant's and calls no tool."""
    last = messages[-1] if isinstance(messages, list) and messages else None
    is_reply = isinstance(last, dict) and last.get("role") == "assistant" and not last.get("tool_calls")
    return last.get("content") if last and is_reply else None


def _competes(value: Any) -> bool:
    """An empty column is no rival, and nor is a finished chat, which TRL's sets keep beside the problem."""
    return value not in (None, "") and not final_reply(value)


def _lacks_header(path: object, names: Sequence[str]) -> bool:
    return bool(re.search(r"\.[ct]sv", str(path).lower())) and not any(map(is_known_name, names))


def _matching(names: Sequence[str], ranks: Sequence[Sequence[str]]) -> list[str]:
    for rank in ranks:
        wanted = {letters(name) for name in rank}
        if matches := [name for name in names if letters(name) in wanted]:
            return matches
    return []


_KNOWN = {
    letters(name) for ranks in (*USUAL_NAMES.values(), [_OTHER_NAMES]) for rank in ranks for name in rank
}
