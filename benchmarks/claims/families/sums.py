"""Finite sums: their closed forms, values and bounds."""

from benchmarks.claims.families import planting
from benchmarks.claims.families.conditions import Condition
from benchmarks.claims.families.drawing import EASY, HARD, Draw, polynomial
from benchmarks.claims.families.terms import Term, expanded, k, n, term, total

_LONGEST = (8, 15, 30)  # sum with no variable, by difficulty


def always(draw: Draw) -> Condition | None:
    summand = polynomial(draw, k)
    if draw.ordered:
        return planting.bounded(draw, total(summand, n), _rival(draw))
    if draw.difficulty == HARD and draw.coin():
        left, power = total(term(2) ** k + summand, n), term(2) ** (n + 1)
        return Condition(left, "=", power + expanded(left.values - power.values))
    left = total(summand, n)
    return Condition(left, "=", expanded(left.values))


def sometimes(draw: Draw) -> Condition | None:
    return planting.crossing(draw, total(polynomial(draw, k), n), _rival(draw))


def solvable(draw: Draw) -> Condition | None:
    return planting.solved(draw, total(polynomial(draw, k), n), term(0))


def closed(draw: Draw) -> Condition | None:
    left = total(polynomial(draw, k), draw.constant(3, _LONGEST[draw.difficulty]))
    return planting.compared(draw, left) if draw.ordered else Condition(left, "=", offset=left.values)


def nested(draw: Draw, last: int) -> Condition | None:
    return planting.nested(draw, total(polynomial(draw, k), n), last)


def _rival(draw: Draw) -> Term:
    """It outgrows a sum about as often as not."""
    power = draw.constant() * n ** draw.exponent(2, 6)
    return power if draw.difficulty == EASY else power + draw.signed(draw.constant() * n)
