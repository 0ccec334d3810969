"""What computation can say about a statement, and about an edit of it."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from benchmarks.claims.evidence.equivalence import same_formula
from benchmarks.claims.evidence.scopes import readings
from benchmarks.claims.evidence.search import FALSE, LIKELY, UNKNOWN, CounterexampleSearch, show
from benchmarks.claims.evidence.values import OutOfStepsError, Point
from rewards.math.tree import Node

__all__ = ["Finding", "examine", "is_refuted", "same_formula"]

_STEPS = 60_000  # for each statement, shared among its readings


@dataclass(frozen=True)
class Finding:
    """The outcome of examining an edit. If it is `refuted`, `witness` says where and how it fails."""

    outcome: Literal["refuted", "holds", "unknown"]
    witness: str = ""


def examine(original: str, edited: str) -> Finding:
    """Search for a counterexample to the edit of a true statement.

    `refuted` means that the edit is certainly false, and that the original was read too and not contradicted.
    `holds` means that the edit was read in full and held wherever it was tried, which is no proof.
    """
    claims, truths = _decide(edited)
    if claims and min(truths) >= LIKELY:
        return Finding("holds")
    if not is_refuted(edited) or is_refuted(original) or not (originals := _decide(original)[0]):
        return Finding("unknown")
    point, fact = CounterexampleSearch(claims[0], math.inf).explain(
        claims[0], {}
    )  # repeats work that fitted the budget
    # If the original fails at this witness too, it was misread, or is false.
    if point and all(_truth(claim, _STEPS // len(originals), point) == FALSE for claim in originals):
        return Finding("unknown")
    values = ", ".join(f"{name} = {show(value)}" for name, value in point.items())
    return Finding("refuted", ": ".join(filter(None, [values, fact])))


def is_refuted(statement: str) -> bool:
    """Return whether the statement is understood in full, and is certainly false however it is read."""
    return set(_decide(statement)[1]) == {FALSE}


@lru_cache(maxsize=256)
def _decide(statement: str) -> tuple[list[Node], list[int]]:
    """Return the statement's readings, and the degree of truth of each."""
    claims = readings(statement)
    return claims, [_truth(claim, _STEPS // len(claims)) for claim in claims]


def _truth(claim: Node, steps: int, pinned: Point | None = None) -> int:
    try:
        return CounterexampleSearch(claim, steps, pinned).truth(claim, {})
    except (ArithmeticError, OutOfStepsError):
        return UNKNOWN
