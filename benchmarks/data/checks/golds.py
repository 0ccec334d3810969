"""Maths golds that can be graded, but perhaps not as their author meant."""

from collections.abc import Iterator, Sequence

from benchmarks.data.checks.faults import Finding, counted
from benchmarks.data.columns import flatten
from benchmarks.data.golds import boxed_answers
from benchmarks.data.problems import LoadedProblems
from rewards.math.answers import describe_ambiguity
from sampling.records.problem import Problem


def doubtful_golds(reading: LoadedProblems) -> Iterator[Finding]:
    """A source's golds that have two readings, and those that were joined from several boxes."""
    places = [f"{reading.source}, {row.place}" for row in reading.rows]
    yield from two_readings(reading.problems, places)
    column = reading.layout.columns.get("gold", "")
    joined = [
        f"{place}: {problem.gold!r:.80}"
        for problem, row, place in zip(reading.problems, reading.rows, places, strict=True)
        if problem.grader == "math" and _is_joined(problem.gold, flatten(row.values).get(column))
    ]
    if joined:
        message = (
            f"{counted(len(joined), 'solution')} with several boxed answers, all of which a reply must give. "
            "Where only one is the final answer, keep only its box."
        )
        yield Finding("several boxes", message, joined)


def two_readings(problems: Sequence[Problem], places: Sequence[str]) -> Iterator[Finding]:
    """Golds such as `4,7`, which may be a list or a decimal. `places` says where each problem is."""
    details = [
        f"{place}: {problem.gold!r:.80} {reading}"
        for problem, place in zip(problems, places, strict=True)
        if problem.grader == "math" and problem.gold and (reading := describe_ambiguity(problem.gold))
    ]
    if details:
        message = f"{counted(len(details), 'gold')} with two readings, of which only one earns a reward."
        yield Finding("two readings", message, details)


def _is_joined(gold: str | None, cell: object) -> bool:
    answers = boxed_answers(cell) if isinstance(cell, str) and cell.count("box") > 1 else []
    return len(answers) > 1 and gold == ", ".join(answers)
