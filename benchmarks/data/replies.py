"""The reply that a row gives for its prompt, for a run that imitates."""

from dataclasses import replace

from benchmarks.data.columns import first_named
from sampling.records.errors import UsageError
from sampling.records.problem import Problem

USUAL_COLUMNS = ("completion", "response", "reply", "output", "solution")


def with_reply(problem: Problem, column: str | None = None) -> Problem:
    """A reply is text, or TRL's list of one assistant message."""
    name = first_named(list(problem.meta), *([column] if column else USUAL_COLUMNS))
    value = problem.meta[name] if name else None
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
        value = value[0].get("content")
    if isinstance(value, list | dict):
        raise UsageError(f"In the row with id {problem.id}, {name} is neither text nor one message. Mend it.")
    return replace(problem, reply=str(value)) if value is not None and str(value).strip() else problem
