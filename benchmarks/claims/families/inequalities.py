"""Inequalities between polynomials and powers."""

from benchmarks.claims.families import planting
from benchmarks.claims.families.conditions import Condition
from benchmarks.claims.families.drawing import EASY, MEDIUM, Draw, number, polynomial
from benchmarks.claims.families.terms import Term, n


def always(draw: Draw) -> Condition | None:
    left, right = _sides(draw)
    return planting.bounded(draw, left, right) or planting.bounded(draw, right, left)


def sometimes(draw: Draw) -> Condition | None:
    return planting.crossing(draw, *_sides(draw))


def solvable(draw: Draw) -> Condition | None:
    left, right = _sides(draw)
    return planting.bounded(draw, left, right, False) or planting.bounded(draw, right, left, False)


def closed(draw: Draw) -> Condition | None:
    return planting.compared(draw, number(draw))


def nested(draw: Draw, last: int) -> Condition | None:
    return planting.nested(draw, polynomial(draw, n), last)


def _sides(draw: Draw) -> tuple[Term, Term]:
    one, other = polynomial(draw, n), polynomial(draw, n, min(draw.difficulty, MEDIUM))
    if draw.difficulty > EASY and draw.between(1, 4) == 1:
        other = draw.constant() * draw.constant(2, 3) ** n
    return (one, other) if draw.coin() else (other, one)
