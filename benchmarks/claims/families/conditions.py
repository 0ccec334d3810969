"""A relation between two terms: where it holds, how nearly, and whether the values at hand decide it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from operator import eq, ge, gt, le, lt
from typing import Any

import numpy as np

from benchmarks.claims.families.terms import HORIZON, MAX_DEGREE, Term, n, term

BLATANT, MODERATE, SUBTLE = range(3)
ABOVE, BELOW = (">", r"\ge"), ("<", r"\le")
_HOLDS = {">": gt, r"\ge": ge, "<": lt, r"\le": le, "=": eq}
_FLIPPED = dict(zip(ABOVE + BELOW, BELOW + ABOVE, strict=True))
_ZERO = term(0)
_GCD = np.frompyfunc(math.gcd, 2, 1)

Place = tuple[int, ...]  # an index into a condition's values


@dataclass(frozen=True, eq=False)
class Condition:
    """`left relation right + offset`. With a `modulus`, = is congruence."""

    left: Term
    relation: str
    right: Term = _ZERO
    offset: int = 0
    modulus: int = 0

    @cached_property
    def excess(self) -> Any:
        return self.left.values - (self.right.values + self.offset)

    @cached_property
    def holds(self) -> Any:
        return _HOLDS[self.relation](self.excess % self.modulus if self.modulus else self.excess, 0)

    @cached_property
    def text(self) -> str:
        right = str(self.right + self.offset)
        if not self.modulus:
            return f"${self.left} {self.relation} {right}$"
        if right == "0":
            return f"${self.left}$ is divisible by ${self.modulus}$"
        return rf"${self.left} \equiv {right} \pmod{{{self.modulus}}}$"

    def flipped(self) -> "Condition":
        return replace(self, relation=_FLIPPED[self.relation])

    def distance(self) -> Any:
        """How far it is from equality. For a congruence, the factor of the modulus that is missing."""
        if not self.modulus:
            return abs(self.excess)
        return self.modulus // _GCD(self.excess, self.modulus)

    def closeness(self, place: Place) -> int:
        """How close a call it is there: by the gap between the sides, or how much of the modulus holds."""
        left, right = self._sides(place)
        if self.relation == "=" and _at(self.holds, place):
            return BLATANT
        if self.modulus:
            missing = self.modulus // math.gcd(left - right, self.modulus)
            return BLATANT if missing > 4 or missing == self.modulus else MODERATE if missing > 2 else SUBTLE
        gap, size = abs(left - right), max(abs(left), abs(right), 1)
        return BLATANT if 5 * gap >= size else MODERATE if 25 * gap >= size else SUBTLE

    def outcome(self, place: Place) -> str:
        left, right = self._sides(place)
        if self.modulus:
            return f"the remainder modulo {self.modulus} is {left % self.modulus}"
        return f"the sides are {left} and {right}"

    def period(self) -> int:
        """Of a congruence in n. Where a base shares a factor with the modulus, more than the horizon."""
        terms = self.left.walk()
        bases = [own.parts[0].values for own in terms if own.kind == "^" and own.parts[1] is n]
        orders = (
            next((e for e in range(1, HORIZON + 1) if pow(base, e, self.modulus) == 1), HORIZON + 1)
            for base in bases
        )
        return math.lcm(self.modulus if terms.count(n) > len(bases) else 1, *orders)

    def _sides(self, place: Place) -> tuple[int, int]:
        left = self.left.values
        if not isinstance(left, int):
            left = np.broadcast_to(left, self.excess.shape)[place] if len(place) > 1 else left[place]
        return left, left - _at(self.excess, place)


def decided(conditions: Sequence[Condition]) -> bool:
    """Whether no n beyond the horizon can meet a combination of the conditions that none within it does.

    Congruences repeat. Any other excess ends as a polynomial plus at most a multiple of one power b^n, so
    its difference of order `MAX_DEGREE + 1` keeps its sign. If no lower one opposes it, they all do.
    """
    if any(own.modulus for own in conditions):
        return math.lcm(*(own.period() if own.modulus else HORIZON + 1 for own in conditions)) <= HORIZON
    return all(_keeps_its_sign(list(own.excess[-MAX_DEGREE - 2 :])) for own in conditions)


def _keeps_its_sign(row: list[int]) -> bool:
    leading = []
    while any(row):
        leading.append(row[0])
        row = [b - a for a, b in pairwise(row)]
    return not leading or min(leading) > 0 or max(leading) < 0


def _at(values: Any, place: Place) -> Any:
    return values[place] if place else values
