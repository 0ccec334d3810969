"""Filling in the answers and grades that a samples file lacks, or replacing those that it has."""

import re
from dataclasses import dataclass
from functools import cache, lru_cache

import pyarrow as pa

from benchmarks.data.cells import CellError, read_gold
from benchmarks.samples.coded import with_columns
from benchmarks.samples.columns import Batch
from rewards.extraction import prompt_of
from rewards.graders import GRADERS, grade_all, grade_answer, read_answer
from rewards.reasoning import stored_reply
from sampling.records.errors import UsageError
from sampling.run.samples import JUDGED

# What spreadsheets, pandas and databases write for a missing value. `None` and `NA` can be real golds.
NO_VALUE = re.compile(r"-?(?:nan|NaN|NAN)|NaT|<NA>|NULL|\\N|#(?:N/A|NAME\?|(?:DIV/0|NULL|NUM|REF|VALUE)!)")
SUMMARY_LABEL = re.compile(r"(?:(?:grand |sub-?)?totals?|sum|average|mean|overall|count):?", re.IGNORECASE)

_OURS = {None, "auto", *GRADERS}
_GRADE = ("answer", "correct", "reward", "status")
_gold = lru_cache(maxsize=4096)(read_gold)


@dataclass(frozen=True)
class Grading:
    """`grader` overrides the rows' own. `metric` picks among those of another tool."""

    regrade: bool = False
    grader: str | None = None
    metric: str | None = None


def graded(batch: Batch, grading: Grading) -> pa.Table:
    """The batch with a grade wherever one is due and can be given."""
    table = batch.table
    replies = cache(lambda: _replies(batch.table))
    prompts = cache(
        lambda: [prompt_of(row) for row in batch.table.select(["prompt", "question"]).to_pylist()]
    )
    if "completion" in batch.present and "answer" not in batch.present:
        graders = (
            grading.grader or (name if name in GRADERS else "auto") for name in table["grader"].to_pylist()
        )
        cases = zip(replies(), graders, prompts(), strict=True)
        table = with_columns(
            table, answer=[read_answer(text or "", name, asked) for text, name, asked in cases]
        )
    if not (grading.regrade or table["correct"].null_count):
        return table
    if not batch.present & {"completion", "answer"}:
        if grading.regrade:
            raise UsageError(f"{batch.place(0)}: there is no completion or answer to grade. Drop --regrade.")
        return table

    columns = {name: table[name].to_pylist() for name in (*_GRADE, "gold", "grader", "problem_id")}
    trust_answer = "answer" in batch.present and not grading.regrade
    whole, grades = {}, {}
    for row, completion in enumerate(replies()):
        gold, grader, answer = (
            columns["gold"][row],
            grading.grader or columns["grader"][row],
            columns["answer"][row],
        )
        if columns["grader"][row] == JUDGED:  # no rule can stand in for the judge
            continue
        # A reward is a grade too, unless one of our graders is named.
        has_grade = columns["correct"][row] is not None or (columns["reward"][row] is not None and not grader)
        if not grading.regrade and (has_grade or not gold or grader not in _OURS):
            continue
        is_totals = not (completion or answer) and SUMMARY_LABEL.fullmatch(columns["problem_id"][row])
        if is_totals or NO_VALUE.fullmatch(gold or ""):
            continue
        try:
            gold, grader = columns["gold"][row], columns["grader"][row] = _gold(gold, grader or "auto")
        except CellError as error:
            raise UsageError(f"{batch.place(row)}: {error}") from None
        if completion is None or (trust_answer and answer):
            grades[row] = grade_answer(answer, gold, grader)
        else:
            whole[row] = (completion, gold, grader, prompts()[row])
    for row, grade in (grades | dict(zip(whole, grade_all(whole.values()), strict=True))).items():
        for name in _GRADE:
            if grading.regrade or name != "reward" or columns[name][row] is None:
                columns[name][row] = getattr(grade, name)
    return with_columns(table, **columns)


def _replies(table: pa.Table) -> list[str | None]:
    """Each completion as a grader should read it, marking any reasoning that its prompt opened."""
    rows = table.select(["prompt", "reply_format", "completion"]).to_pylist()
    return [row["completion"] and stored_reply(row, row["completion"]) for row in rows]
