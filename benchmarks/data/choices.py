"""Multiple choice: the options join the prompt under letters, and the gold becomes the right letter."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import cycle
from string import ascii_uppercase
from typing import Any

from benchmarks.data.cells import CellError, is_blank, read_nested
from benchmarks.data.columns import first_named, letters
from sampling.records.errors import UsageError
from sampling.seeds import derive_seed

_Row = Mapping[str, Any]
_Options = list[tuple[str, str]]  # each one's label in the file, and its text

OPTION_LISTS = ("choices", "options", "endings", "question.choices", "answer_choices")
_CHOICE_GRADERS = ("auto", "choice")
_OPTION_COLUMN = re.compile(
    r"(?:option|choice|answer|ending|sol|op)?([a-j])|(?:option|choice|ending|sol)(\d)"
)
_WRONG_COLUMN = re.compile(r"(?:incorrectanswer|distractor)\d")
_LABELLED = re.compile(r"\(?([A-Z])[.):]\s*(.+)")
_QUESTIONS = {"ctx": "Which option continues the text?", "sentence": "Which option fills the blank?"}


def find_choices(
    source: object,
    rows: Sequence[_Row],
    names: Sequence[str],
    found: Mapping[str, str],
    need_gold: bool,
    grader: str = "auto",
    *,
    parts: bool = True,
) -> Callable[[_Row], dict[str, Any]] | None:
    """A function from a row to its prompt, gold and grader, and its bare question and options.

    None, unless these rows are multiple choice. Under a grader other than `choice`, a row keeps its gold, and
    its options are listed to suit that gold. Without `parts` they are then left out, as in retainrl 0.1.0.
    """
    prompt, gold = found["prompt"], found.get("gold", "")
    passage = first_named(names, "context", "passage", "article")
    wrong = [name for name in names if _WRONG_COLUMN.fullmatch(letters(name))]
    listed = first_named(names, *OPTION_LISTS)
    spread = _option_columns([name for name in names if name not in found.values()])

    def as_typed(row: _Row) -> _Options:
        if wrong and gold:
            return _shuffled(row, prompt, [gold, *wrong])
        if listed:
            return _listed(read_nested(row.get(listed)))
        return [(label, str(row[name])) for label, name in spread if not is_blank(row.get(name))]

    def options(row: _Row) -> _Options:
        return [(label, text.strip()) for label, text in as_typed(row)]

    if not (parts or grader in _CHOICE_GRADERS):
        return None
    if not (wrong or listed or spread) or (need_gold and not gold):
        return None
    cases = [(own, row.get(gold)) for row in rows if len(own := options(row)) > 1]
    if not cases:
        return None
    # Columns called a and b may as well hold the numbers of a sum.
    if not (wrong or listed) and len(spread[0][1]) == 1 and gold and _fitting(_by_label, cases) < 0.5:
        return None

    pick, *rivals = [_by_text] if wrong else _best_readings(cases)
    # MMLU's and HellaSwag's layouts count from 0, whichever positions a few rows happen to have.
    could_be_text = _by_text in rivals and any(isinstance(value, str) for _, value in cases)
    counts_from_zero = listed in ("choices", "endings") and pick is _from_zero and not could_be_text
    if rivals and parts and pick is not _by_label and not counts_from_zero:
        if grader in _CHOICE_GRADERS:
            readings = " or ".join(_READINGS[reading] for reading in (pick, *rivals))
            raise UsageError(
                f"{source}: the golds in {gold!r} could be {readings}. Write the options' letters there."
            )
        pick = _by_text if _by_text in rivals else pick

    def cells(row: _Row) -> dict[str, Any]:
        own, question = options(row), row.get(prompt)
        if len(own) < 2 or not isinstance(question, str) or not question.strip():
            return {}
        if (_text(row.get(found.get("grader", ""))).lower() or grader) not in _CHOICE_GRADERS:
            return {"prompt": _with_list(question, own, pick)} if parts else {}
        if len(own) > len(ascii_uppercase):
            raise CellError(f"there are {len(own)} options. Give at most 26.")
        index = pick(own, row.get(gold))
        if index is None and need_gold:
            raise CellError(
                f"the gold {_text(row.get(gold))[:60]!r} is none of the {len(own)} options. "
                "Write the right one's letter, or choose a grader other than choice."
            )
        if passage and not is_blank(row.get(passage)) and str(row[passage]) not in question:
            question = f"{row[passage]}\n\n{question}"
        return {
            "prompt": _with_options(question, [text for _, text in own], _QUESTIONS.get(prompt)),
            "gold": None if index is None else ascii_uppercase[index],
            "grader": "choice",
            "question": question,
            "options": [text for _, text in as_typed(row)],
        }

    return cells


def _with_options(question: str, texts: Sequence[str], request: str | None) -> str:
    marks = [re.match(rf"\(?{letter}(?:[.:]\s+|\)\s*)", text) for letter, text in zip(ascii_uppercase, texts)]  # noqa: B905
    if all(marks):
        texts = [text[mark.end() :] for text, mark in zip(texts, marks, strict=True) if mark]
    lettered = list(zip(ascii_uppercase, texts, strict=False))
    if all(any(f"{a}{mark} {text}" in question for mark in ".):") for a, text in lettered):
        return question
    lines = [request] if request else []
    return "\n".join([question.rstrip(), "", *lines, *(f"{letter}. {text}" for letter, text in lettered)])


def _with_list(question: str, options: _Options, reading: "_Reading") -> str:
    """List the options so that a gold which is read in this way is a natural answer to them."""
    if reading is _by_label:
        marks = [f"{label or letter}." for (label, _), letter in zip(options, cycle(ascii_uppercase))]
    elif reading is _by_text:
        marks = ["-"] * len(options)
    else:
        marks = [f"{place + (reading is _from_one)}." for place in range(len(options))]
    lines = [f"{mark} {text}" for mark, (_, text) in zip(marks, options, strict=True)]
    return question if all(line in question for line in lines) else "\n".join([question.rstrip(), "", *lines])


def _text(value: Any) -> str:
    return _typed(value).strip()


def _typed(value: Any) -> str:
    return "" if value is None else str(value)


def _option_columns(names: Sequence[str]) -> list[tuple[str, str]]:
    """Each option's label and column, for A and B, option1 and option2, and the like."""
    matches = [(_OPTION_COLUMN.fullmatch(letters(name)), name) for name in names]
    labelled = sorted(((match[1] or match[2]).upper(), name) for match, name in matches if match)
    labels = "".join(label for label, _ in labelled)
    in_order = any(run.startswith(labels) for run in (ascii_uppercase, "123456789", "0123456789"))
    return labelled if len(labelled) > 1 and in_order else []


def _listed(value: Any) -> _Options:
    if isinstance(value, dict) and all(isinstance(value.get(key), list) for key in ("label", "text")):
        return list(zip(map(_text, value["label"]), map(_typed, value["text"]), strict=False))
    if isinstance(value, dict) and all(len(str(label)) == 1 for label in value):
        return [(str(label), str(text)) for label, text in value.items() if text is not None]
    if not isinstance(value, list):
        return []
    return [
        (_text(option.get("label")), _typed(option.get("text") or option.get("content")))
        if isinstance(option, dict)
        else ("", _typed(option))
        for option in value
    ]


def _shuffled(row: _Row, prompt: str, columns: Sequence[str]) -> _Options:
    """GPQA lists the right answer first. The order depends on this row's texts, and on nothing else."""
    texts = [_text(row.get(column)) for column in columns if not is_blank(row.get(column))]
    question = " ".join(_text(row.get(prompt)).split())
    return [("", text) for text in sorted(texts, key=lambda text: derive_seed(question, *text.split()))]


def _index(values: Sequence[str], wanted: str) -> int | None:
    return values.index(wanted) if wanted and wanted in values else None


def _by_label(options: _Options, gold: Any) -> int | None:
    labelled = _LABELLED.fullmatch(_text(gold))
    if labelled and _by_text(options, labelled[2]) == ascii_uppercase.index(labelled[1]):
        gold = labelled[1]
    wanted = _text(gold).strip("().").upper()
    own = _index([label.upper() for label, _ in options], wanted)
    return _index(list(ascii_uppercase[: len(options)]), wanted) if own is None else own


def _by_text(options: _Options, gold: Any) -> int | None:
    return _index([text for _, text in options], _text(gold))


def _from_zero(options: _Options, gold: Any) -> int | None:
    return _index([str(n) for n in range(len(options))], _text(gold).removesuffix(".0"))


def _from_one(options: _Options, gold: Any) -> int | None:
    return _index([str(n + 1) for n in range(len(options))], _text(gold).removesuffix(".0"))


_Reading = Callable[[_Options, Any], int | None]
_READINGS: Mapping[_Reading, str] = {
    _by_label: "a label",
    _from_zero: "a position from 0",
    _from_one: "a position from 1",
    _by_text: "an option's text",
}


def _fitting(reading: _Reading, cases: Sequence[tuple[_Options, Any]]) -> float:
    return sum(reading(*case) is not None for case in cases) / max(len(cases), 1)


def _best_readings(cases: Sequence[tuple[_Options, Any]]) -> list[_Reading]:
    """The way of reading golds that suits most rows, then any that suit as many and give other answers."""
    shares = {reading: _fitting(reading, cases) for reading in _READINGS}
    best, *rivals = [reading for reading, share in shares.items() if share == max(shares.values())]
    return [best, *(rival for rival in rivals if any(rival(*case) != best(*case) for case in cases))]
