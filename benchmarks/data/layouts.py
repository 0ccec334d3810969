"""Recognising how a file's rows hold their problems."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from benchmarks.data.cells import AS_TAUGHT, CellError, is_blank, read_nested
from benchmarks.data.chats import with_reasoning
from benchmarks.data.choices import find_choices
from benchmarks.data.columns import column_names, final_reply, find_columns, first_named
from benchmarks.data.papers import ARXIV_ID

# A row's values by field, one for each of its problems. Twins also have a `side`, which ends their ids.
Cells = dict[str, Any]
_Row = Mapping[str, Any]

MULTIPLE_CHOICE = "multiple choice"
SIDES = {"original": True, "perturbed": False}
_PUBLISHED_IDS = ("problem_idx", "question_id", "qID", "Record ID")
_ALPACA = ("instruction", "input", "output")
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
    source: object,
    rows: Sequence[_Row],
    chosen: Mapping[str, str],
    grader: str,
    need_gold: bool,
    *,
    parts: bool = True,
) -> Layout:
    """The layout of these flattened rows. Raises `UsageError` where a column is missing or ambiguous."""
    names = column_names(rows)
    found = find_columns(source, rows, chosen, required=())
    if not chosen.keys() & {"prompt", "gold"} and (twins := _twins(rows, names, found)):
        return twins
    if "prompt" not in found and set(_ALPACA) <= set(names):
        return Layout("Alpaca", {"prompt": "instruction", "gold": "output", **found}, _alpaca, ("input",))
    if "prompt" not in found and (instruction := _instruction(source, names)):
        chosen = {**chosen, "prompt": instruction}
    found = find_columns(source, rows, chosen, required=["prompt"])
    if grader != AS_TAUGHT and (
        choices := find_choices(source, rows, names, found, need_gold, grader, parts=parts)
    ):
        return Layout(MULTIPLE_CHOICE, _with_id(rows, names, found), lambda row: [choices(row)])
    if not _has_gold(names, found) and (chat := _chat(rows, names, found)):
        return chat
    if not need_gold and any(final_reply(row.get(found["prompt"])) for row in rows):
        return Layout("conversation", found, lambda row: [_cut_reply(row.get(found["prompt"]))])
    if need_gold and "gold" not in found:
        find_columns(source, rows, chosen)  # raises, with the reason
    gold = first_named([found.get("gold", "")], "final_answer")
    if gold and any(_answers(row.get(gold)) for row in rows):
        return Layout("OlympiadBench", found, lambda row: [_olympiad(row, found["prompt"], gold)])
    return Layout("prompt and gold" if "gold" in found else "prompts", found)


def _instruction(source: object, names: Sequence[str]) -> str | None:
    """Return the column `instruction` where its only rival for the prompt is its `input`."""
    others = dict.fromkeys(name for name in names if name != first_named(names, "input"))
    prompt = find_columns(source, [others], {}, required=()).get("prompt", "")
    return first_named([prompt], "instruction") if len(others) < len(names) else None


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
    if answered and not all(is_blank(row.get(gold)) or _is_false(row[gold]) for row in rows):
        return None

    def split(row: _Row) -> list[Cells]:
        if is_blank(row.get(true)) or is_blank(row.get(false)):
            raise CellError(f"{true} or {false} is missing or empty. Write both, or remove the row.")
        if str(row[true]).split() == str(row[false]).split() or _is_false(row.get("is_adversarial")):
            raise CellError(f"{false} is not a false twin of {true}. Perturb it, or remove the row.")
        return [
            {"side": side, "prompt": row[column], "gold": truth, "grader": "verdict"}
            for (side, truth), column in zip(SIDES.items(), (true, false), strict=True)
        ]

    labels = _with_id(rows, names, _labels(found))
    source = first_named(names, "source")
    from_arxiv = source and all(ARXIV_ID.search(str(row.get(source))) for row in rows)
    if paper := first_named(names, "paper_id", "arxiv_id") or (source if from_arxiv else None):
        labels.setdefault("group", paper)
    return Layout("matched pairs", labels, split, (true, false))


def _is_false(value: Any) -> bool:
    return str(value).strip().lower() == "false"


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
            lambda row: [{"gold": final_reply(read_nested(row.get(completion))) or row.get(completion)}],
        )
    if not any(final_reply(row.get(prompt)) for row in rows):
        return None

    def split(row: _Row) -> list[Cells]:
        cells = _cut_reply(row.get(prompt))
        return [cells and cells | {"gold": final_reply(row.get(prompt))}]

    return Layout("conversation", found, split)


def _cut_reply(messages: Any) -> Cells:
    return {"prompt": messages[:-1], "reply": with_reasoning(messages[-1])} if final_reply(messages) else {}


def _alpaca(row: _Row) -> list[Cells]:
    parts = [str(row[name]) for name in ("instruction", "input") if not is_blank(row.get(name))]
    return [{"prompt": "\n\n".join(parts)}]


def _answers(value: Any) -> list[Any]:
    """A list, or one that a table holds as text. The text `[1, 2]` is an interval."""
    if isinstance(value, list):
        return value
    saved = read_nested(value)
    return saved if isinstance(saved, list) and all(isinstance(answer, str) for answer in saved) else []


def _olympiad(row: _Row, prompt: str, gold: str) -> Cells:
    """Its answers come as a list, each between dollar signs, and some questions follow a `context`."""
    cells, answers = {}, _answers(row.get(gold))
    if answers and (len(answers) == 1 or "is_multiple_answer" in row):
        cells["gold"] = ", ".join(_DOLLARS.sub("", str(answer)).strip().rstrip(".") for answer in answers)
    if all(isinstance(row.get(column), str) and row[column].strip() for column in ("context", prompt)):
        cells["prompt"] = f"{row['context']}\n\n{row[prompt]}"
    return cells
