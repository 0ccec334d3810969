"""Problems whose ids agree though they are not the same problem, and so must not be paired."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from benchmarks.report.wording import counted, listed
from benchmarks.samples.questions import Questions, different_questions
from benchmarks.stats.evaluations import Evaluation
from rewards.grading import equivalent

# Two copies of a data set may correct a few golds. Unrelated true-or-false claims disagree on half.
_MOST_CORRECTED_GOLDS = 0.2


def mismatched_problems(evaluations: Sequence[Evaluation], tables: Sequence[pa.Table]) -> list[str]:
    """The ids that name different problems in evaluations that `aligned` gave, each split from its table."""
    sides = [
        Questions(table, side.first_rows[:, -1]) for side, table in zip(evaluations, tables, strict=True)
    ]
    return evaluations[0].problems.id[_mismatched(sides)].tolist()


def changed_questions(evaluation: Evaluation, table: pa.Table) -> list[str]:
    """The ids that name another problem at a later checkpoint of an evaluation that has no gaps."""
    return evaluation.problems.id[
        _mismatched([Questions(table, rows) for rows in evaluation.first_rows.T])
    ].tolist()


def differing_golds(evaluations: Sequence[Evaluation]) -> list[str]:
    """The ids whose golds are not equivalent in evaluations that `aligned` gave."""
    first, *others = (side.problems for side in evaluations)
    return first.id[np.any([_golds_differ(first.gold, other.gold) for other in others], axis=0)].tolist()


def _mismatched(sides: Sequence[Questions]) -> NDArray[np.bool_]:
    """The questions decide. Where too many golds differ, no id is trusted unless its question is verbatim."""
    first, *others = sides
    mismatched = np.zeros(len(first.rows), dtype=bool)
    for other in others:
        changed_golds = sum(_golds_differ(first.golds(), other.golds()))
        golds_disagree = changed_golds > max(1, _MOST_CORRECTED_GOLDS * len(mismatched))
        if first.have_text() and other.have_text():
            mismatched |= different_questions(first, other, strict=golds_disagree)
        elif golds_disagree:
            mismatched[:] = True
    return mismatched


def _golds_differ(a: Iterable[str | None], b: Iterable[str | None]) -> list[bool]:
    return [bool(x and y and x != y and not equivalent(x, y, "auto")) for x, y in zip(a, b, strict=True)]


def mismatch_sentence(ids: Sequence[str], benchmark: str, where: str) -> str:
    return (
        f"In {benchmark}, the ids agree but the questions or golds do not: {where} have different problems "
        f"under {counted(len(ids), 'id')} ({listed(ids)})."
    )


MISMATCH_REMEDY = (
    "Evaluate on the same problems, under the same ids. If only the prompts around the questions differ, add "
    "a question column with each question alone."
)
