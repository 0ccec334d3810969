"""Splitting problems into a training and a held-out part, with every group on one side."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.data.papers import arxiv_month, full_month
from benchmarks.data.problems import LoadedProblems
from benchmarks.data.rows import suffix_of
from benchmarks.data.writing import check_writable, write_rows
from sampling.records.errors import UsageError
from sampling.records.problem import Problem, by_group
from sampling.run.outputs import Outputs
from sampling.seeds import derive_seed


def split_problems(
    problems: Sequence[Problem], *, groups: int | None = None, after: str | None = None, seed: int = 0
) -> tuple[list[Problem], list[Problem]]:
    """The training and the held-out problems, each in their order.

    Held out are `groups` groups, chosen by the seed and their names, or else every group with a paper
    whose arXiv id is later than the month `after`, written YYMM.
    """
    if (groups is None) == (after is None):
        raise UsageError("Give either --groups N, to hold out N groups, or --after YYMM, to split by date.")
    held = _later(problems, after) if after is not None else _drawn(problems, groups or 0, seed)
    return [p for p in problems if p.group not in held], [p for p in problems if p.group in held]


def write_split(
    reading: LoadedProblems, folder: Path, *, groups: int | None, after: str | None, seed: int
) -> dict[Path, int]:
    """Writes the source's rows as they came into two files, and gives the count of problems in each."""
    parts = split_problems(reading.usable(), groups=groups, after=after, seed=seed)
    suffix = suffix_of(reading.source)
    suffix = suffix if suffix in (".parquet", ".csv", ".tsv") else ".jsonl"
    paths = [folder / f"{name}{suffix}" for name in ("train", "heldout")]
    for path in paths:
        check_writable(path)
    with Outputs("data split", paths, [reading.source], may_repeat=lambda path: True).writing() as staging:
        for path, part in zip(paths, parts, strict=True):
            write_rows(_rows_of(reading, part), staging / path.name)
    return {path: len(part) for path, part in zip(paths, parts, strict=True)}


def _rows_of(reading: LoadedProblems, problems: Sequence[Problem]) -> list[dict[str, Any]]:
    """Where ids were row numbers they become a column, so that each problem keeps its own."""
    wanted = {problem.id for problem in problems}
    rows = {}
    for problem, row in zip(reading.problems, reading.rows, strict=True):
        if problem.id in wanted:
            own_id = {} if "id" in reading.layout.columns else {"id": problem.id.partition(":")[0]}
            rows[row.place] = own_id | row.values
    return list(rows.values())


def _drawn(problems: Sequence[Problem], count: int, seed: int) -> set[str]:
    groups = {problem.group for problem in problems}
    if not 0 < count < len(groups):
        raise UsageError(
            f"Cannot hold out {count:,} of {len(groups):,} groups: each side needs one. Change --groups."
        )
    return set(sorted(groups, key=lambda group: derive_seed("split", seed, group))[:count])


def _later(problems: Sequence[Problem], after: str) -> set[str]:
    last = full_month(after)
    if last is None:
        raise UsageError(f"--after {after} is not a month. Write YYMM, such as 2512 for December 2025.")
    months = {}
    for group in by_group(problems):
        known = [month for problem in group if (month := arxiv_month(problem))]
        if not known:
            raise UsageError(
                f"Problem {group[0].id} has no arXiv id, so no date. Put one, such as 2504.01234, in a "
                "column called arxiv_id, or split with --groups."
            )
        months[group[0].group] = max(known)
    held = {group for group, month in months.items() if month > last}
    if not 0 < len(held) < len(months):
        first, newest = (str(month)[2:] for month in (min(months.values()), max(months.values())))
        raise UsageError(
            f"--after {after} leaves one side empty, as the papers run from {first} to {newest}. "
            "Choose a month in between, or split with --groups."
        )
    return held
