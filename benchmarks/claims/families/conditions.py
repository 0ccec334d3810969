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

Index = tuple[int, ...]  # an index into a condition's values


@dataclass(frozen=True, eq=False)
class Condition:
    """The relation `left relation right + offset`. With a `modulus`, = means congruence."""

    left: Term
    relation: str
    right: Term = _ZERO
    offset: int = 0
    modulus: int = 0

    @cached_property
    def excess(self) -> Any:
        """The left side minus the right, at each value of the variables."""
        return self.left.values - (self.right.values + self.offset)

    @cached_property
    def holds(self) -> Any:
        """Whether the relation holds, at each value of the variables."""
        return _HOLDS[self.relation](self.excess % self.modulus if self.modulus else self.excess, 0)

    @cached_property
    def text(self) -> str:
        """The condition as it is written in a claim, with its LaTeX between dollars."""
        right = str(self.right + self.offset)
        if not self.modulus:
            return f"${self.left} {self.relation} {right}$"
        if right == "0":
            return f"${self.left}$ is divisible by ${self.modulus}$"
        return rf"${self.left} \equiv {right} \pmod{{{self.modulus}}}$"

    def flipped(self) -> "Condition":
        """Return the inequality with its sign turned round."""
        return replace(self, relation=_FLIPPED[self.relation])

    def distance(self) -> Any:
        """Return how far the sides are from equal. For a congruence, the modulus's missing factor."""
        if not self.modulus:
            return abs(self.excess)
        return self.modulus // _GCD(self.excess, self.modulus)

    def closeness(self, index: Index) -> int:
        """Return the subtlety at one point, by the gap between the sides or the missing factor."""
        left, right = self._sides(index)
        if self.relation == "=" and _at(self.holds, index):
            return BLATANT
        if self.modulus:
            missing = self.modulus // math.gcd(left - right, self.modulus)
            if missing > 4 or missing == self.modulus:
                return BLATANT
            return MODERATE if missing > 2 else SUBTLE
        gap, size = abs(left - right), max(abs(left), abs(right), 1)
        if 5 * gap >= size:
            return BLATANT
        return MODERATE if 25 * gap >= size else SUBTLE

    def outcome(self, index: Index) -> str:
        """Describe the two sides at one point, or the remainder, for a counterexample."""
        left, right = self._sides(index)
        if self.modulus:
            return f"the remainder modulo {self.modulus} is {left % self.modulus}"
        return f"the sides are {left} and {right}"

    def period(self) -> int:
        """Return a congruence's period in n. It exceeds `HORIZON` if a base shares the modulus's factor."""
        terms = self.left.walk()
        bases = [
            subterm.parts[0].values for subterm in terms if subterm.kind == "^" and subterm.parts[1] is n
        ]
        orders = (
            next((e for e in range(1, HORIZON + 1) if pow(base, e, self.modulus) == 1), HORIZON + 1)
            for base in bases
        )
        return math.lcm(self.modulus if terms.count(n) > len(bases) else 1, *orders)

    def _sides(self, index: Index) -> tuple[int, int]:
        left = self.left.values
        if not isinstance(left, int):
            left = np.broadcast_to(left, self.excess.shape)[index] if len(index) > 1 else left[index]
        return left, left - _at(self.excess, index)


def is_decided_within_horizon(conditions: Sequence[Condition]) -> bool:
    """Return whether each way in which the conditions can fall out shows at some n up to `HORIZON`.

    Congruences repeat. Any other excess ends as a polynomial plus at most a multiple of one power b^n, so its
    difference of order `MAX_DEGREE + 1` keeps its sign. If no lower one opposes it, they all do.
    """
    if any(condition.modulus for condition in conditions):
        return (
            math.lcm(*(condition.period() if condition.modulus else HORIZON + 1 for condition in conditions))
            <= HORIZON
        )
    return all(_keeps_its_sign(list(condition.excess[-MAX_DEGREE - 2 :])) for condition in conditions)


def _keeps_its_sign(row: list[int]) -> bool:
    """Return whether the leading forward differences of the values all have one sign."""
    differences = []
    while any(row):
        differences.append(row[0])
        row = [b - a for a, b in pairwise(row)]
    return not differences or min(differences) > 0 or max(differences) < 0


def _at(values: Any, index: Index) -> Any:
    return values[index] if index else values
