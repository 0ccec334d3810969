"""Recognising how a file's rows hold their problems."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from benchmarks.data.cells import CellError, is_blank, read_nested
from benchmarks.data.choices import find_choices
from benchmarks.data.columns import column_names, find_columns, first_named

# A row's values by field, one for each of its problems. Twins also have a `side`, which ends their ids.
Cells = dict[str, Any]
_Row = Mapping[str, Any]

SIDES = {"original": True, "perturbed": False}
_PUBLISHED_IDS = ("problem_idx", "question_id", "qID", "Record ID")
_DOLLARS = re.compile(r"(?<!\\)\$+")


@dataclass(frozen=True)
class Layout:
    """`columns` gives each field's column. `texts` are further columns that prompts are made from."""

    name: str
    columns: Mapping[str, str]
    split: Callable[[_Row], list[Cells]] = lambda row: [{}]
    texts: Collection[str] = ()

    def cells(self, row: _Row) -> list[Cells]:
        own = {field: row.get(column) for field, column in self.columns.items()}
        return [own | cells for cells in self.split(row)]


def find_layout(
    source: object, rows: Sequence[_Row], chosen: Mapping[str, str], grader: str, need_gold: bool
) -> Layout:
    """The layout of these flattened rows. Raises `UsageError` where a column is missing or ambiguous."""
    names = column_names(rows)
    found = find_columns(source, rows, chosen, required=())
    if not chosen.keys() & {"prompt", "gold"} and (twins := _twins(rows, names, found)):
        return twins
    found = find_columns(source, rows, chosen, required=["prompt"])
    if grader in ("auto", "choice") and (choices := find_choices(source, rows, names, found, need_gold)):
        return Layout("multiple choice", _with_id(rows, names, found), lambda row: [choices(row)])
    if not _has_gold(names, found) and (chat := _chat(rows, names, found)):
        return chat
    if need_gold and "gold" not in found:
        find_columns(source, rows, chosen)  # raises, with the reason
    if found.get("gold") == "final_answer" and any(isinstance(row.get("final_answer"), list) for row in rows):
        return Layout("OlympiadBench", found, lambda row: [_olympiad(row, found["prompt"])])
    return Layout("prompt and gold" if "gold" in found else "prompts", found)


def _has_gold(names: Sequence[str], found: Mapping[str, str]) -> bool:
    return "gold" in found or first_named(names, "answer", "label", "target", "final_answer") is not None


def _twins(rows: Sequence[_Row], names: Sequence[str], found: Mapping[str, str]) -> Layout | None:
    """A true claim and its false twin in each row, unless the rows have answers of their own."""
    if {"pos.question", "pos.truth_value", "neg.question", "neg.truth_value"} <= set(names):
        return Layout("DeepTheorem", _labels(found), _variants)
    true, false = first_named(names, "original_statement"), first_named(names, "perturbed_statement")
    if not (true and false):
        true, false = first_named(names, "original_problem"), first_named(names, "problem", "question")
    if not (true and false):
        return None
    gold = found.get("gold", "")
    answered = gold and not first_named([gold], "solution", "gold_answer") and "prompt" in found
    if answered and not all(is_blank(row.get(gold)) or str(row[gold]).lower() == "false" for row in rows):
        return None

    def split(row: _Row) -> list[Cells]:
        if is_blank(row.get(true)) or is_blank(row.get(false)):
            raise CellError(f"{true} or {false} is missing or empty. Write both, or remove the row.")
        if str(row[true]).split() == str(row[false]).split() or str(row.get("is_adversarial")) == "False":
            raise CellError(f"{false} is not a false twin of {true}. Perturb it, or remove the row.")
        return [
            {"side": side, "prompt": row[column], "gold": truth, "grader": "verdict"}
            for (side, truth), column in zip(SIDES.items(), (true, false), strict=True)
        ]

    labels = _with_id(rows, names, _labels(found))
    if paper := first_named(names, "paper_id", "arxiv_id"):
        labels.setdefault("group", paper)
    return Layout("matched pairs", labels, split, (true, false))


def _variants(row: _Row) -> list[Cells]:
    return [
        {"side": side, "prompt": row.get(f"{side}.question"), "gold": row.get(f"{side}.truth_value")}
        for side in ("pos", "neg")
    ]


def _labels(found: Mapping[str, str]) -> dict[str, str]:
    return {field: found[field] for field in ("id", "group") if field in found}


def _with_id(rows: Sequence[_Row], names: Sequence[str], found: Mapping[str, str]) -> dict[str, str]:
    column = first_named(names, *_PUBLISHED_IDS)
    if column and len({str(row[column]) for row in rows if not is_blank(row.get(column))}) == len(rows):
        return {"id": column, **found}
    return dict(found)


def _chat(rows: Sequence[_Row], names: Sequence[str], found: Mapping[str, str]) -> Layout | None:
    """TRL's layouts for supervised training, where the gold is the answer in the assistant's reply."""
    prompt = found["prompt"]
    if completion := first_named(names, "completion", "output", "response"):
        return Layout(
            "prompt and completion",
            {**found, "gold": completion},
            lambda row: [{"gold": _reply(read_nested(row.get(completion))) or row.get(completion)}],
        )
    if not any(_reply(row.get(prompt)) for row in rows):
        return None

    def split(row: _Row) -> list[Cells]:
        reply = _reply(row.get(prompt))
        return [{"prompt": row[prompt][:-1], "gold": reply} if reply else {}]

    return Layout("conversation", found, split)


def _reply(messages: Any) -> Any:
    last = messages[-1] if isinstance(messages, list) and messages else None
    return last.get("content") if isinstance(last, dict) and last.get("role") == "assistant" else None


def _olympiad(row: _Row, prompt: str) -> Cells:
    """Its answers come as a list, each between dollar signs, and some questions follow a `context`."""
    cells, answers = {}, row.get("final_answer")
    if isinstance(answers, list) and (len(answers) == 1 or "is_multiple_answer" in row):
        cells["gold"] = ", ".join(_DOLLARS.sub("", str(answer)).strip().rstrip(".") for answer in answers)
    if all(isinstance(row.get(column), str) and row[column].strip() for column in ("context", prompt)):
        cells["prompt"] = f"{row['context']}\n\n{row[prompt]}"
    return cells
