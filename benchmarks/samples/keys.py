"""Completing each sample's key, and finding the samples that share one."""

import re
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.samples.coded import Coded, combinations, with_columns
from benchmarks.samples.repeats import with_repeats_joined
from sampling.records.errors import UsageError

_CELL = ("run", "benchmark", "settings", "step", "problem_id")
_OUTCOME = ("correct", "answer", "truncated", "tokens", "score", "reward")
_STEP = re.compile(
    r"(?:^|.*(?:step|checkpoint|ckpt|epoch|iter(?:ation)?|^[cs])[-_ =]?)(\d{1,15})(?:/\D*|\.[a-z]+)?",
    re.IGNORECASE,
)
_NUMBERED = re.compile(r"(.*\D)(\d{1,15})")


def keyed(table: pa.Table, keep_ids: Collection[str] = ()) -> tuple[pa.Table, list[str]]:
    """The table with a whole key on every row and no key twice, and warnings of what that took.

    Copies of a question may become one problem, except in the runs of `keep_ids`.
    """
    if not table.num_rows:
        return table, []
    notes: list[str] = []
    table = _with_steps(with_columns(table, benchmark=table["benchmark"].fill_null("default")), notes)
    table = _without_copies(_with_sample_numbers(table), notes)
    _check_one_problem_an_id(table)
    notes += _disagreements(table)
    table, repeats = with_repeats_joined(table, keep_ids)
    return _with_sample_numbers(table), [*notes, *repeats]


def _with_steps(table: pa.Table, notes: list[str]) -> pa.Table:
    columns = ["run", "checkpoint", "step", "digest"]
    first, model = combinations(table, columns)
    models = table.select([*columns, "file"]).take(first).to_pylist()
    runs: dict[str, list[dict[str, Any]]] = {}
    for number in np.argsort(first):
        runs.setdefault(models[number]["run"], []).append(models[number])
    for own in runs.values():
        _number(own, notes)
        for column in ("checkpoint", "digest"):
            _check_one_model_a_step(own, column)
        names = {one["step"]: one["checkpoint"] for one in own if one["checkpoint"]}
        for one in own:
            one["checkpoint"] = names.get(one["step"], f"step-{one['step']}")
    filled = {name: pa.array([own[name] for own in models]).take(model) for name in ("checkpoint", "step")}
    return with_columns(table, **filled)


def _number(models: list[dict[str, Any]], notes: list[str]) -> None:
    """Gives one run's models their steps: from their names, or else from 1 in the likeliest order."""
    for own in models:
        name = own["checkpoint"] or ""
        if own["step"] is None and (match := _STEP.fullmatch("0" if name.lower() == "base" else name)):
            own["step"] = int(match[1])
    if not (unplaced := [own for own in models if own["step"] is None]):
        return
    if any(own["step"] for own in models):
        what = (
            f"the checkpoint {unplaced[0]['checkpoint']} has"
            if unplaced[0]["checkpoint"]
            else "some rows have"
        )
        raise UsageError(f"{unplaced[0]['file']}: {what} no step. Give every row one; the base model's is 0.")
    names = list(dict.fromkeys(own["checkpoint"] or "model" for own in unplaced))
    numbered = [match for name in names if (match := _NUMBERED.fullmatch(name))]
    if alike := len(numbered) == len(names) and len({match[1] for match in numbered}) == 1:
        names = [match[0] for match in sorted(numbered, key=lambda match: int(match[2]))]
    for own in unplaced:
        own["checkpoint"] = own["checkpoint"] or "model"
        own["step"] = 1 + names.index(own["checkpoint"])
    if len(names) > 1:
        notes.append(
            f"The checkpoints have no steps, so they are taken {'by number' if alike else 'as they appear'}, "
            f"oldest first: {', '.join(names)}. Add a step column to order them."
        )


def _check_one_model_a_step(models: list[dict[str, Any]], column: str) -> None:
    seen: dict[int, str] = {}
    for own in models:
        if own[column] and seen.setdefault(own["step"], own[column]) != own[column]:
            raise UsageError(
                f"{own['file']}: step {own['step']} of {own['run']} has two values of {column}, "
                f"{seen[own['step']]} and {own[column]}. Give different models different steps or runs."
            )


def _with_sample_numbers(table: pa.Table) -> pa.Table:
    """Rows with no number are separate draws, and are numbered after those that have one."""
    if not table["sample"].null_count:
        return table
    _, cell = combinations(table, _CELL)
    order = np.argsort(cell, kind="stable")
    rank = np.empty_like(cell)
    rank[order] = np.arange(len(cell)) - np.searchsorted(cell[order], cell[order])
    highest = pc.max(table["sample"]).as_py()
    return with_columns(
        table, sample=pc.coalesce(table["sample"], rank + (0 if highest is None else highest + 1))
    )


def _without_copies(table: pa.Table, notes: list[str]) -> pa.Table:
    first, key = combinations(table, [*_CELL, "sample"])
    if len(first) == len(table):
        return table
    original = first[key]
    for column in _OUTCOME:
        codes = Coded(table[column]).codes
        if len(differing := np.flatnonzero(codes != codes[original])):
            file, sample = _describe(table, differing[0])
            raise UsageError(
                f"{file}: duplicate rows for {sample} differ in {column}. Remove one, or tell them apart "
                "with a sample, checkpoint, run or settings column."
            )
    copies = np.flatnonzero(original != np.arange(len(table)))
    notes.append(
        f"Duplicate rows were counted once: {len(copies):,} dropped, the first being "
        f"{_describe(table, copies[0])[1]}."
    )
    return table.take(np.sort(first))


def _describe(table: pa.Table, row: int) -> tuple[str, str]:
    own = table.slice(row, 1).to_pylist()[0]
    return own[
        "file"
    ], f"sample {own['sample']} of problem {own['problem_id']} ({own['benchmark']}, {own['checkpoint']})"


def _check_one_problem_an_id(table: pa.Table) -> None:
    """Prompts alone may vary between a problem's samples, and so may the way in which its gold is written."""
    if table["question_digest"].null_count == len(table):
        return
    counts = table.group_by(_CELL).aggregate(
        [(name, "count_distinct") for name in ("question_digest", "gold")]
    )
    torn = counts.filter(
        (pc.field("question_digest_count_distinct") > 1) & (pc.field("gold_count_distinct") > 1)
    )
    if torn.num_rows:
        raise UsageError(
            f"In {torn['benchmark'][0]}, the rows of problem {torn['problem_id'][0]} have different "
            "questions and golds. Give each problem its own problem_id, or tell data sets apart with a "
            "benchmark column."
        )


def _disagreements(table: pa.Table) -> Iterator[str]:
    problem = ["benchmark", "problem_id"]
    for column in ("gold", "group", "pair"):
        counts = table.group_by(problem).aggregate([(column, "count_distinct")])
        torn = counts.filter(pc.field(f"{column}_count_distinct") > 1).sort_by(
            [(key, "ascending") for key in problem]
        )
        if torn.num_rows:
            yield (
                f"{torn['benchmark'][0]}: The rows of problem {torn['problem_id'][0]} have different values "
                f"of {column} ({torn.num_rows:,} in all have). Check that an id names one problem."
            )
