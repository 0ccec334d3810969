"""Equalities: expansions, identities that hold on one side of a kink, and equations to solve."""

from benchmarks.claims.families import planting
from benchmarks.claims.families.conditions import Condition
from benchmarks.claims.families.drawing import EASY, HARD, MEDIUM, Draw, number, polynomial
from benchmarks.claims.families.terms import Term, expanded, m, n


def always(draw: Draw) -> Condition | None:
    left = _product(draw, draw.shifted(draw.constant(2, 9) * n))
    return Condition(left, "=", expanded(left.values))


def sometimes(draw: Draw) -> Condition | None:
    slope = draw.between(2, 9)
    inner = slope * n + -(slope * draw.turning_point() + draw.between(0, slope - 1))
    size = abs(inner)
    left = _product(draw, size)
    return Condition(left, "=", expanded(left.replaced(size, draw.signed(inner)).values))


def solvable(draw: Draw) -> Condition | None:
    return planting.solved(draw, polynomial(draw, n), polynomial(draw, n, EASY))


def closed(draw: Draw) -> Condition | None:
    left = number(draw)
    return Condition(left, "=", offset=left.values)


def nested(draw: Draw, last: int) -> Condition | None:
    """(u − s)(v − t) = 0 in disguise, where u is a multiple of n or n², v of m, and one root is in range."""
    roots = [draw.between(1, last), last + draw.spread(1, 2 * last)]
    draw.generator.shuffle(roots)
    power = 2 if draw.difficulty == HARD else 1
    c, d = (draw.between(2, 6) if draw.difficulty > EASY else 1 for _ in roots)
    s, t = c * roots[0] ** power, d * roots[1] ** power
    # Large shifts hide which root is the greater.
    a, b = (draw.generator.choice((-1, 1)) * draw.spread(2, 60 * c**power) for _ in roots)
    right = c * (b + t) * n**power + d * (a + s) * m**power
    return Condition((c * n**power + a) * (d * m**power + b), "=", right, a * b - s * t)


def _product(draw: Draw, factor: Term) -> Term:
    c, e, signed, shifted = draw.constant, draw.exponent, draw.signed, draw.shifted
    if draw.difficulty == EASY:
        return draw.one_of(
            lambda: n ** e(2, 6) * factor + signed(c() * n),
            lambda: shifted(n ** e(2, 5)) * factor,
            lambda: c(2, 40) * factor + signed(n ** e(2, 5)),
        )
    if draw.difficulty == MEDIUM:
        return shifted(n ** e(2, 5)) * factor + signed(c() * n ** e(2, 6))
    return shifted(n) * shifted(n ** e(2, 5)) * factor + signed(c() * n ** e(2, 7))
