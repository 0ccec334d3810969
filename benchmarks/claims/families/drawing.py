"""The random choices behind one pair, and the expressions that the families share."""

import random
from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.claims.families.conditions import ABOVE, BELOW
from benchmarks.claims.families.terms import Term

EASY, MEDIUM, HARD = range(3)
_LARGEST = (20, 40, 60)  # constant, by difficulty
# By subtlety: the n after which a condition turns, and how many times a bound's slack fits in its size.
_TURNS = ((1, 3), (4, 8), (9, 14))
_FITS = ((1, 5), (5, 25), (25, 200))


@dataclass(frozen=True)
class Draw:
    """`up` is the edit's direction. It is fixed before the tries, so the likelier one is no commoner.

    `ordered` asks for an inequality, and `above` for > or ≥ in it. `subtlety` is only aimed at.
    """

    generator: random.Random
    difficulty: int
    subtlety: int
    up: bool
    ordered: bool
    above: bool

    def coin(self) -> bool:
        return self.generator.random() < 0.5

    def between(self, low: int, high: int) -> int:
        return low + int(self.generator.random() * (high - low + 1))

    def spread(self, low: int, high: int) -> int:
        """Log-uniform, so that small numbers come as well as large."""
        return int(low * ((high + 1) / low) ** self.generator.random())

    def turning_point(self) -> int:
        return self.between(*_TURNS[self.subtlety]) if self.coin() else self.spread(1, 3)

    def slack(self, size: int) -> int:
        """A true bound has as much to spare as a false one lacks, or the roomier would be the true one."""
        fewest, most = _FITS[self.subtlety]
        return self.spread(abs(size) // most + 1, abs(size) // fewest + 1) - self.coin()

    def relation(self) -> str:
        return (ABOVE if self.above else BELOW)[self.coin()]

    def constant(self, low: int = 2, high: int = 0) -> Term:
        high = high or _LARGEST[self.difficulty]
        return Term("constant", self.between(low, high), choices=range(low, high + 1))

    def exponent(self, low: int = 2, high: int = 3) -> Term:
        return Term("exponent", self.between(low, high), choices=range(low, high + 1))

    def signed(self, own: Term) -> Term:
        return own if self.coin() else -own

    def shifted(self, own: Term) -> Term:
        return own + self.signed(self.constant())

    def one_of(self, *shapes: Callable[[], Term]) -> Term:
        return self.generator.choice(shapes)()


def polynomial(draw: Draw, x: Term, difficulty: int | None = None) -> Term:
    """It has no constant term of its own, so that one can be added."""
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


def number(draw: Draw) -> Term:
    """Arithmetic with no variable."""
    c, e, signed = draw.constant, draw.exponent, draw.signed
    if draw.difficulty == EASY:
        return c(2, 40) * c(2, 40) + signed(c(2, 9) ** e(2, 4))
    if draw.difficulty == MEDIUM:
        return c() ** e(2, 4) + signed(c(11, 99) * c(11, 99)) + signed(c(2, 12) ** e(2, 5))
    return (c() ** e(2, 4) + signed(c(11, 99))) * c(11, 99) + signed(c(2, 19) ** e(3, 6))
