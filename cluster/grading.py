"""The job of grading a file of completions."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.data.cells import CellError, check_grader, check_no_decimal_comma, is_blank, read_gold
from benchmarks.data.columns import column_names, first_named, flatten
from benchmarks.data.rows import Row, read_rows
from benchmarks.data.writing import check_writable, write_rows
from rewards.custom import Case, Reward, RewardProcess
from rewards.grading import Grade, grade_all, read_answer
from rewards.user_code import RewardError, UserFunction
from sampling.records.errors import UsageError

_log = logging.getLogger(__name__)

_BATCH = 256  # rows in one call of a user's function, each of which has a deadline
_USUAL_NAMES = {
    "completion": ("completion", "response", "output", "generation"),
    "gold": ("gold", "reward_model.ground_truth", "ground_truth"),
    "grader": ("grader",),
}


@dataclass(frozen=True)
class _Entry:
    """`grader` is None where the user's function grades the row, and `doubt` is the gold's fault."""

    row: Row
    completion: str
    gold: str | None
    grader: str | None
    doubt: str | None = None


def grade_file(file: str, out: Path, grader: str, columns: Mapping[str, str]) -> str:
    """Writes the file's rows to `out` with their grades, and gives a summary."""
    check_writable(out)
    try:
        function = UserFunction.read(grader) if ".py" in grader else None
        check_grader("auto" if function else grader)
        rows = read_rows(file)
        names = _find_columns(file, rows, columns, needs_gold=function is None)
        entries = [_entry(file, row, names, None if function else grader) for row in rows]
        grades = _grades(file, entries, function)
    except (CellError, RewardError) as error:
        raise UsageError(f"In --grader: {error}") from None

    def graded(row: Row, grade: Grade) -> dict[str, Any]:
        rescued = {"gold": row.values.get("answer")} if names["gold"] == "answer" else {}
        reward = {"reward": grade.reward} if function else {}
        return row.values | rescued | {"answer": grade.answer, "correct": grade.correct} | reward

    write_rows([graded(row, grade) for row, grade in zip(rows, grades, strict=True)], out)
    if doubted := [entry for entry in entries if entry.doubt]:
        first = doubted[0]
        _log.warning(
            f"{file}, {first.row.place} ({len(doubted):,} such rows, graded as they are): {first.doubt}"
        )
    return _summary(rows, grades, out)


def _find_columns(
    file: str, rows: Sequence[Row], given: Mapping[str, str], needs_gold: bool
) -> dict[str, str | None]:
    present = column_names(flatten(row.values) for row in rows)
    if unknown := given.keys() - _USUAL_NAMES.keys():
        raise UsageError(f"There is no --columns.{min(unknown)}. Choose from {', '.join(_USUAL_NAMES)}.")
    names = {}
    for field, usual in _USUAL_NAMES.items():
        wanted = [given[field]] if field in given else usual
        names[field] = wanted[0] if wanted[0] in present else first_named(present, *wanted)
        if not names[field] and (field in given or field == "completion" or (field == "gold" and needs_gold)):
            raise UsageError(
                f"{file} has no column {wanted[0]}. It has {', '.join(present[:20])}. "
                f"Name the right one with --columns.{field}=NAME."
            )
    return names


def _entry(file: str, row: Row, names: Mapping[str, str | None], grader: str | None) -> _Entry:
    values = flatten(row.values)
    completion, gold, own = (values.get(names[field] or "") for field in _USUAL_NAMES)
    try:
        text = _completion(completion)
        if not is_blank(own):
            check_grader(grader := str(own).strip().lower())
        if grader is None:
            return _Entry(row, text, None if is_blank(gold) else str(gold), None)
        if row.separator == ";":
            check_no_decimal_comma(gold)
        try:
            return _Entry(row, text, *read_gold(gold, grader))
        except CellError as error:
            if is_blank(gold) or not isinstance(gold, str):
                raise
            return _Entry(row, text, gold, grader, _for_this_command(error))
    except CellError as error:
        raise UsageError(f"{file}, {row.place}: {_for_this_command(error)}") from None


def _for_this_command(error: CellError) -> str:
    return str(error).replace("data.columns.", "--columns.")


def _completion(value: Any) -> str:
    if isinstance(value, list) and value and isinstance(value[-1], dict) and "content" in value[-1]:
        value = value[-1]["content"]  # chat messages
    if isinstance(value, list | dict):
        raise CellError(
            f"the completion is {str(value)[:60]}. Give each completion a row of its own, as text."
        )
    return "" if is_blank(value) else str(value)


def _grades(file: str, entries: Sequence[_Entry], function: UserFunction | None) -> list[Grade]:
    built_in = iter(grade_all((own.completion, own.gold or "", own.grader) for own in entries if own.grader))
    custom = iter(_own_grades(file, [own for own in entries if not own.grader], function) if function else ())
    return [next(built_in if entry.grader else custom) for entry in entries]


def _own_grades(file: str, entries: Sequence[_Entry], function: UserFunction) -> list[Grade]:
    """A row is correct where the function gives it 1 or more."""
    cases = [
        Case(f"{file}, {e.row.place}", e.row.values.get("prompt") or "", e.completion, e.gold, e.row.values)
        for e in entries
    ]
    with closing(RewardProcess(Reward(function))) as process:
        batches = (cases[start : start + _BATCH] for start in range(0, len(cases), _BATCH))
        scores = [score for batch in batches for score in process.scores(batch)]
    grades = []
    for case, score in zip(cases, scores, strict=True):
        if score.value is None:
            raise RewardError(f"The reward {function} gave None for {case.place}. It must give a number.")
        grades.append(Grade(read_answer(case.completion), score.value >= 1, score.value, "ok"))
    return grades


def _summary(rows: Sequence[Row], grades: Sequence[Grade], out: Path) -> str:
    correct, unanswered = (
        sum(grade.correct for grade in grades),
        sum(grade.answer is None for grade in grades),
    )
    lines = [
        f"{correct:,} of {len(rows):,} correct ({correct / len(rows):.1%}), {unanswered:,} with no answer."
    ]
    for status, outcome in (("timeout", "timed out"), ("error", "failed")):
        if places := [row.place for row, grade in zip(rows, grades, strict=True) if grade.status == status]:
            shown = ", ".join(places[:10]) + (", …" if places[10:] else "")
            lines.append(f"The grader {outcome} on {len(places):,}, which count as wrong: {shown}.")
    return "\n".join([*lines, f"Wrote {out}"])
