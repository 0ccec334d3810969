"""The four families of conditions. Each draws its terms, and then solves for one last number that fits."""

import math
from collections.abc import Mapping
from typing import Protocol

import numpy as np

from benchmarks.claims.families.conditions import Condition
from benchmarks.claims.families.random_choices import EASY, HARD, MEDIUM, PairDraw, closed_term, polynomial
from benchmarks.claims.families.terms import HORIZON, MAX_DEGREE, Term, expanded, k, m, n, term, total

# By difficulty.
_LARGEST_MODULUS = (24, 40, HORIZON)
_LONGEST_SUM = (8, 15, 30)


class Family(Protocol):
    """Draws conditions, each likely but not certain to be as its method says. None is a failed try."""

    def always(self, draw: PairDraw) -> Condition | None:
        """Draw a condition that holds for every n."""

    def sometimes(self, draw: PairDraw) -> Condition | None:
        """Draw a condition that holds on one side of some n, or for some remainders."""

    def solvable(self, draw: PairDraw) -> Condition | None:
        """Draw a condition that holds for some n, and after a small change for none."""

    def closed(self, draw: PairDraw) -> Condition | None:
        """Draw a true condition with no variable."""

    def nested(self, draw: PairDraw, last: int) -> Condition | None:
        """Draw a condition on n and m up to `last`, for which the order of the quantifiers matters."""


class Inequalities:
    """Inequalities between polynomials and powers."""

    def always(self, draw: PairDraw) -> Condition | None:
        """Bound whichever side grows more slowly by the other."""
        left, right = _two_sides(draw)
        return _tight_bound(draw, left, right) or _tight_bound(draw, right, left)

    def sometimes(self, draw: PairDraw) -> Condition | None:
        """Compare two sides that cross."""
        return _crossing_inequality(draw, *_two_sides(draw))

    def solvable(self, draw: PairDraw) -> Condition | None:
        """Compare two sides so that it holds for only a few n."""
        left, right = _two_sides(draw)
        return _tight_bound(draw, left, right, always=False) or _tight_bound(draw, right, left, always=False)

    def closed(self, draw: PairDraw) -> Condition | None:
        """Bound a number."""
        return _numeric_inequality(draw, closed_term(draw))

    def nested(self, draw: PairDraw, last: int) -> Condition | None:
        """Compare a polynomial in n with one in m."""
        return _nested_inequality(draw, polynomial(draw, n), last)


def _two_sides(draw: PairDraw) -> tuple[Term, Term]:
    """Return two polynomials in n, or sometimes one and an exponential, in random order."""
    one, other = polynomial(draw, n), polynomial(draw, n, min(draw.difficulty, MEDIUM))
    if draw.difficulty > EASY and draw.between(1, 4) == 1:
        other = draw.constant() * draw.constant(2, 3) ** n
    return (one, other) if draw.coin() else (other, one)


class Identities:
    """Equalities: expansions, identities that hold on one side of a kink, and equations to solve."""

    def always(self, draw: PairDraw) -> Condition | None:
        """Equate a product with its expansion."""
        left = _product_with(draw, draw.shifted(draw.constant(2, 9) * n))
        return Condition(left, "=", expanded(left.values))

    def sometimes(self, draw: PairDraw) -> Condition | None:
        """Expand a product with an absolute value as if what is inside it had one sign."""
        slope = draw.between(2, 9)
        inner = slope * n + -(slope * draw.turning_point() + draw.between(0, slope - 1))
        absolute = abs(inner)
        left = _product_with(draw, absolute)
        return Condition(left, "=", expanded(left.replaced(absolute, draw.signed(inner)).values))

    def solvable(self, draw: PairDraw) -> Condition | None:
        """Equate two polynomials that meet at some n."""
        return _solvable_equation(draw, polynomial(draw, n), polynomial(draw, n, EASY))

    def closed(self, draw: PairDraw) -> Condition | None:
        """Equate an expression with its value."""
        left = closed_term(draw)
        return Condition(left, "=", offset=left.values)

    def nested(self, draw: PairDraw, last: int) -> Condition | None:
        """Disguise (u − s)(v − t) = 0, where u is a multiple of n or n², v of m, and one root is in range."""
        roots = [draw.between(1, last), last + draw.log_uniform(1, 2 * last)]
        draw.generator.shuffle(roots)
        power = 2 if draw.difficulty == HARD else 1
        c, d = (draw.between(2, 6) if draw.difficulty > EASY else 1 for _ in roots)
        s, t = c * roots[0] ** power, d * roots[1] ** power
        # Large shifts hide which root is the greater.
        a, b = (draw.generator.choice((-1, 1)) * draw.log_uniform(2, 60 * c**power) for _ in roots)
        right = c * (b + t) * n**power + d * (a + s) * m**power
        return Condition((c * n**power + a) * (d * m**power + b), "=", right, a * b - s * t)


def _product_with(draw: PairDraw, factor: Term) -> Term:
    """Return a random polynomial expression that has `factor` in it."""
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


class Sums:
    """Finite sums: their closed forms, values and bounds."""

    def always(self, draw: PairDraw) -> Condition | None:
        """Bound a sum up to n, or equate it with its closed form."""
        summand = polynomial(draw, k)
        if draw.ordered:
            return _tight_bound(draw, total(summand, n), _rival_of_sum(draw))
        if draw.difficulty == HARD and draw.coin():
            left, power = total(term(2) ** k + summand, n), term(2) ** (n + 1)
            return Condition(left, "=", power + expanded(left.values - power.values))
        left = total(summand, n)
        return Condition(left, "=", expanded(left.values))

    def sometimes(self, draw: PairDraw) -> Condition | None:
        """Compare a sum up to n with a polynomial that it crosses."""
        return _crossing_inequality(draw, total(polynomial(draw, k), n), _rival_of_sum(draw))

    def solvable(self, draw: PairDraw) -> Condition | None:
        """Equate a sum up to n with one of its values."""
        return _solvable_equation(draw, total(polynomial(draw, k), n), term(0))

    def closed(self, draw: PairDraw) -> Condition | None:
        """Bound a sum of fixed length, or equate it with its value."""
        left = total(polynomial(draw, k), draw.constant(3, _LONGEST_SUM[draw.difficulty]))
        return _numeric_inequality(draw, left) if draw.ordered else Condition(left, "=", offset=left.values)

    def nested(self, draw: PairDraw, last: int) -> Condition | None:
        """Compare a sum up to n with a polynomial in m."""
        return _nested_inequality(draw, total(polynomial(draw, k), n), last)


def _rival_of_sum(draw: PairDraw) -> Term:
    """Return a polynomial in n that outgrows a sum about as often as not."""
    power = draw.constant() * n ** draw.exponent(2, 6)
    return power if draw.difficulty == EASY else power + draw.signed(draw.constant() * n)


class Divisibility:
    """Divisibility and congruences, of polynomials and powers."""

    def always(self, draw: PairDraw) -> Condition | None:
        """Make a term a multiple of the modulus for every n."""
        return _linear_congruence(draw, vanishes=True)

    def sometimes(self, draw: PairDraw) -> Condition | None:
        """Make a term a multiple of the modulus for some remainders of n."""
        return (
            _linear_congruence(draw, vanishes=False)
            if draw.between(0, 2)
            else _divisible_somewhere(draw, _exponential_term(draw))
        )

    def solvable(self, draw: PairDraw) -> Condition | None:
        """Make a term a multiple of the modulus at one chosen n."""
        return _divisible_somewhere(
            draw, polynomial(draw, n) if draw.between(0, 3) else _exponential_term(draw)
        )

    def closed(self, draw: PairDraw) -> Condition | None:
        """State the remainder of a number."""
        left, modulus = closed_term(draw), draw.log_uniform(3, 4 * _LARGEST_MODULUS[draw.difficulty])
        residue = draw.log_uniform(
            1, min(modulus - 1, 9)
        )  # small, or it would give away a modulus that has grown
        return Condition(left + (residue - left.values) % modulus, "=", offset=residue, modulus=modulus)

    def nested(self, draw: PairDraw, last: int) -> Condition | None:
        """Multiply a factor in n by one in m, of which one is somewhere a multiple of the modulus."""
        modulus = draw.between(6, 2 * _LARGEST_MODULUS[draw.difficulty])
        factors = [x if draw.difficulty == EASY else polynomial(draw, x, draw.difficulty - 1) for x in (n, m)]
        shifts = [-factor.values.flat[draw.between(0, last - 1)] for factor in factors]
        shifts[draw.coin()] = draw.between(1, modulus)
        first, second = (
            factor + (_congruent_number(draw, shift, modulus) or modulus)
            for factor, shift in zip(factors, shifts, strict=True)
        )
        return Condition(first * second, "=", modulus=modulus)


def _linear_congruence(draw: PairDraw, vanishes: bool) -> Condition | None:
    """Return a congruence that uses a multiple of n to cancel a term, modulo which the term is linear.

    That is so modulo whatever divides all its second differences. Unless it `vanishes`, what is left has any
    divisor of the modulus for its period.
    """
    left = _nonlinear_term(draw)
    values = left.values[: MAX_DEGREE + 3]
    common, trivial = math.gcd(*np.diff(values, 2)), math.gcd(*values)
    moduli = [
        divisor
        for divisor in range(4, _LARGEST_MODULUS[draw.difficulty] + 1)
        if common % divisor == 0 and trivial % divisor
    ]
    if not moduli:
        return None
    modulus = draw.generator.choice(moduli)
    rest = (
        0
        if vanishes
        else draw.generator.choice([divisor for divisor in range(1, modulus) if modulus % divisor == 0])
    )
    slope = (rest + left.values[0] - left.values[1]) % modulus
    return _divisible_somewhere(draw, left + _congruent_number(draw, slope, modulus) * n, modulus)


def _nonlinear_term(draw: PairDraw) -> Term:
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


def _exponential_term(draw: PairDraw) -> Term:
    c = draw.constant
    if draw.difficulty == EASY:
        return c() ** n
    if draw.difficulty == MEDIUM:
        return c() * c(2, 12) ** n
    return c() * c(2, 9) ** n + draw.signed(c(10, 19) ** n)


def _divisible_somewhere(draw: PairDraw, left: Term, modulus: int = 0) -> Condition:
    """Shift the term so that the modulus divides it at a chosen n."""
    modulus = modulus or draw.between(4, _LARGEST_MODULUS[draw.difficulty])
    value = left.values[draw.turning_point() - 1]
    return Condition(left + _congruent_number(draw, -value, modulus), "=", modulus=modulus)


def _congruent_number(draw: PairDraw, value: int, modulus: int) -> int:
    """Return a number congruent to `value`, of much the same size whatever the modulus, to hide it."""
    near = draw.between(-40, 40)
    return near + (value - near + modulus // 2) % modulus - modulus // 2


def _tight_bound(draw: PairDraw, left: Term, right: Term, always: bool = True) -> Condition | None:
    """Return an inequality that barely holds: for every n or, unless `always`, for only a few."""
    excess = left.values - right.values
    extreme = excess.argmin() if draw.above == always else excess.argmax()
    if extreme >= HORIZON // 2:  # the wrong side grows faster
        return None
    spare = draw.slack(left.values[extreme])
    return Condition(left, draw.relation(), right, excess[extreme] + (-spare if draw.above else spare))


def _crossing_inequality(draw: PairDraw, left: Term, right: Term) -> Condition:
    """Return an inequality whose sides change places at a chosen n."""
    turn = draw.turning_point()
    before, after = (left.values - right.values)[turn - 1 : turn + 1]
    step = min(draw.slack(left.values[turn - 1]), abs(after - before))
    step = step if after > before else -step
    return Condition(left, draw.relation(), right, before + step if draw.coin() else after - step)


def _solvable_equation(draw: PairDraw, left: Term, right: Term) -> Condition:
    """Return an equation that holds at a chosen n."""
    return Condition(left, "=", right, (left.values - right.values)[draw.turning_point() - 1])


def _numeric_inequality(draw: PairDraw, left: Term) -> Condition:
    """Return a true inequality with no variable."""
    spare = draw.slack(left.values)
    return Condition(left, draw.relation(), term(0), left.values + (-spare if draw.above else spare))


def _nested_inequality(draw: PairDraw, left: Term, last: int) -> Condition | None:
    """Return an inequality that goes one way between its sides' least values, and the other at the greatest.

    The sides vary about as much, or a glance at their sizes would say which quantifier can come first.
    """
    shape = (m + draw.log_uniform(1, 3 * last)) ** draw.between(2, 2 + draw.difficulty)
    left_values = left.values[:last]
    factor = np.ptp(left_values) * draw.log_uniform(70, 140) // (100 * np.ptp(shape.values[:last]))
    if not factor:
        return None
    right = draw.signed(factor * shape)
    right_values = right.values[:last]
    low, high = sorted((left_values.min() - right_values.min(), left_values.max() - right_values.max()))
    spare = draw.log_uniform(1, high - low + 1)
    return Condition(left, draw.relation(), right, low + spare if draw.coin() else high - spare)


FAMILIES: Mapping[str, Family] = {
    "inequalities": Inequalities(),
    "divisibility": Divisibility(),
    "identities": Identities(),
    "sums": Sums(),
}
