"""Divisibility and congruences, of polynomials and powers."""

import math

import numpy as np

from benchmarks.claims.families.conditions import Condition
from benchmarks.claims.families.drawing import EASY, MEDIUM, Draw, number, polynomial
from benchmarks.claims.families.terms import HORIZON, MAX_DEGREE, Term, m, n

_LARGEST = (24, 40, HORIZON)  # modulus, by difficulty


def always(draw: Draw) -> Condition | None:
    return _linear(draw, vanishes=True)


def sometimes(draw: Draw) -> Condition | None:
    return _linear(draw, vanishes=False) if draw.between(0, 2) else _with_root(draw, _powers(draw))


def solvable(draw: Draw) -> Condition | None:
    return _with_root(draw, polynomial(draw, n) if draw.between(0, 3) else _powers(draw))


def closed(draw: Draw) -> Condition | None:
    left, modulus = number(draw), draw.spread(3, 4 * _LARGEST[draw.difficulty])
    residue = draw.spread(1, min(modulus - 1, 9))  # small, or it would give away a modulus that has grown
    return Condition(left + (residue - left.values) % modulus, "=", offset=residue, modulus=modulus)


def nested(draw: Draw, last: int) -> Condition | None:
    """A product, one of whose factors is made a multiple somewhere."""
    modulus = draw.between(6, 2 * _LARGEST[draw.difficulty])
    factors = [x if draw.difficulty == EASY else polynomial(draw, x, draw.difficulty - 1) for x in (n, m)]
    shifts = [-own.values.flat[draw.between(0, last - 1)] for own in factors]
    shifts[draw.coin()] = draw.between(1, modulus)
    first, second = (
        own + (_congruent(draw, shift, modulus) or modulus)
        for own, shift in zip(factors, shifts, strict=True)
    )
    return Condition(first * second, "=", modulus=modulus)


def _linear(draw: Draw, vanishes: bool) -> Condition | None:
    """Modulo what divides all its second differences a term is linear, so a multiple of n can cancel it.

    Unless it `vanishes`, what is left has any divisor of the modulus for its period.
    """
    left = _curved(draw)
    values = left.values[: MAX_DEGREE + 3]
    common, trivial = math.gcd(*np.diff(values, 2)), math.gcd(*values)
    moduli = [own for own in range(4, _LARGEST[draw.difficulty] + 1) if common % own == 0 and trivial % own]
    if not moduli:
        return None
    modulus = draw.generator.choice(moduli)
    rest = 0 if vanishes else draw.generator.choice([own for own in range(1, modulus) if modulus % own == 0])
    slope = (rest + left.values[0] - left.values[1]) % modulus
    return _with_root(draw, left + _congruent(draw, slope, modulus) * n, modulus)


def _curved(draw: Draw) -> Term:
    c, e, signed, shifted = draw.constant, draw.exponent, draw.signed, draw.shifted
    if draw.difficulty == EASY:
        return draw.one_of(lambda: c() * n ** e(2, 7), lambda: c() * shifted(n) ** e(2, 5))
    if draw.difficulty == MEDIUM:
        return draw.one_of(
            lambda: c() * n ** e(5, 9) + signed(c() * n ** e(2, 4)), lambda: c() * c(3, 19) ** n
        )
    return draw.one_of(
        lambda: c() * shifted(n) ** e(3, 7) + signed(c() * n ** e(2, 7)),
        lambda: c() * c(3, 19) ** n + signed(c() * n ** e(2, 5)),
    )


def _powers(draw: Draw) -> Term:
    c = draw.constant
    if draw.difficulty == EASY:
        return c() ** n
    return (
        c() * c(2, 12) ** n if draw.difficulty == MEDIUM else c() * c(2, 9) ** n + draw.signed(c(10, 19) ** n)
    )


def _with_root(draw: Draw, left: Term, modulus: int = 0) -> Condition:
    modulus = modulus or draw.between(4, _LARGEST[draw.difficulty])
    value = left.values[draw.turning_point() - 1]
    return Condition(left + _congruent(draw, -value, modulus), "=", modulus=modulus)


def _congruent(draw: Draw, value: int, modulus: int) -> int:
    """Of much the same size whatever the modulus, which could otherwise be told from it."""
    near = draw.between(-40, 40)
    return near + (value - near + modulus // 2) % modulus - modulus // 2
