"""Reading a file of problems."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks.data.cells import CellError, read_gold, read_label, read_prompt
from benchmarks.data.columns import find_columns, flatten
from benchmarks.data.groups import with_groups, with_pairs
from benchmarks.data.rows import read_rows
from rewards.grading import GRADERS
from sampling.records.errors import UsageError
from sampling.records.problem import Problem

# Large published sets have a few broken rows (DeepScaleR has empty golds), which are not their user's
# to mend. More than this share is a mistake in the file or in the choice of columns.
TOLERATED_SHARE = 0.005
_FAULTS_SHOWN = 5

_log = logging.getLogger(__name__)


def read_problems(
    path: Path, grader: str = "auto", columns: Mapping[str, str] | None = None
) -> list[Problem]:
    """The problems of a JSON lines, JSON or Parquet file, in its order.

    `grader` applies to rows that name none. `columns` maps a field (id, prompt, gold, group, pair or
    grader) to the file's column, dotted where it is nested. Without an id column, a problem's id is its
    row number from 1. Unusable rows up to `TOLERATED_SHARE` of the file are left out with a warning,
    and every other mistake raises `UsageError`.
    """
    if grader != "auto" and grader not in GRADERS:
        raise UsageError(f"There is no grader {grader!r}. Set data.grader to auto, {' or '.join(GRADERS)}.")
    rows = read_rows(path)
    flat_rows = [flatten(row.values) for row in rows]
    found = find_columns(path, flat_rows, columns or {})
    problems, faults = [], []
    places: dict[str, str] = {}
    for number, (row, flat) in enumerate(zip(rows, flat_rows, strict=True), start=1):
        cells = {"id": number} | {field: flat.get(column) for field, column in found.items()}
        meta = {name: value for name, value in row.values.items() if name not in found.values()}
        try:
            problem = _problem(cells, grader, meta)
        except CellError as fault:
            faults.append(f"{path}, {row.place}: {fault}")
            continue
        if problem.id in places:
            raise UsageError(
                f"{path}, {row.place}: the id {problem.id!r} is already that of {places[problem.id]}. Give "
                f"each row its own {found['id']!r}, or name another column with data.columns.id=NAME."
            )
        places[problem.id] = row.place
        problems.append(problem)
    _report(faults, len(rows))
    return with_pairs(path, with_groups(problems))


def first_problems(problems: Sequence[Problem], limit: int | None) -> list[Problem]:
    """The first `limit` problems and the rest of their groups, in their order. None means all."""
    groups = {problem.group for problem in problems[:limit]}
    return [problem for problem in problems if problem.group in groups]


def _problem(cells: Mapping[str, Any], default_grader: str, meta: Mapping[str, Any]) -> Problem:
    labels = {field: read_label(cells.get(field), field) for field in ("id", "group", "pair", "grader")}
    if labels["id"] is None:
        raise CellError("the id is missing. Give one to every row, or to none.")
    prompt = read_prompt(cells["prompt"])
    gold, grader = read_gold(cells["gold"], (labels["grader"] or default_grader).lower())
    return Problem(labels["id"], prompt, gold, grader, labels["group"] or "", labels["pair"], meta)


def _report(faults: Sequence[str], row_count: int) -> None:
    if not faults:
        return
    lines = list(faults[:_FAULTS_SHOWN])
    if len(faults) > _FAULTS_SHOWN:
        lines.append(f"… and {len(faults) - _FAULTS_SHOWN:,} more rows.")
    if len(faults) > TOLERATED_SHARE * row_count:
        raise UsageError("\n".join(lines))
    _log.warning("Left out %d of %d rows as unusable:\n%s", len(faults), row_count, "\n".join(lines))
