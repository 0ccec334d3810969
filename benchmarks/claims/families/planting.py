"""Making a condition hold where it should, by solving for the one number that is never drawn."""

import numpy as np

from benchmarks.claims.families.conditions import Condition
from benchmarks.claims.families.drawing import Draw
from benchmarks.claims.families.terms import HORIZON, Term, m, term


def bounded(draw: Draw, left: Term, right: Term, always: bool = True) -> Condition | None:
    """An inequality that holds with little to spare: for every n or, unless `always`, for only a few."""
    excess = left.values - right.values
    place = excess.argmin() if draw.above == always else excess.argmax()
    if place >= HORIZON // 2:  # the wrong side grows faster
        return None
    spare = draw.slack(left.values[place])
    return Condition(left, draw.relation(), right, excess[place] + (-spare if draw.above else spare))


def crossing(draw: Draw, left: Term, right: Term) -> Condition:
    """An inequality whose sides change places."""
    place = draw.turning_point()
    before, after = (left.values - right.values)[place - 1 : place + 1]
    step = min(draw.slack(left.values[place - 1]), abs(after - before))
    step = step if after > before else -step
    return Condition(left, draw.relation(), right, before + step if draw.coin() else after - step)


def solved(draw: Draw, left: Term, right: Term) -> Condition:
    """An equation with a solution."""
    return Condition(left, "=", right, (left.values - right.values)[draw.turning_point() - 1])


def compared(draw: Draw, left: Term) -> Condition:
    """A true inequality with no variable."""
    spare = draw.slack(left.values)
    return Condition(left, draw.relation(), term(0), left.values + (-spare if draw.above else spare))


def nested(draw: Draw, left: Term, last: int) -> Condition | None:
    """An inequality that comes out one way between its sides' least values, and another at their greatest.

    The sides vary about as much, or a glance at their sizes would say which quantifier can come first.
    """
    shape = (m + draw.spread(1, 3 * last)) ** draw.between(2, 2 + draw.difficulty)
    ours = left.values[:last]
    factor = np.ptp(ours) * draw.spread(70, 140) // (100 * np.ptp(shape.values[:last]))
    if not factor:
        return None
    right = draw.signed(factor * shape)
    theirs = right.values[:last]
    low, high = sorted((ours.min() - theirs.min(), ours.max() - theirs.max()))
    spare = draw.spread(1, high - low + 1)
    return Condition(left, draw.relation(), right, low + spare if draw.coin() else high - spare)
