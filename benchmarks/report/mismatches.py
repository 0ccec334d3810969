"""Problems whose ids agree though they are not the same problem, and so must not be paired."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from benchmarks.report.wording import counted, listed
from benchmarks.samples.questions import Questions, different_questions
from benchmarks.stats.evaluations import Evaluation
from rewards.grading import equivalent

# Two copies of a data set may correct a few golds. Unrelated true-or-false claims disagree on half.
_MOST_CORRECTED_GOLDS = 0.2


def mismatched_problems(evaluations: Sequence[Evaluation], tables: Sequence[pa.Table]) -> list[str]:
    """The ids that name different problems in evaluations that `aligned` gave, each split from its table.

    Their questions decide. Where a side has none, so many different golds that they cannot be corrections
    show that no id can be trusted.
    """
    ids = evaluations[0].problems.id
    first, *others = (
        Questions(table, evaluation.first_rows[:, -1])
        for evaluation, table in zip(evaluations, tables, strict=True)
    )
    no_text = any(side.digests().null_count == len(ids) for side in (first, *others))
    if no_text and len(differing_golds(evaluations)) > max(1, _MOST_CORRECTED_GOLDS * len(ids)):
        return ids.tolist()
    return ids[np.any([different_questions(first, other) for other in others], axis=0)].tolist()


def changed_questions(evaluation: Evaluation, table: pa.Table) -> list[str]:
    """The ids that ask another question at a later checkpoint of an evaluation that has no gaps."""
    first, *later = (Questions(table, rows) for rows in evaluation.first_rows.T)
    changed = np.zeros(len(evaluation.problems.id), dtype=bool)
    for questions in later:
        changed |= different_questions(first, questions)
    return evaluation.problems.id[changed].tolist()


def differing_golds(evaluations: Sequence[Evaluation]) -> list[str]:
    """The ids whose golds are not equivalent in evaluations that `aligned` gave."""
    golds = zip(evaluations[0].problems.id, *(side.problems.gold for side in evaluations), strict=True)
    return [
        id_
        for id_, gold, *others in golds
        if gold and any(other and other != gold and not equivalent(gold, other, "auto") for other in others)
    ]


def mismatch_sentence(ids: Sequence[str], benchmark: str, where: str) -> str:
    return (
        f"In {benchmark}, the ids agree but the questions or golds do not: {where} have different problems "
        f"under {counted(len(ids), 'id')} ({listed(ids)})."
    )


MISMATCH_REMEDY = (
    "Evaluate on the same problems, under the same ids. If only the prompts around the questions differ, add "
    "a question column with each question alone."
)
