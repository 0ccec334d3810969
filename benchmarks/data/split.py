"""Splitting problems into a training and a held-out part, with every group on one side."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.data.papers import arxiv_month, full_month
from benchmarks.data.problems import LoadedProblems
from benchmarks.data.rows import suffix_of
from benchmarks.data.writers import check_writable, write_rows
from sampling.records.errors import UsageError
from sampling.records.problem import Problem, by_group
from sampling.run.outputs import Outputs
from sampling.seeds import derive_seed


def split_problems(
    problems: Sequence[Problem], *, groups: int | None = None, after: str | None = None, seed: int = 0
) -> tuple[list[Problem], list[Problem]]:
    """Return the training problems and the held-out ones, each in their order.

    Held out are `groups` groups, chosen by the seed and their names, or else every group with a paper whose
    arXiv id is later than the month `after`, written YYMM.
    """
    if (groups is None) == (after is None):
        raise UsageError("Give either --groups N, to hold out N groups, or --after YYMM, to split by date.")
    held_out = (
        _groups_after(problems, after) if after is not None else _random_groups(problems, groups or 0, seed)
    )
    train = [problem for problem in problems if problem.group not in held_out]
    return train, [problem for problem in problems if problem.group in held_out]


def write_split(
    loaded: LoadedProblems, folder: Path, *, groups: int | None, after: str | None, seed: int
) -> dict[Path, int]:
    """Write the source's rows, as they came, into `train` and `heldout` files in the folder.

    Returns the number of problems in each file.
    """
    parts = split_problems(loaded.usable(), groups=groups, after=after, seed=seed)
    suffix = suffix_of(loaded.source)
    suffix = suffix if suffix in (".parquet", ".csv", ".tsv") else ".jsonl"
    paths = [folder / f"{name}{suffix}" for name in ("train", "heldout")]
    for path in paths:
        check_writable(path)
    with Outputs("data split", paths, [loaded.source], may_repeat=lambda path: True).writing() as staging:
        for path, part in zip(paths, parts, strict=True):
            write_rows(_rows_of(loaded, part), staging / path.name)
    return {path: len(part) for path, part in zip(paths, parts, strict=True)}


def _rows_of(loaded: LoadedProblems, problems: Sequence[Problem]) -> list[dict[str, Any]]:
    """Return the rows that these problems came from.

    Where ids were row numbers they become a column, so that each problem keeps its id.
    """
    wanted = {problem.id for problem in problems}
    rows = {}
    for problem, row in zip(loaded.problems, loaded.rows, strict=True):
        if problem.id in wanted:
            id_column = {} if "id" in loaded.layout.columns else {"id": problem.id.partition(":")[0]}
            rows[row.place] = id_column | row.values
    return list(rows.values())


def _random_groups(problems: Sequence[Problem], count: int, seed: int) -> set[str]:
    groups = {problem.group for problem in problems}
    if not 0 < count < len(groups):
        raise UsageError(
            f"Cannot hold out {count:,} of {len(groups):,} groups: each side needs one. Change --groups."
        )
    return set(sorted(groups, key=lambda group: derive_seed("split", seed, group))[:count])


def _groups_after(problems: Sequence[Problem], after: str) -> set[str]:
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
    held_out = {group for group, month in months.items() if month > last}
    if not 0 < len(held_out) < len(months):
        first, newest = (str(month)[2:] for month in (min(months.values()), max(months.values())))
        raise UsageError(
            f"--after {after} leaves one side empty, as the papers run from {first} to {newest}. "
            "Choose a month in between, or split with --groups."
        )
    return held_out
