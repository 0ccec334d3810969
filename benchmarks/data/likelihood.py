"""Multiple choice as texts to compare by likelihood, in the zero-shot forms of lm-evaluation-harness."""

import csv
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from benchmarks.data.cells import CellError, is_blank
from benchmarks.data.columns import flatten
from benchmarks.data.formats import Row, read_lines
from benchmarks.data.problems import read_source
from benchmarks.data.sources import SENTINEL, is_local
from sampling.records.errors import UsageError
from sampling.records.problem import Problem
from sampling.records.prompt_style import CURRENT_RULES, PromptRules

_Options = list[tuple[str, str]]  # a context and its continuation
_Form = Callable[[str, Sequence[str], Mapping[str, Any]], _Options]

_MMLU_FILE = re.compile(r"(\w+)_(dev|val|test)\.csv")


def _arc(question: str, texts: Sequence[str], row: Mapping[str, Any]) -> _Options:
    if not all(map(str.strip, texts)):  # with so little to score, it would nearly always be the likeliest
        raise CellError("an option is empty. Write it, or remove it.")
    return [(f"Question: {question}\nAnswer:", f" {text}") for text in texts]


def _hellaswag(question: str, texts: Sequence[str], row: Mapping[str, Any]) -> _Options:
    def without_markup(text: str) -> str:  # WikiHow's, such as [title] and [step]
        return re.sub(r"\[[^\]\n]*\]", "", text.strip().replace(" [title]", ". ")).replace("  ", " ")

    if row.get("ctx_a"):
        question = f"{row['ctx_a']} {str(row.get('ctx_b') or '').capitalize()}"
    if activity := row.get("activity_label"):
        question = f"{activity}: {question}"
    return [(without_markup(question), f" {without_markup(text)}") for text in texts]


def _mmlu(question: str, texts: Sequence[str], row: Mapping[str, Any]) -> _Options:
    about = f" about {row['subject']}".replace("_", " ") if row.get("subject") else ""
    heading = f"The following are multiple choice questions (with answers){about}.\n"
    context = "\n".join([heading, question.strip(), *map("{}. {}".format, ascii_uppercase, texts), "Answer:"])
    return [(context, f" {letter}") for letter in ascii_uppercase[: len(texts)]]


def _winogrande(question: str, texts: Sequence[str], row: Mapping[str, Any]) -> _Options:
    """What is scored is the rest of the sentence, after each option has filled the blank."""
    before, _, after = question.partition("_")
    if not (after := after.lstrip("_").strip()):
        raise CellError("winogrande needs a sentence that goes on after a blank, which is written _.")
    return [(before + text, f" {after}") for text in texts]


_FORMS: Mapping[str, _Form] = {"arc": _arc, "hellaswag": _hellaswag, "mmlu": _mmlu, "winogrande": _winogrande}
_NAMED = {"arc-challenge": "arc", "arc-easy": "arc"} | {
    name: name for name in ("hellaswag", "mmlu", "winogrande", SENTINEL)
}


def form_of(source: str) -> str | None:
    """The form of a built-in name, or of a folder that stands in for it. None for what is generated."""
    if not is_local(source):
        return _NAMED.get(source.partition(":")[0])
    return _NAMED.get(Path(source).name) if Path(source).is_dir() else None


def read_options(
    source: str,
    form: str,
    columns: Mapping[Any, str | None] | None = None,
    *,
    prefix: str = "",
    rules: PromptRules = CURRENT_RULES,
) -> list[Problem]:
    """The problems of any multiple-choice source, with their `options`."""
    rows = _mmlu_rows(Path(source)) if form == "mmlu" and Path(source).is_dir() else None
    reading, problems = read_source(source, "auto", columns, prefix=prefix, rules=rules, rows=rows), []
    for problem, row in zip(reading.usable(), reading.rows, strict=True):
        cells = reading.layout.cells(values := flatten(row.values))[0]
        try:
            if "options" not in cells:
                raise CellError(f"there are no options to compare. Add them, or set {prefix}likelihood=null.")
            options = _FORMS[form](cells["question"], cells["options"], values)
        except CellError as fault:
            raise UsageError(f"{source}, {row.place}: {fault}") from None
        problems.append(replace(problem, options=tuple(options)))
    return problems


def _mmlu_rows(folder: Path) -> list[Row]:
    """MMLU as its authors publish it: a file for each subject, with no header, in a folder for each split."""
    folder = next((own for split in ("test", "val") if (own := folder / split).is_dir()), folder)
    rows = []
    for file in sorted(folder.iterdir()):
        if name := _MMLU_FILE.fullmatch(file.name):
            with file.open("rb") as opened:
                lines = list(csv.reader(read_lines(opened, str(file), newline="")))
            for number, cells in enumerate(lines, start=1):
                place = f"row {number} of {file.name}"
                if all(map(is_blank, cells)) or (number == 1 and cells[5:] in (["answer"], ["Answer"])):
                    continue
                if len(cells) >= 6 and all(map(is_blank, cells[6:])):
                    values = {"id": f"{file.stem}-{number}", "subject": name[1], "question": cells[0]}
                    rows.append(Row(place, values | {"choices": cells[1:5], "answer": cells[5]}))
                else:
                    raise UsageError(
                        f"{folder}, {place}: MMLU has six cells with commas between: a question, four "
                        f"options and a letter. This row has {len(cells)}."
                    )
    return rows
