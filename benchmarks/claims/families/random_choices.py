"""The random choices behind one pair, and the expressions that the families share."""

import random
from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.claims.families.conditions import ABOVE, BELOW
from benchmarks.claims.families.terms import Term

EASY, MEDIUM, HARD = range(3)
_LARGEST_CONSTANT = (20, 40, 60)  # by difficulty
# By subtlety: the n after which a condition turns, and how many times a bound's slack fits in its size.
_TURNING_POINTS = ((1, 3), (4, 8), (9, 14))
_SLACK_RATIOS = ((1, 5), (5, 25), (25, 200))


@dataclass(frozen=True)
class PairDraw:
    """The random generator for one try at a pair, with the choices that were fixed beforehand.

    `up` is the edit's direction. It is fixed before the tries, so that the direction that succeeds more often
    is no more common. `ordered` asks for an inequality, and `above` for > or ≥ in it. `subtlety` is only
    aimed at.
    """

    generator: random.Random
    difficulty: int
    subtlety: int
    up: bool
    ordered: bool
    above: bool

    def coin(self) -> bool:
        """Return True or False with equal chances."""
        return self.generator.random() < 0.5

    def between(self, low: int, high: int) -> int:
        """Return a uniform integer from `low` to `high`, both included."""
        return low + int(self.generator.random() * (high - low + 1))

    def log_uniform(self, low: int, high: int) -> int:
        """Return a log-uniform integer from `low` to `high`, so that small ones come as well as large."""
        return int(low * ((high + 1) / low) ** self.generator.random())

    def turning_point(self) -> int:
        """Return the n at which a condition should change. Half of the time it suits the subtlety."""
        return self.between(*_TURNING_POINTS[self.subtlety]) if self.coin() else self.log_uniform(1, 3)

    def slack(self, size: int) -> int:
        """Return the margin by which a bound on a value of this size holds or fails.

        A true bound has as much to spare as a false one lacks, or the roomier would be the true one.
        """
        fewest, most = _SLACK_RATIOS[self.subtlety]
        return self.log_uniform(abs(size) // most + 1, abs(size) // fewest + 1) - self.coin()

    def relation(self) -> str:
        """Return a strict or weak inequality sign, in the direction of `above`."""
        return (ABOVE if self.above else BELOW)[self.coin()]

    def constant(self, low: int = 2, high: int = 0) -> Term:
        """Return a constant that a corruption may edit. By default, the difficulty bounds it."""
        high = high or _LARGEST_CONSTANT[self.difficulty]
        return Term("constant", self.between(low, high), choices=range(low, high + 1))

    def exponent(self, low: int = 2, high: int = 3) -> Term:
        """Return an exponent that a corruption may edit."""
        return Term("exponent", self.between(low, high), choices=range(low, high + 1))

    def signed(self, expression: Term) -> Term:
        """Return the expression or its negative."""
        return expression if self.coin() else -expression

    def shifted(self, expression: Term) -> Term:
        """Return the expression plus or minus a constant."""
        return expression + self.signed(self.constant())

    def one_of(self, *shapes: Callable[[], Term]) -> Term:
        """Choose one of the functions, and return the term that it builds."""
        return self.generator.choice(shapes)()


def polynomial(draw: PairDraw, x: Term, difficulty: int | None = None) -> Term:
    """Return a random polynomial in `x` with no separate constant term, so that one can be added."""
    c, e, signed, shifted = draw.constant, draw.exponent, draw.signed, draw.shifted
    difficulty = draw.difficulty if difficulty is None else difficulty
    if difficulty == EASY:
        return draw.one_of(
            lambda: x ** e() + signed(c() * x),
            lambda: c() * x ** e() + signed(c() * x),
            lambda: shifted(x) ** e(),
            lambda: c() * x ** e(4, 5) + signed(c(2, 9) * x ** e()),
        )
    if difficulty == MEDIUM:
        return draw.one_of(
            lambda: shifted(c(2, 5) * x) ** e() + signed(c() * x),
            lambda: shifted(x) * shifted(x ** e()),
            lambda: c() * x ** e(4, 5) + signed(c(2, 9) * x ** e()) + signed(c() * x),
        )
    return draw.one_of(
        lambda: shifted(x) * shifted(c(2, 5) * x) ** e(),
        lambda: shifted(x) ** e(2, 4) + signed(c() * shifted(x ** e())),
        lambda: shifted(x ** e()) * (c(2, 9) * x ** e() + signed(c() * x)),
    )


def closed_term(draw: PairDraw) -> Term:
    """Return a random arithmetic expression with no variable."""
    c, e, signed = draw.constant, draw.exponent, draw.signed
    if draw.difficulty == EASY:
        return c(2, 40) * c(2, 40) + signed(c(2, 9) ** e(2, 4))
    if draw.difficulty == MEDIUM:
        return c() ** e(2, 4) + signed(c(11, 99) * c(11, 99)) + signed(c(2, 12) ** e(2, 5))
    return (c() ** e(2, 4) + signed(c(11, 99))) * c(11, 99) + signed(c(2, 19) ** e(3, 6))
