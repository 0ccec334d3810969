"""Reading multiple choice as texts to compare by likelihood, in lm-evaluation-harness's zero-shot forms.

The sentinel is the same 498 items of four such benchmarks, wherever they are read from. `sentinel.yaml` has
their keys, which are the lowest of each benchmark, or of each of MMLU's subjects.
"""

import csv
import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from ruamel.yaml import YAML

from benchmarks.data.cells import CellError, is_blank
from benchmarks.data.columns import flatten
from benchmarks.data.formats import Row, read_lines
from benchmarks.data.problems import read_source
from benchmarks.data.sources import SENTINEL, is_local
from sampling.records.errors import UsageError
from sampling.records.problem import Problem
from sampling.records.prompt_style import CURRENT_RULES, PromptRules

_Options = list[tuple[str, str]]  # for each option, a context and its continuation
# Takes a question, the texts of its options and its row.
_Form = Callable[[str, Sequence[str], Mapping[str, Any]], _Options]

_MMLU_FILE = re.compile(r"(\w+)_(dev|val|test)\.csv")

_SENTINEL_PARTS = {
    "arc": "arc-challenge:validation",
    "hellaswag": "hellaswag:validation",
    "mmlu": "mmlu:validation",
    "winogrande": "winogrande:validation",
}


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
    """Return the rest of the sentence as the continuation, after each option has filled the blank."""
    before, _, after = question.partition("_")
    if not (after := after.lstrip("_").strip()):
        raise CellError("winogrande needs a sentence that goes on after a blank, which is written _.")
    return [(before + text, f" {after}") for text in texts]


_FORMS: Mapping[str, _Form] = {"arc": _arc, "hellaswag": _hellaswag, "mmlu": _mmlu, "winogrande": _winogrande}
_FORM_OF_NAME = {"arc-challenge": "arc", "arc-easy": "arc"} | {
    name: name for name in ("hellaswag", "mmlu", "winogrande", SENTINEL)
}


def likelihood_form(source: str) -> str | None:
    """Return the form of a built-in name, or of a folder named like one.

    None means that replies are sampled.
    """
    if not is_local(source):
        return _FORM_OF_NAME.get(source.partition(":")[0])
    return _FORM_OF_NAME.get(Path(source).name) if Path(source).is_dir() else None


def read_options(
    source: str,
    form: str,
    columns: Mapping[Any, str | None] | None = None,
    *,
    prefix: str = "",
    rules: PromptRules = CURRENT_RULES,
) -> list[Problem]:
    """Return the problems of any multiple-choice source, with their `options` written in this form."""
    rows = _mmlu_rows(Path(source)) if form == "mmlu" and Path(source).is_dir() else None
    loaded = read_source(source, "auto", columns, prefix=prefix, rules=rules, rows=rows)
    problems = []
    for problem, row in zip(loaded.usable(), loaded.rows, strict=True):
        values = flatten(row.values)
        fields = loaded.layout.read(values)[0]
        try:
            if "options" not in fields:
                raise CellError(f"there are no options to compare. Add them, or set {prefix}likelihood=null.")
            options = _FORMS[form](fields["question"], fields["options"], values)
        except CellError as fault:
            raise UsageError(f"{source}, {row.place}: {fault}") from None
        problems.append(replace(problem, options=tuple(options)))
    return problems


def _mmlu_rows(folder: Path) -> list[Row]:
    """Return the rows of MMLU as its authors publish it: a folder for each split, a file for each subject."""
    folder = _split_in(folder, "test", "val")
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


def read_sentinel(source: str) -> list[Problem]:
    """Return the sentinel's problems.

    `source` is its name, or a folder with a copy of each benchmark. The benchmarks take turns, so that a
    limit keeps the mix.
    """
    keys = YAML(typ="safe").load(Path(__file__).with_name("sentinel.yaml"))
    placed = []
    for part, name in _SENTINEL_PARTS.items():
        part_source = name if source == SENTINEL else str(_local_copy(Path(source), part))
        wanted = keys[part].split()
        found = {sentinel_key(part, problem): problem for problem in read_options(part_source, part)}
        if lacking := set(wanted) - found.keys():
            raise UsageError(
                f"{part_source} lacks {len(lacking)} of the sentinel's {len(wanted)} items. "
                f"Give it all of {name}."
            )
        for place, key in enumerate(wanted):
            placed.append((place, replace(found[key], id=f"{part}-{key}", group=f"{part}-{key}")))
    return [problem for _, problem in sorted(placed, key=lambda pair: pair[0])]


def sentinel_key(part: str, problem: Problem) -> str:
    """Return an item's key, a hash of its set's own id or else of its letters and digits.

    No copy's spacing changes those.
    """
    if part == "arc":
        identity = problem.id
    elif part == "hellaswag":
        identity = f"{problem.meta.get('source_id')} {problem.meta.get('ind')}"
    else:
        identity = re.sub(r"[^A-Za-z0-9]", "", "".join(problem.options[0]))
    return hashlib.sha256(identity.encode()).hexdigest()[:10]


def _local_copy(folder: Path, part: str) -> Path:
    """Return the one file or folder in `folder` that is named after this benchmark."""
    copies = [path for path in folder.glob("*") if part in re.split(r"[^a-z]+", path.name.lower())]
    if len(copies) != 1:
        raise UsageError(
            f"The sentinel needs a folder with one copy of each of {', '.join(_SENTINEL_PARTS.values())}. In "
            f"{folder}, {len(copies)} names have the word {part}."
        )
    return _split_in(copies[0], "val", "validation")


def _split_in(folder: Path, *splits: str) -> Path:
    """Return the folder of the first of these splits that `folder` holds, or else `folder` itself."""
    return next((folder / split for split in splits if (folder / split).is_dir()), folder)
