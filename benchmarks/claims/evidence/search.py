"""Deciding a claim by trying values of its variables.

A truth has five degrees, of which only the outer two are certain. Negation changes its sign, `and` is the
minimum and `or` the maximum. A search that finds nothing is `UNLIKELY`, unless its values stood for all
others.
"""

import math
import operator
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import count, islice

from benchmarks.claims.evidence.formulas import COMPARISONS, ORDERS, free_variables
from benchmarks.claims.evidence.values import (
    INTERVALS,
    Point,
    TermEvaluator,
    Value,
    combine,
    defined_if,
    integer,
    is_exact,
    real_interval,
    sign,
)
from rewards.math.tree import Node

FALSE, UNLIKELY, UNKNOWN, LIKELY, TRUE = range(-2, 3)

_POINTS = 128  # shared among the variables
_FEWEST_VALUES, _MOST_VALUES = 3, 64  # of one variable
_LARGEST_RANGE = 1_000
_LONGEST_PERIOD = 600
_CONNECTIVES = ("not", "and", "or", "iff")
_ALLOWED_SIGNS = {"<": [-1], "≤": [-1, 0], ">": [1], "≥": [0, 1], "=": [0], "≠": [-1, 1]}
# Plain values come first, for a witness that is easy to check.
_SIZES = "1 2 1/2 1/3 3 1/10 10 1/4 3/2 4 2/3 5 3/4 6 7 8 9 9/10 11/10 5/2 1/100 100 1/1000 1000"
_OFFSETS = [Fraction(0), *(side * Fraction(size) for size in _SIZES.split() for side in (1, -1))]
_COMPLEX = [0, 1, INTERVALS.mpc(0, 1), -1, INTERVALS.mpc(1, 1), 2, INTERVALS.mpc(3, -4), INTERVALS.mpc(-2, 1)]
_NOUNS = {"integer": "an integer", "natural": "a natural number", "perfect_square": "a perfect square"}


class CounterexampleSearch(TermEvaluator):
    """Decides one claim within a budget of steps. A variable in `pinned` is tried at that value alone."""

    def __init__(self, claim: Node, steps: float, pinned: Point | None = None) -> None:
        super().__init__(steps)
        variables = sum(part.kind == "some" and bool(part.text) for part in claim.walk())
        self._width = min(max(round(_POINTS ** (1 / max(variables, 1))), _FEWEST_VALUES), _MOST_VALUES)
        self._pinned = pinned or {}
        self._points_tested = 0

    def truth(self, claim: Node, point: Point) -> int:
        """Return the claim's degree of truth. An undefined part raises, even where others would decide."""
        kind, parts = claim.kind, claim.parts
        self.spend(1)
        if kind == "some":
            return self._find_example(claim, point)[0]
        if kind == "not":
            tested, truth = self._points_tested, -self.truth(parts[0], point)
            # "For all" was not seen to hold if no value met its hypotheses, or it was undefined at each.
            is_vacuous = truth == LIKELY and parts[0].kind == "some" and tested == self._points_tested
            return UNKNOWN if is_vacuous else truth
        if kind in _CONNECTIVES:
            truths = [self.truth(part, point) for part in parts]
            if kind == "iff":
                return max(min(truths), -max(truths))
            return max(truths) if kind == "or" else min(truths, default=TRUE)
        if kind == "irreducible":
            return FALSE if self._proper_factor(claim, point) else TRUE
        values = [self.value(part, point) for part in parts]
        if kind in COMPARISONS:
            return self._compare(kind, combine(operator.sub, *values))
        if kind == "natural" and values[0] == 0:  # writers differ
            return UNKNOWN
        return TRUE if self._has_property(kind, *values) else FALSE

    def explain(self, claim: Node, point: Point) -> tuple[Point, str]:
        """Return the values of the variables that decide a certain claim, and the fact that holds there."""
        kind, parts = claim.kind, claim.parts
        if kind == "some":
            truth, example = self._find_example(claim, point)
            if truth == TRUE:
                return self.explain(parts[-1], example)
            return (point, f"no value of {claim.text} fits") if claim.text else self.explain(parts[-1], point)
        if kind == "not":
            return self.explain(parts[0], point)
        if kind in _CONNECTIVES:
            truth = self.truth(claim, point)
            if (kind, truth) in (("and", FALSE), ("or", TRUE)):  # then one part decides it
                return self.explain([part for part in parts if self.truth(part, point) == truth][-1], point)
            return point, "; ".join(self.explain(part, point)[1] for part in parts)
        if kind == "irreducible":
            factor = self._proper_factor(claim, point) or "no polynomial of lower degree"
            return point, f"{factor} is a factor"
        holds = self.truth(claim, point) > UNKNOWN
        a, *rest = (show(self.value(part, point)) for part in parts)
        if kind == "divides":
            return point, f"{a} {'divides' if holds else 'does not divide'} {rest[0]}"
        if kind in COMPARISONS:
            return point, f"{a} {kind} {rest[0]}{'' if holds else ' is false'}"
        return point, f"{a} is {'' if holds else 'not '}{_NOUNS.get(kind, kind)}"

    def _compare(self, relation: str, difference: Value) -> int:
        """Return the truth of a comparison, given its left side minus its right."""
        if not is_exact(difference):
            self.spend(20)
        if relation not in ORDERS:
            difference = abs(difference)  # which may be complex
        with suppress(ArithmeticError):
            return TRUE if sign(difference) in _ALLOWED_SIGNS[relation] else FALSE
        defined_if(abs(real_interval(difference)).b < 1e-15)  # then the sides are probably equal
        return LIKELY if 0 in _ALLOWED_SIGNS[relation] else UNLIKELY

    def _has_property(self, kind: str, x: Value, multiple: Value = None) -> bool:
        if kind in ("complex", "unstated") or (kind == "real" and not isinstance(x, INTERVALS.mpc)):
            return True
        defined_if(is_exact(x))
        if kind in ("rational", "integer", "natural"):
            return kind == "rational" or (type(x) is int and (kind == "integer" or x > 0))
        n = integer(x)
        if kind == "divides":
            return integer(multiple) % n == 0
        if kind in ("even", "odd"):
            return n % 2 == (kind == "odd")
        if kind == "perfect_square":
            return n >= 0 and math.isqrt(n) ** 2 == n
        from sympy import isprime

        self.spend(10)
        is_prime = isprime(integer(abs(n), 0, 2**64))  # up to there, its answer is certain
        defined_if(n >= 0 or (kind == "prime" and not is_prime))  # in a ring, −3 is prime
        return is_prime if kind == "prime" else n > 1 and not is_prime

    def _proper_factor(self, claim: Node, point: Point) -> str:
        """Return a factor of lower degree of the claim's polynomial, or "" if it is irreducible."""
        polynomial = self.polynomial(claim.parts[0], claim.text, point)
        self.spend(2_000)
        defined_if(_has_integer_coefficients(polynomial))
        polynomial = polynomial.to_ring()
        if modulus := integer(self.value(claim.parts[1], point), 0, 10_000):
            defined_if(self._has_property("prime", modulus))
            polynomial = polynomial.set_modulus(modulus)
        else:
            defined_if(polynomial.content() == 1)  # 2x + 2 is irreducible over ℚ, and not over ℤ
        defined_if(polynomial.degree() > 0)
        factor = polynomial.factor_list()[1][0][0]
        return str(factor.as_expr()).replace("**", "^") if factor.degree() < polynomial.degree() else ""

    def _find_example(self, claim: Node, point: Point) -> tuple[int, Point]:
        """Return how true it is that a value satisfies all the claim's parts, and the point if one does."""
        values, complete = self._candidates(claim, point)
        best, example = self._try(claim, point, values, complete)
        is_lone_integer = claim.parts[0].kind == "integer" and not point and not self._pinned
        if best != TRUE and not complete and is_lone_integer:
            with suppress(ArithmeticError):
                best, example = self._try(claim, point, self._representatives(claim), complete=True)
        return best, example

    def _try(self, claim: Node, point: Point, values: Iterable[Value], complete: bool) -> tuple[int, Point]:
        """Try the values in turn, until one is an example or enough have met the hypotheses."""
        *hypotheses, last = claim.parts
        best, admitted = FALSE if complete else UNLIKELY, 0
        for value in values:
            here, truth = {**point, claim.text: value} if claim.text else point, TRUE
            try:
                for hypothesis in hypotheses:
                    if (truth := min(truth, self.truth(hypothesis, here))) < UNKNOWN:
                        break
                else:
                    admitted += 1
                    truth = min(truth, self.truth(last, here))
                    self._points_tested += last.kind != "some"
            except ArithmeticError:
                truth = UNLIKELY
            if truth == TRUE:
                return TRUE, here
            best = max(best, truth)
            if admitted == self._width and not complete:
                break
        return best, point

    def _candidates(self, claim: Node, point: Point) -> tuple[Iterable[Value], bool]:
        """Return the values to try for the claim's variable, and whether they are all that it can have."""
        name, domain = claim.text, claim.parts[0].kind
        if not name:
            return [None], True
        if name in self._pinned:
            return [self._pinned[name]], False
        if domain == "complex":
            return _COMPLEX, False
        lows: list[Value] = [1] if domain == "unstated" else []
        highs: list[Value] = []
        for condition in (part for part in claim.parts if part.kind in ORDERS):
            self.spend(4)
            smaller, larger = condition.parts if condition.kind in "<≤" else reversed(condition.parts)
            for side, other, bounds in ((larger, smaller, lows), (smaller, larger, highs)):
                if (side.kind, side.text) == ("variable", name) and name not in free_variables(other):
                    with suppress(ArithmeticError):
                        if is_exact(bound := self.value(other, point)):
                            bounds.append(bound)
        if domain in ("real", "rational"):
            origin = max(lows, default=min(highs, default=0))
            return (x.numerator if x.denominator == 1 else x for x in (origin + o for o in _OFFSETS)), False
        low, high = math.ceil(max(lows)) if lows else None, math.floor(min(highs)) if highs else None
        if domain == "integer" and low is not None and high is not None and high - low < _LARGEST_RANGE:
            return _outwards(low, high), True
        return islice(_outwards(low, high), 8 * self._width), False

    def _representatives(self, claim: Node) -> list[int]:
        """Return integers that stand for all, if the claim only compares polynomials and takes remainders.

        A polynomial changes its sign only at a root, and its remainders repeat. So one period on each side
        of every root shows each way in which the conditions can fall out.
        """
        period, roots = 1, []
        for atom in _atoms(claim.parts):
            if claim.text not in free_variables(atom):
                continue
            if atom.kind in COMPARISONS:
                left, right = (self.polynomial(side, claim.text, {}) for side in atom.parts)
                self.spend(500)
                roots += [math.floor(low) for (low, _), _ in (left - right).intervals(eps=1, fast=True)]
                continue
            defined_if(atom.kind in ("integer", "natural", "odd", "even", "divides"))
            defined_if(atom.kind != "natural" or atom.parts[0].kind == "variable")
            defined_if(_has_integer_coefficients(self.polynomial(atom.parts[-1], claim.text, {})))
            modulus = 2 if atom.kind in ("odd", "even") else 1
            if atom.kind == "divides":
                defined_if(claim.text not in free_variables(atom.parts[0]))
                modulus = integer(self.value(atom.parts[0], {}))
            period = integer(math.lcm(period, modulus), 1, _LONGEST_PERIOD)
        return sorted({n for root in roots or [0] for n in range(root - period, root + period + 3)}, key=abs)


def show(x: Value) -> str:
    """Write a value for a witness: exactly if it is short and rational, and otherwise to six digits."""
    if isinstance(x, INTERVALS.mpc):
        return f"({show(x.real)} + {show(x.imag)}i)".replace("+ -", "- ")
    if is_exact(x) and len(text := str(x)) <= 40:
        return text
    x = real_interval(x)
    digits = INTERVALS.nstr(x.mid, 6).strip("[]").partition(",")[0].removesuffix(".0")
    return digits if x.a == x.b and x.a == INTERVALS.mpf(digits) else f"≈{digits}"


def _outwards(low: int | None, high: int | None) -> Iterator[int]:
    """Yield the integers within the bounds, outwards from the one that is nearest to 0."""
    start = max(low or 0, 0) or min(high or 0, 0)
    for step in count():
        pair = dict.fromkeys((start + step, start - step))
        inside = [n for n in pair if (low is None or low <= n) and (high is None or n <= high)]
        if not inside:
            return
        yield from inside


def _atoms(claims: Iterable[Node]) -> Iterator[Node]:
    for claim in claims:
        if claim.kind in _CONNECTIVES or (claim.kind == "some" and not claim.text):
            yield from _atoms(claim.parts)
        else:
            yield claim


def _has_integer_coefficients(polynomial: Value) -> bool:
    return all(coefficient.q == 1 for coefficient in polynomial.all_coeffs())
