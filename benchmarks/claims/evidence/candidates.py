"""Which values of a variable to try, and when trying them settles the matter for all the others."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import count, pairwise, product

from benchmarks.claims.evidence import numbers as num
from benchmarks.claims.evidence.numbers import Number, UndefinedError, whole
from benchmarks.claims.evidence.polynomials import Algebra
from benchmarks.claims.evidence.scopes import COUNTERS, DOMAINS, Level, Plan
from benchmarks.claims.evidence.terms import Point
from benchmarks.claims.evidence.tree import Node, minus

MAX_PERIOD = 600


def _fractions(text: str) -> list[Number]:
    return [Fraction(own) if "/" in own else int(own) for own in text.split()]


_SIZES = _fractions("1 2 1/2 1/3 3 1/10 10 1/4 3/2 4 3/5 4/5 5 2/3 1/100 100 9/10 11/10 5/2 6 7 1/1000 1000")
_ROOT = num.root(2, 2)
_REALS = [0, *(size * side for size in _SIZES for side in (1, -1))]
_SHARES = _fractions("0 1 1/2 1/4 3/4 1/10 9/10 1/3 2/3 1/100 99/100 3/5 4/5 1/5 2/5 1/1000 999/1000")
_COMPLEX = [
    num.surd(a, b, -1)
    for a, b in zip(
        _fractions("0 1 0 -1 1 2 0 3/5 1/2 -2 3 -4/5 0 1/2 -1 0"),
        _fractions("0 0 1 0 1 0 -1 4/5 0 1 -4 3/5 2 -1/2 -1 1/2"),
        strict=True,
    )
]


class Candidates(Algebra):
    def solutions(self, level: Level, point: Point) -> tuple[list[Number], Node] | None:
        """All values that satisfy an equation among the hypotheses, with that equation."""
        for equation in (guard for guard in level.guards if guard.kind == "="):
            with suppress(ArithmeticError):
                if level.domain == "defined":
                    for own, other in (equation.parts, equation.parts[::-1]):
                        if own.value == level.name and self.is_known(other, point):
                            x = self.value(other, point)
                            return [whole(x) if level.name in COUNTERS else x], equation
                    continue
                top = self.quotient(minus(*equation.parts), level.name, point)[0]
                if top and (level.domain != "complex" or len(top) < 3):
                    roots = self.roots(top)
                    return [x for x in roots if level.domain in DOMAINS[2:] or num.is_rational(x)], equation
        return None

    def bounds(self, level: Level, point: Point) -> tuple[Number | None, Number | None]:
        """Rational numbers that no admissible value lies beyond. For an integer they are integers."""
        lows, highs, integer = [], [], level.domain in ("integer", "unstated")
        for guard in level.guards:
            if guard.kind not in ("<", "≤", "divides"):
                continue
            left, right = guard.parts
            with suppress(ArithmeticError):
                if left.value == level.name and guard.kind != "divides":
                    x = self.known(right, point)
                    highs.append(num.floor(x) if integer else x if num.is_rational(x) else num.floor(x) + 1)
                elif right.value == level.name and guard.kind != "divides":
                    x = self.known(left, point)
                    lows.append(-num.floor(-x) if integer else x if num.is_rational(x) else num.floor(x))
                elif integer and (left.parts[0] if left.kind == "abs" else left).value == level.name:
                    x = self.known(right, point)
                    size = whole(abs(whole(x)), 1) if guard.kind == "divides" else num.floor(x)
                    lows, highs = [*lows, -size], [*highs, size]
        return max(lows, default=None), min(highs, default=None)

    def representatives(self, level: Level, later: tuple[Level, ...], point: Point) -> list[Number]:
        """A value for each way in which the claims about the variable can fall out, or `UndefinedError`.

        Rational functions change order only at a root or a pole, and a polynomial's residues repeat.
        """
        if level.domain not in DOMAINS[:3]:
            raise UndefinedError
        integers = {own.name for own in (level, *later) if own.domain == "integer"}
        period, roots = 1, list[Number]()
        for atom in level.atoms:
            if atom.kind in ("<", "≤", "="):
                for polynomial in self.quotient(minus(*atom.parts), level.name, point):
                    roots += self.roots(polynomial)
            elif atom.kind in DOMAINS[max(DOMAINS.index(level.domain), 1) :]:  # true wherever it is defined
                roots += self.roots(self.quotient(atom.parts[0], level.name, point)[1])
            else:
                num.need(level.domain == "integer" and atom.kind in ("integer", "divides"))
                modulus = whole(self.known(atom.parts[0], point)) if atom.kind == "divides" else 1
                period = whole(math.lcm(period, modulus), 1, MAX_PERIOD)
                num.need(self.is_integral(atom.parts[-1], integers, point))
        if level.domain == "integer":
            near = {num.floor(x) for x in roots}
            self.spend(period * len(near))
            values = {n for at in near for n in range(at - period, at + period + 1)} or range(period)
            return sorted(values, key=lambda n: (abs(n), n < 0))
        return _with_gaps(roots, irrational=level.domain == "real")

    def obstruction(self, plan: Plan, point: Point) -> int:
        """A modulus to which an equation among the hypotheses has no solution, or 0."""
        integers = {level.name for level in plan.levels if level.domain == "integer"}
        for equation in (guard for level in plan.levels for guard in level.guards if guard.kind == "="):
            gap = minus(*equation.parts)
            names = sorted(gap.free() - point.keys())
            with suppress(ArithmeticError):
                num.need(self.is_integral(gap, integers, point))
                for modulus in (2, 3, 4, 5, 7, 8, 9, 11, 13):
                    residues = product(range(modulus), repeat=len(names))
                    points = (point | dict(zip(names, own, strict=True)) for own in residues)
                    if all(self.value(gap, own) % modulus for own in points):
                        return modulus
        return 0


def samples(level: Level, low: Number | None, high: Number | None) -> Iterable[Number]:
    """Plain values first, for a witness that is easy to check. Irrational ones only where that matters."""
    if level.domain in ("integer", "unstated"):
        return _outwards(-math.inf if low is None else low, math.inf if high is None else high)
    irrational = any(atom.kind == "rational" for atom in level.atoms) and level.domain != "rational"
    if low is None and high is None:
        return _COMPLEX if level.domain == "complex" else _mixed(_REALS, [_ROOT, -_ROOT] * irrational)
    if low is not None and high is not None:
        return (low + (high - low) * share for share in _mixed(_SHARES, [_ROOT - 1] * irrational))
    edge, side = (high, -1) if low is None else (low, 1)
    return (edge + side * size for size in _mixed([0, *_SIZES], [_ROOT, 2 - _ROOT] * irrational))


def _mixed(values: list[Number], irrational: list[Number]) -> list[Number]:
    return values[:2] + irrational + values[2:]


def _outwards(low: Number, high: Number) -> Iterator[int]:
    start = min(max(0, low), high)
    for step in count():
        if not (inside := [n for n in dict.fromkeys((start + step, start - step)) if low <= n <= high]):
            return
        yield from inside


def _with_gaps(roots: list[Number], irrational: bool) -> list[Number]:
    """The roots, and a plain rational number in each stretch between them."""
    distinct = {(x.a, x.b, x.d) if type(x) is num.Surd else x: x for x in roots}.values()
    spans = sorted((Fraction((own := num.enclosed(x)).low), Fraction(own.high)) for x in distinct)
    values: list[Number] = [math.floor(spans[0][0]) - 1, math.ceil(spans[-1][1]) + 1] if spans else [0]
    for (_, low), (high, _) in pairwise(spans):
        if low >= high:
            raise UndefinedError
        scale = next(10**k for k in count() if math.floor(low * 10**k) + 1 < high * 10**k)
        values.append(Fraction(math.floor(low * scale) + 1, scale))
    return values + [x for x in distinct if irrational or num.is_rational(x)]
