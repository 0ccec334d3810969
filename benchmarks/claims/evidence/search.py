"""The truth of a claim, in five degrees, of which only the outer two are certain."""

import math
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain, islice

from benchmarks.claims.evidence import numbers as num
from benchmarks.claims.evidence.candidates import Candidates, samples
from benchmarks.claims.evidence.numbers import Number, UndefinedError, whole
from benchmarks.claims.evidence.polynomials import is_prime
from benchmarks.claims.evidence.scopes import Level, Plan
from benchmarks.claims.evidence.terms import Point
from benchmarks.claims.evidence.tree import Node

# Negation changes the sign, "and" is the minimum, and "or" the maximum.
FALSE, UNLIKELY, UNKNOWN, LIKELY, TRUE = range(-2, 3)

_FACTS = {
    "<": ("{} < {}", "{} < {} is false"),
    "≤": ("{} ≤ {}", "{} ≤ {} is false"),
    ">": ("{1} > {0}", "{1} > {0} is false"),
    "≥": ("{1} ≥ {0}", "{1} ≥ {0} is false"),
    "=": ("{} = {}", "{} ≠ {}"),
    "divides": ("{} divides {}", "{} does not divide {}"),
}
_NOUNS = {"integer": "an integer", "square": "a perfect square", "cube": "a perfect cube"}


class Search(Candidates):
    """Tries about `width` values of each variable, and if `thorough`, argues about the rest."""

    def __init__(self, steps: int, width: int, thorough: bool, pinned: Point | None = None) -> None:
        super().__init__(steps)
        self._width, self._thorough, self._pinned = width, thorough, pinned or {}
        self._tried = 0
        self.found: dict[Plan, Point | str] = {}  # the latest witness of each, or why there is none

    def truth(self, claim: Node, point: Point) -> int:
        """An undefined part spoils the whole, even where the other parts would decide it."""
        kind, parts, plan = claim
        self.spend(1)
        if kind == "not":
            return -self.truth(parts[0], point)
        if kind in ("and", "or", "iff"):
            values = [self.truth(part, point) for part in parts]
            if kind == "iff":
                return max(min(values), -max(values))
            return min(values, default=TRUE) if kind == "and" else max(values)
        if isinstance(plan, Plan):
            return self._quantified(claim, plan, point)
        if kind == "maybe":
            return UNKNOWN
        if kind == "irreducible":
            return FALSE if self.proper_factor(claim, point) else TRUE
        if kind in ("<", "≤", "="):
            return self._compared(kind, self.value(parts[0], point), self.value(parts[1], point))
        return TRUE if self._has(kind, *[self.value(part, point) for part in parts]) else FALSE

    def _compared(self, kind: str, a: Number, b: Number) -> int:
        if num.is_rational(a) and num.is_rational(b):
            self.spend(0 if type(a) is type(b) is int else 2)
            return TRUE if (a < b if kind == "<" else a <= b if kind == "≤" else a == b) else FALSE
        self.spend(15)
        if num.is_complex(a) or num.is_complex(b):
            pairs = zip(num.complex_parts(a), num.complex_parts(b), strict=True)
            num.need(kind == "=")
            return min(self._compared(kind, *pair) for pair in pairs)
        if type(gap := a - b) is not num.Interval or not gap.low <= 0 <= gap.high:
            return self._compared(kind, num.sign(gap), 0)
        if gap.high - gap.low > 1e-9 * max(1, abs(num.enclosed(a).high)):
            raise UndefinedError
        return UNLIKELY if kind == "<" else LIKELY

    def _has(self, kind: str, x: Number, multiple: Number = None) -> bool:
        if kind == "divides":
            return whole(multiple) % whole(x) == 0
        if kind in ("complex", "real"):
            return kind == "complex" or not num.is_complex(x) or num.sign(x.b) == 0
        if kind in ("rational", "integer"):
            if type(x) is num.Interval:
                num.need(x in (num.PI, num.E) or (kind == "integer" and math.ceil(x.low) > x.high))
                return False
            if num.is_complex(x):
                return num.sign(x.b) == 0
            return num.is_rational(x) and (kind == "rational" or x.denominator == 1)
        n = whole(x)
        self.spend(2 + min(n.bit_length(), 600) ** 2 // 40)
        if kind in ("square", "cube"):
            return _is_power(abs(n) if kind == "cube" else n, 2 if kind == "square" else 3)
        if n < 0 and (kind == "composite" or is_prime(-n)):  # in a ring, −3 is prime
            raise UndefinedError
        return is_prime(n) if kind == "prime" else n > 1 and not is_prime(n)

    def _quantified(self, claim: Node, plan: Plan, point: Point) -> int:
        """A universal claim is the denial that a counterexample exists."""
        side, tried = -1 if claim.kind == "all" else 1, self._tried
        self.found[plan] = ""
        met = self._met(plan.guards, point)
        if met < UNKNOWN:
            return side * met
        if self._thorough and len(plan.levels) > 1 and (modulus := self.obstruction(plan, point)):
            self.found[plan] = f"the equation has no solution modulo {modulus}"
            return side * FALSE
        best = self._best(claim, plan, 0, point, met)
        return UNKNOWN if side < 0 and best == UNLIKELY and tried == self._tried else side * best

    def _met(self, guards: Iterable[Node], point: Point, solved: Node | None = None) -> int:
        met = TRUE
        for guard in guards:
            truth = self.truth(guard, point)
            met = min(met, TRUE if guard is solved and truth == LIKELY else truth)
            if met == FALSE:
                break
        return met

    def _best(self, claim: Node, plan: Plan, depth: int, point: Point, met: int) -> int:
        if depth == len(plan.levels):
            truth = self.truth(claim.parts[0], point)
            self._tried += 1
            if (best := min(met, -truth if claim.kind == "all" else truth)) == TRUE:
                self.found[plan] = point
            return best
        level, width = plan.levels[depth], self._width if claim.kind == "all" else 2 * self._width + 8
        values, complete, solved = self._values(level, plan.levels[depth + 1 :], point, width)
        best = FALSE if complete else UNLIKELY
        for x in values:
            self.spend(2)
            here = point | {level.name: x}
            try:
                if (truth := self._met(level.guards, here, solved)) >= UNKNOWN:
                    width -= 1
                    truth = self._best(claim, plan, depth + 1, here, min(met, truth))
            except ArithmeticError:
                truth = UNLIKELY
            best = max(best, truth)
            if best == TRUE or (width == 0 and not complete):
                break
        return best

    def _values(
        self, level: Level, later: tuple[Level, ...], point: Point, width: int
    ) -> tuple[Iterable[Number], bool, Node | None]:
        """The values to try, whether they stand for all, and the equation that they are known to solve."""
        if level.name in self._pinned:
            return [self._pinned[level.name]], False, None
        stated = level.domain != "unstated"
        if solutions := self.solutions(level, point):
            return [x for x in solutions[0] if stated or x.denominator == 1], stated, solutions[1]
        if level.domain == "defined":
            raise UndefinedError
        low, high = self.bounds(level, point)
        values = samples(level, low, high)
        if level.domain == "integer" and low is not None and high is not None and high - low <= 8 * width:
            return values, True, None
        if self._thorough:
            with suppress(ArithmeticError):
                return self.representatives(level, later, point), True, None
        if self._thorough and width > 8:
            values = chain(islice(values := iter(values), 4), _landmarks(level, low, high), values)
        return islice(values, 6 * width + 50), False, None

    def reason(self, claim: Node, point: Point) -> str:
        """Why a claim is as it is, for one that `truth` has just decided."""
        kind, parts, plan = claim
        if isinstance(plan, Plan):
            found = self.found[plan]
            if isinstance(found, str):
                names = ", ".join(level.name for level in plan.levels)
                return found or (names and f"no value of {names} {'fits' if kind == 'some' else 'fails'}")
            values = ", ".join(f"{level.name} = {num.shown(found[level.name])}" for level in plan.levels)
            last = plan.levels[-1].guards[-1:] if kind == "some" else parts
            return ": ".join(filter(None, [values, *(self.reason(own, found) for own in last)]))
        if kind in ("not", "and", "or", "iff"):
            truths = [self.truth(part, point) for part in parts]
            deciding = {"and": FALSE, "or": TRUE}.get(kind)
            if deciding in truths or kind == "and":  # of a definition's parts, the last says most
                decisive = tuple(part for part, truth in zip(parts, truths, strict=True) if truth == deciding)
                parts = (decisive or parts)[-1:]
            return (", but " if kind == "iff" else " and ").join(
                filter(None, (self.reason(own, point) for own in parts))
            )
        holds = self.truth(claim, point) > UNKNOWN
        if kind == "irreducible":
            return f"{self.proper_factor(claim, point) or 'no polynomial of lower degree'} is a factor"
        facts = _FACTS.get(claim.value or kind) or [
            f"{{}} is {word}{_NOUNS.get(kind, kind)}" for word in ("", "not ")
        ]
        return facts[not holds].format(*(num.shown(self.value(part, point)) for part in parts))


def _is_power(n: int, degree: int) -> bool:
    x = 1 << -(-n.bit_length() // degree)
    while n > 0 and x**degree > n:  # Newton's method, from above
        x = ((degree - 1) * x + n // x ** (degree - 1)) // degree
    return n == 0 or x**degree == n


def _landmarks(level: Level, low: Number | None, high: Number | None) -> list[int]:
    """A claim often turns at one of its own constants, which may be far out."""
    numbers = {own.value for atom in level.atoms for own in atom.walk() if type(own.value) is int}
    near = [n + step for n in sorted(numbers) if 8 < n < 10**6 for step in (0, 1, -1)]
    return [n for n in near[:6] if (low is None or low <= n) and (high is None or n <= high)]
