"""Completing each sample's key, and finding the samples and the problems that are copies of others.

A key is a run, benchmark, settings, step, problem and sample number. One question may also stand under
several ids: people repeat a data set to sample each problem several times, and public sets hold a few
duplicates. Such copies must not count as independent problems.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.data.samples.table import EVALUATION_KEY, EncodedColumn, distinct_rows, with_columns
from sampling.records.errors import UsageError

_PROBLEM_AT_STEP = ("run", "benchmark", "settings", "step", "problem_id")
_OUTCOME = ("correct", "answer", "truncated", "tokens", "score", "reward")
_STEP = re.compile(
    r"(?:^|.*(?:step|checkpoint|ckpt|epoch|iter(?:ation)?|^[cs])[-_ =]?)(\d{1,15})(?:/\D*|\.[a-z]+)?",
    re.IGNORECASE,
)
_NUMBERED = re.compile(r"(.*\D)(\d{1,15})")

_Problem = dict[str, Any]

_LABELS = ("problem_id", "group", "pair")


def with_whole_keys(table: pa.Table, keep_ids: Collection[str] = ()) -> tuple[pa.Table, list[str]]:
    """Return the table with a whole key on every row and no key twice, and warnings of what that took.

    Copies of a question may become one problem, except in the runs of `keep_ids`.
    """
    if not table.num_rows:
        return table, []
    notes: list[str] = []
    table = _with_steps(with_columns(table, benchmark=table["benchmark"].fill_null("default")), notes)
    table = _without_copies(_with_sample_numbers(table), notes)
    _check_one_problem_an_id(table)
    notes += _disagreements(table)
    table, repeats = _with_repeats_joined(table, keep_ids)
    return _with_sample_numbers(table), [*notes, *repeats]


def _with_steps(table: pa.Table, notes: list[str]) -> pa.Table:
    """Return the table with a step and a checkpoint's name on every row, each filled in from the other."""
    columns = ["run", "checkpoint", "step", "digest"]
    first, model_of_row = distinct_rows(table, columns)
    models = table.select([*columns, "file"]).take(first).to_pylist()
    runs: dict[str, list[dict[str, Any]]] = {}
    for number in np.argsort(first):
        runs.setdefault(models[number]["run"], []).append(models[number])
    for run_models in runs.values():
        _assign_steps(run_models, notes)
        for column in ("checkpoint", "digest"):
            _check_one_model_a_step(run_models, column)
        names = {model["step"]: model["checkpoint"] for model in run_models if model["checkpoint"]}
        for model in run_models:
            model["checkpoint"] = names.get(model["step"], f"step-{model['step']}")
    filled = {
        name: pa.array([model[name] for model in models]).take(model_of_row)
        for name in ("checkpoint", "step")
    }
    return with_columns(table, **filled)


def _assign_steps(models: list[dict[str, Any]], notes: list[str]) -> None:
    """Give one run's models their steps: from their names, or else from 1 in the likeliest order."""
    for model in models:
        name = model["checkpoint"] or ""
        if model["step"] is None and (match := _STEP.fullmatch("0" if name.lower() == "base" else name)):
            model["step"] = int(match[1])
    if not (unplaced := [model for model in models if model["step"] is None]):
        return
    if any(model["step"] for model in models):
        name = unplaced[0]["checkpoint"]
        what = f"the checkpoint {name} has" if name else "some rows have"
        raise UsageError(f"{unplaced[0]['file']}: {what} no step. Give every row one; the base model's is 0.")
    names = list(dict.fromkeys(model["checkpoint"] or "model" for model in unplaced))
    numbered = [match for name in names if (match := _NUMBERED.fullmatch(name))]
    alike = len(numbered) == len(names) and len({match[1] for match in numbered}) == 1
    if alike:
        names = [match[0] for match in sorted(numbered, key=lambda match: int(match[2]))]
    for model in unplaced:
        model["checkpoint"] = model["checkpoint"] or "model"
        model["step"] = 1 + names.index(model["checkpoint"])
    if len(names) > 1:
        notes.append(
            f"The checkpoints have no steps, so they are taken {'by number' if alike else 'as they appear'}, "
            f"oldest first: {', '.join(names)}. Add a step column to order them."
        )


def _check_one_model_a_step(models: list[dict[str, Any]], column: str) -> None:
    seen: dict[int, str] = {}
    for model in models:
        if model[column] and seen.setdefault(model["step"], model[column]) != model[column]:
            raise UsageError(
                f"{model['file']}: step {model['step']} of {model['run']} has two values of {column}, "
                f"{seen[model['step']]} and {model[column]}. Give different models different steps or runs."
            )


def _with_sample_numbers(table: pa.Table) -> pa.Table:
    """Return the table with numbers for the samples that had none, after those that have one."""
    if not table["sample"].null_count:
        return table
    _, cell = distinct_rows(table, _PROBLEM_AT_STEP)
    order = np.argsort(cell, kind="stable")
    rank = np.empty_like(cell)
    rank[order] = np.arange(len(cell)) - np.searchsorted(cell[order], cell[order])
    highest = pc.max(table["sample"]).as_py()
    return with_columns(
        table, sample=pc.coalesce(table["sample"], rank + (0 if highest is None else highest + 1))
    )


def _without_copies(table: pa.Table, notes: list[str]) -> pa.Table:
    """Return the table with each key once. Rows that share a key must have the same outcome."""
    first, key = distinct_rows(table, [*_PROBLEM_AT_STEP, "sample"])
    if len(first) == len(table):
        return table
    original = first[key]
    for column in _OUTCOME:
        codes = EncodedColumn(table[column]).codes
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


def _describe(table: pa.Table, index: int) -> tuple[str, str]:
    """Return a row's file, and the words by which a message names its sample."""
    [row] = table.slice(index, 1).to_pylist()
    sample = (
        f"sample {row['sample']} of problem {row['problem_id']} ({row['benchmark']}, {row['checkpoint']})"
    )
    return row["file"], sample


def _check_one_problem_an_id(table: pa.Table) -> None:
    """Refuse an id whose rows differ in both question and gold.

    Prompts alone may vary between a problem's samples, and so may the way in which its gold is written.
    """
    if table["question_digest"].null_count == len(table):
        return
    counts = table.group_by(_PROBLEM_AT_STEP).aggregate(
        [(name, "count_distinct") for name in ("question_digest", "gold")]
    )
    mixed = counts.filter(
        (pc.field("question_digest_count_distinct") > 1) & (pc.field("gold_count_distinct") > 1)
    )
    if mixed.num_rows:
        raise UsageError(
            f"In {mixed['benchmark'][0]}, the rows of problem {mixed['problem_id'][0]} have different "
            "questions and golds. Give each problem its own problem_id, or tell data sets apart with a "
            "benchmark column."
        )


def _disagreements(table: pa.Table) -> Iterator[str]:
    """Yield a warning wherever the rows of one problem differ in gold, group or pair."""
    problem = ["benchmark", "problem_id"]
    for column in ("gold", "group", "pair"):
        counts = table.group_by(problem).aggregate([(column, "count_distinct")])
        mixed = counts.filter(pc.field(f"{column}_count_distinct") > 1).sort_by(
            [(key, "ascending") for key in problem]
        )
        if mixed.num_rows:
            yield (
                f"{mixed['benchmark'][0]}: The rows of problem {mixed['problem_id'][0]} have different "
                f"values of {column} ({mixed.num_rows:,} in all have). Check that an id names one problem."
            )


def _with_repeats_joined(table: pa.Table, keep_ids: Collection[str]) -> tuple[pa.Table, list[str]]:
    """Join the problems that have the same question and gold, and return the table with notes that say so.

    Where at least half of a benchmark's questions are repeated, the copies become further samples of
    one problem, and lose their sample numbers. Where fewer are, and in the runs of `keep_ids`, the copies
    stay problems, so that the mean is the data set's, but they are put in one group.
    """
    if table["question_digest"].null_count == len(table):
        return table, []
    _, number = distinct_rows(table, [*EVALUATION_KEY, "problem_id"])
    described = (*EVALUATION_KEY, *_LABELS, "gold", "question_digest")
    summary = table.select(described).append_column("number", pa.array(number))
    aggregates = [*((name, "min") for name in described), ("question_digest", "max")]
    summary = summary.group_by("number").aggregate(aggregates).sort_by("number")
    columns = {name: summary[f"{name}_min"] for name in described}
    # An id that asks several questions is a copy of no other.
    asks_one = pc.equal(columns["question_digest"], summary["question_digest_max"])
    columns["question_digest"] = pc.if_else(asks_one, columns["question_digest"], None)
    problems = pa.table(columns).to_pylist()
    evaluations = defaultdict(list)
    for problem in problems:
        evaluations[tuple(problem[name] for name in EVALUATION_KEY)].append(problem)

    notes = []
    for (run, benchmark, _), members in evaluations.items():
        if not (repeats := list(_repeated_questions(members))):
            continue
        _join_groups(members, repeats)
        example = " and ".join(copy["problem_id"] for copy in repeats[0][:2])
        distinct = len(members) - sum(len(copies) - 1 for copies in repeats)
        outcome = "The copies are resampled together, since they are not independent."
        if 2 * len(repeats) >= distinct and run not in keep_ids:
            outcome = "Each question is one problem, under its first id, and its copies are its samples."
            for copies in repeats:
                labels = {name: copies[0][name] for name in _LABELS}
                for copy in copies:
                    copy.update(labels, merged=True)
        notes.append(
            f"{benchmark}: Its {len(members):,} ids hold only {distinct:,} different questions ({example} "
            f"are the same). {outcome}"
        )
    if not notes:
        return table, []
    columns = {name: pa.array([row[name] for row in problems], pa.string()).take(number) for name in _LABELS}
    merged = pa.array(["merged" in problem for problem in problems]).take(number)
    table = with_columns(table, **columns, sample=pc.if_else(merged, None, table["sample"]))
    return table, list(dict.fromkeys(notes))


def _repeated_questions(problems: list[_Problem]) -> Iterator[list[_Problem]]:
    """Yield the copies of each repeated question, in order of id.

    A text that has several golds, or that every problem has, is not the whole question: the rest may be an
    image, or options that the table lacks.
    """
    questions = defaultdict(list)
    for problem in sorted(problems, key=lambda row: (len(row["problem_id"]), row["problem_id"])):
        if problem["question_digest"] is not None:
            questions[problem["question_digest"]].append(problem)
    for copies in questions.values() if len(questions) > 1 else ():
        if len(copies) > 1 and len({copy["gold"] for copy in copies}) == 1:
            yield copies


def _join_groups(problems: list[_Problem], repeats: list[list[_Problem]]) -> None:
    """Give one group to all the problems that are linked by a group, a pair or a repeated question."""
    from scipy.cluster.hierarchy import DisjointSet

    def source(problem: _Problem) -> str:
        name = next(name for name in ("group", "pair", "problem_id") if problem[name])
        return f"{name} {problem[name]}"

    linked = DisjointSet(map(source, problems))
    for original, *copies in repeats:
        for copy in copies:
            linked.merge(source(original), source(copy))
    names = {linked[min(sources)]: f"repeats of {min(sources)}" for sources in linked.subsets()}
    for problem in problems:
        if linked.subset_size(source(problem)) > 1:
            problem["group"] = names[linked[source(problem)]]
