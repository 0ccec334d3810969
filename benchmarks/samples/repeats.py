"""Finding one question under several ids, so that its copies do not count as independent problems.

People repeat a data set to sample each problem several times, and public sets hold a few duplicates.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.samples.coded import combinations, with_columns
from benchmarks.samples.columns import EVALUATION_KEY

_Problem = dict[str, Any]

_LABELS = ("problem_id", "group", "pair")


def with_repeats_joined(table: pa.Table, keep_ids: Collection[str]) -> tuple[pa.Table, list[str]]:
    """Join the problems that have the same question and gold, and return the table with notes that say so.

    Where at least half of a benchmark's questions are repeated, the copies become further samples of
    one problem, and lose their sample numbers. Where fewer are, and in the runs of `keep_ids`, the copies
    stay problems, so that the mean is the data set's, but they are put in one group.
    """
    if table["question_digest"].null_count == len(table):
        return table, []
    _, number = combinations(table, [*EVALUATION_KEY, "problem_id"])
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
        if not (repeats := list(_repeats(members))):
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


def _repeats(problems: list[_Problem]) -> Iterator[list[_Problem]]:
    """The copies of each repeated question, in order of id.

    A text that has several golds, or that every problem has, is not the whole question: the rest may be
    an image, or options that the table lacks.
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
