"""The `grade` command: grading a file of completions against its gold answers.

The file is streamed twice, to find its columns and then to grade it, so memory does not grow with its size.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.data.cells import CellError, is_blank
from benchmarks.data.columns import column_names, first_named, flatten
from benchmarks.data.golds import check_grader, check_no_decimal_comma, read_gold
from benchmarks.data.problems import TOLERATED_SHARE
from benchmarks.data.rows import Row, batched, iter_rows
from benchmarks.data.samples.grades import NO_VALUE
from benchmarks.data.samples.spreadsheet_rows import classify_rows
from benchmarks.data.writers import check_writable, write_rows
from rewards.custom.mix import RewardCase, RewardProcess, RewardSpec
from rewards.custom.user_code import UserCodeError, UserFunction
from rewards.extraction import prompt_of
from rewards.graders import Grade, grade_all, read_answer
from rewards.math.grader import is_placeholder
from rewards.reasoning import stored_reply
from sampling.records.errors import UsageError
from sampling.run.outputs import Outputs

_log = logging.getLogger(__name__)

_BATCH = 256  # rows graded together, and so in one call of a user's function, which has a deadline
_ROWS_NAMED = 10
_RIGHT_OR_WRONG = (1, 0, -1)  # any other reward is a score, which says nothing of being correct
# The names that are tried for each column, in order.
_COLUMN_NAMES = {
    "completion": ("completion", "response", "output", "generation"),
    "gold": ("gold", "reward_model.ground_truth", "ground_truth"),
    "grader": ("grader",),
}


@dataclass(frozen=True)
class _RowToGrade:
    """A row of the file, with the values that the grader will get."""

    row: Row
    completion: str = ""
    gold: Any = None
    grader: str | None = None  # None where the user's function grades it
    doubt: str | None = None  # what may be wrong with its gold
    skipped: str | None = None  # why it is not graded: "units", "totals" or "no gold"

    def reply(self, for_functions: bool = False) -> str:
        """Return the completion as training would have read it."""
        return stored_reply(self.row.values, self.completion, for_functions=for_functions)


class _Tally:
    """How many rows had each outcome, and where the first few of them are."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.total_reward = 0.0
        self.first: defaultdict[str, list[_RowToGrade]] = defaultdict(list)

    def add(self, entry: _RowToGrade, grade: Grade | None) -> None:
        """Count a row under each of its outcomes. `grade` is None for a skipped row."""
        if grade is None:
            outcomes = [entry.skipped]
        else:
            outcomes = ["graded", grade.status, "doubted" if entry.doubt else None]
            self.total_reward += grade.reward
            self.counts["correct"] += int(grade.correct)
            self.counts["scores"] += grade.reward not in _RIGHT_OR_WRONG
            if entry.grader is not None and grade.answer is None:  # a user's function needs no boxed answer
                self.counts["unanswered"] += 1
        for outcome in filter(None, outcomes):
            self.counts[outcome] += 1
            if self.counts[outcome] <= _ROWS_NAMED:
                self.first[outcome].append(entry)

    def places(self, outcome: str) -> str:
        """List the first rows with this outcome, as in `line 2, line 7`."""
        more = ", …" if self.counts[outcome] > _ROWS_NAMED else ""
        return ", ".join(entry.row.place for entry in self.first[outcome]) + more


def grade_file(file: str, out: Path, grader: str | None, columns: Mapping[str, str]) -> str:
    """Write the file's rows to `out` with their grades, and return a summary.

    `grader` grades every row. With None, each row's `grader` column does, or else `auto`.
    """
    check_writable(out)
    outputs, tally = Outputs("grade", [out], [file], may_repeat=_is_graded_file), _Tally()
    outputs.check()
    try:
        with ExitStack() as stack:
            function = UserFunction.read(grader) if grader and ".py" in grader else None
            if grader is not None and not function:
                check_grader(grader)
            names, row_count = _find_columns(file, columns, needs_gold=function is None)
            process = stack.enter_context(closing(RewardProcess(RewardSpec(function)))) if function else None
            entries = (
                _read_row(file, row, names, grader, bool(function))
                if kind == "sample"
                else _RowToGrade(row, skipped=kind)
                for row, kind in classify_rows(iter_rows(file), names["completion"] or "", names["gold"])
            )

            def graded_rows() -> Iterator[dict[str, Any]]:
                for entry, grade in _grade_in_batches(file, entries, function, process):
                    tally.add(entry, grade)
                    _refuse_many_missing_golds(file, tally, row_count)
                    yield _with_grade(entry.row, grade, names["gold"], bool(function))
                if not tally.counts["graded"]:
                    raise UsageError(f"{file} has only totals. Give it a row with a completion.")

            with outputs.writing() as staging:
                write_rows(graded_rows(), staging / out.name)
    except (CellError, UserCodeError) as error:
        raise UsageError(f"In --grader: {error}") from None
    if count := tally.counts["doubted"]:
        first = tally.first["doubted"][0]
        _log.warning(f"{file}, {first.row.place} ({count:,} such rows, graded as they are): {first.doubt}")
    return _summary(tally, out)


def _is_graded_file(path: Path) -> bool:
    """Return whether a file looks like an earlier output of `grade`, which may be overwritten."""
    try:
        return {"answer", "correct"} <= next(iter_rows(path)).values.keys()
    except UsageError:
        return False


def _find_columns(file: str, given: Mapping[str, str], needs_gold: bool) -> tuple[dict[str, str | None], int]:
    """Return the column of each field, and the number of rows."""
    if unknown := given.keys() - _COLUMN_NAMES.keys():
        raise UsageError(f"There is no --columns.{min(unknown)}. Choose from {', '.join(_COLUMN_NAMES)}.")
    present: list[str] = []
    row_count = 0
    for batch in batched(iter_rows(file), _BATCH):
        present = column_names([dict.fromkeys(present), *(flatten(row.values) for row in batch)])
        row_count += len(batch)
    names = {}
    for field, usual in _COLUMN_NAMES.items():
        wanted = [given[field]] if field in given else usual
        names[field] = wanted[0] if wanted[0] in present else first_named(present, *wanted)
        is_required = field in given or field == "completion" or (field == "gold" and needs_gold)
        if is_required and not names[field]:
            raise UsageError(
                f"{file} has no column {wanted[0]}. It has {', '.join(present[:20])}. "
                f"Name the right one with --columns.{field}=NAME."
            )
    return names, row_count


def _read_row(
    file: str, row: Row, names: Mapping[str, str | None], grader: str | None, is_function: bool
) -> _RowToGrade:
    """Read a row's completion, gold and grader. Raises `UsageError` with the row's place in the file."""
    values = flatten(row.values)
    completion, gold, row_grader = (values.get(names[field] or "") for field in _COLUMN_NAMES)
    has_gold = not is_blank(gold) and not NO_VALUE.fullmatch(str(gold).strip())
    try:
        text = _completion_text(completion)
        if is_function:
            if not has_gold:
                return _RowToGrade(row, text)
            # A list or an object reaches the function as it is, and a single value as text.
            return _RowToGrade(row, text, gold if isinstance(gold, list | dict) else str(gold))
        grader = grader or ("auto" if is_blank(row_grader) else str(row_grader).strip().lower())
        check_grader(grader)
        if not has_gold or (grader in ("auto", "math") and is_placeholder(str(gold))):
            return _RowToGrade(row, gold=None if is_blank(gold) else str(gold), skipped="no gold")
        if row.separator == ";":
            check_no_decimal_comma(gold)
        try:
            return _RowToGrade(row, text, *read_gold(gold, grader))
        except CellError as error:
            if not isinstance(gold, str):
                raise
            return _RowToGrade(row, text, gold, grader, _with_flag_names(error))
    except CellError as error:
        raise UsageError(f"{file}, {row.place}: {_with_flag_names(error)}") from None


def _with_flag_names(error: CellError) -> str:
    """Return an error's message with this command's flags in place of recipe keys."""
    return str(error).replace("data.columns.", "--columns.")


def _completion_text(value: Any) -> str:
    """Return a cell's text, which for a chat is that of its last message."""
    if isinstance(value, list) and value and isinstance(value[-1], dict) and "content" in value[-1]:
        value = value[-1]["content"]  # chat messages
    if isinstance(value, list | dict):
        raise CellError(
            f"the completion is {str(value)[:60]}. Give each completion a row of its own, as text."
        )
    return "" if is_blank(value) else str(value)


def _grade_in_batches(
    file: str, entries: Iterable[_RowToGrade], function: UserFunction | None, process: RewardProcess | None
) -> Iterator[tuple[_RowToGrade, Grade | None]]:
    """Yield each entry with its grade, or with None if it is skipped."""
    for batch in batched(entries, _BATCH):
        wanted = [entry for entry in batch if not entry.skipped]
        if function and process:
            grades = _function_grades(file, wanted, function, process)
        else:
            grades = grade_all(
                (entry.reply(), entry.gold or "", entry.grader or "auto", prompt_of(entry.row.values))
                for entry in wanted
            )
        in_order = iter(grades)
        yield from ((entry, None if entry.skipped else next(in_order)) for entry in batch)


def _function_grades(
    file: str, entries: Sequence[_RowToGrade], function: UserFunction, process: RewardProcess
) -> list[Grade]:
    """Grade with the user's function. A row is correct where it gives 1."""
    cases = [
        RewardCase(
            f"{file}, {entry.row.place}",
            entry.row.values.get("prompt") or "",
            entry.reply(for_functions=True),
            entry.gold,
            entry.row.values,
        )
        for entry in entries
    ]
    grades = []
    for entry, case, score in zip(entries, cases, process.scores(cases), strict=True):
        if score.value is None:
            raise UserCodeError(f"The reward {function} gave None for {case.place}. It must give a number.")
        answer = read_answer(entry.reply(), prompt=prompt_of(entry.row.values))
        grades.append(Grade(answer, score.value == 1, score.value, "ok"))
    return grades


def _refuse_many_missing_golds(file: str, tally: _Tally, row_count: int) -> None:
    """Raise once more golds are missing than a set of problems may lack, which suggests a wrong column."""
    if tally.counts["no gold"] > TOLERATED_SHARE * row_count:
        first = tally.first["no gold"][0]
        raise UsageError(
            f"{file}, {tally.places('no gold')}: the gold is missing"
            + (f" ({first.gold!r} only marks its absence)" if first.gold else " or empty")
            + ". Write the answer, remove the row, or name another column with --columns.gold=NAME."
        )


def _with_grade(row: Row, grade: Grade | None, gold_column: str | None, has_reward: bool) -> dict[str, Any]:
    """Return the row's values with the grade's columns. A gold in `answer` is moved to `gold` first."""
    moved_gold = {"gold": row.values.get("answer")} if gold_column == "answer" else {}
    added = ["answer", "correct", "reward"] if has_reward else ["answer", "correct"]
    values = {name: getattr(grade, name) if grade else None for name in added}
    if grade and grade.reward not in _RIGHT_OR_WRONG:
        values["correct"] = None
    return row.values | moved_gold | values


def _summary(tally: _Tally, out: Path) -> str:
    graded, correct, unanswered = (tally.counts[name] for name in ("graded", "correct", "unanswered"))
    lines = [f"{correct:,} of {graded:,} correct ({correct / graded:.1%}), {unanswered:,} with no answer."]
    if tally.counts["scores"]:
        lines = [f"Mean reward {tally.total_reward / graded:.4g} over {graded:,} rows."]
    for outcome, sentence in [
        ("timeout", "The grader timed out on {:,}, which count as wrong"),
        ("error", "The grader failed on {:,}, which count as wrong"),
        ("no gold", "{:,} with no gold, neither graded nor counted"),
        ("units", "{:,} with units, neither graded nor counted"),
        ("totals", "{:,} with totals, neither graded nor counted"),
    ]:
        if count := tally.counts[outcome]:
            lines.append(f"{sentence.format(count)}: {tally.places(outcome)}.")
    return "\n".join([*lines, f"Wrote {out}"])
