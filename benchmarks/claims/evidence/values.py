"""The value of a term: an exact rational where that is easy, and otherwise an interval that surely holds it.

Where a term is undefined or too large, an `ArithmeticError` is raised. Sizes are checked before each
operation, so none takes long.
"""

import math
import operator
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import reduce
from typing import Any

from mpmath.ctx_iv import MPIntervalContext

from benchmarks.claims.evidence.formulas import free_variables
from rewards.math.tree import Node

MAX_BITS = 10_000
MAX_TERMS = 2_500
MAX_DEGREE = 16

Value = Any  # an int, a Fraction, or one of mpmath's real or complex intervals
Point = Mapping[str, Value]

INTERVALS = MPIntervalContext()
INTERVALS.prec = 100
_CONSTANTS = {"π": +INTERVALS.pi, "e": +INTERVALS.e}
_LARGEST = INTERVALS.mpf(2) ** MAX_BITS


class OutOfStepsError(Exception):
    """The budget of steps is used up."""


def defined_if(condition: object) -> None:
    """Raise `ArithmeticError` unless the condition holds."""
    if not condition:
        raise ArithmeticError("undefined, or too large")


def is_exact(x: Value) -> bool:
    """Return whether the value is a rational number, and not an interval."""
    return type(x) is int or type(x) is Fraction


def integer(x: Value, least: float = -math.inf, most: float = math.inf) -> int:
    """Return the value, which must be an integer within the limits."""
    defined_if(type(x) is int and least <= x <= most)
    return x


def real_interval(x: Value) -> Value:
    """Return an interval around the value, which must be real."""
    defined_if(not isinstance(x, INTERVALS.mpc))
    return INTERVALS.mpf(x.numerator) / x.denominator if is_exact(x) else x


def combine(operation: Callable[[Value, Value], Value], a: Value, b: Value) -> Value:
    """Apply an arithmetic operator, in intervals unless both values are exact."""
    if type(a) is type(b) or (is_exact(a) and is_exact(b)):
        return operation(a, b)
    return operation(*(real_interval(x) if is_exact(x) else x for x in (a, b)))


def sign(x: Value) -> int:
    """Return −1, 0 or 1, which must be certain."""
    low, high = (x, x) if is_exact(x) else (real_interval(x).a, x.b)
    defined_if(low > 0 or high < 0 or low == high)
    return (low > 0) - (high < 0)


def _divide(a: Value, b: Value) -> Value:
    defined_if(sign(abs(b)))
    return Fraction(a, b) if is_exact(a) and is_exact(b) else combine(operator.truediv, a, b)


def _power(base: Value, exponent: Value) -> Value:
    if type(exponent) is int:
        defined_if(abs(exponent) * (_bits(base) - 1 if is_exact(base) else 1) <= MAX_BITS)
        defined_if(abs(exponent) <= MAX_BITS and (exponent > 0 or sign(abs(base))))  # 0⁰ is a convention
        return base**exponent if exponent >= 0 else _divide(1, base**-exponent)
    if sign(base) == 0 and sign(exponent) > 0:
        return 0
    if is_exact(base) and base > 0 and is_exact(exponent) and exponent.denominator == 2:
        root = Fraction(math.isqrt(base.numerator), math.isqrt(base.denominator))
        if root * root == base:
            return _power(root, exponent.numerator)
    return _exp(_log(base) * real_interval(exponent))


def _exp(x: Value) -> Value:
    defined_if(abs(real_interval(x)).b < MAX_BITS)
    return INTERVALS.exp(real_interval(x))


def _log(x: Value, base: Value = None) -> Value:
    defined_if(sign(x) > 0)
    return INTERVALS.ln(real_interval(x)) if base is None else _divide(_log(x), _log(base))


def _angle(x: Value) -> Value:
    defined_if(abs(real_interval(x)).b < 10**12)
    return real_interval(x)


def _floor(x: Value) -> int:
    defined_if(is_exact(x))
    return math.floor(x)


def _larger(a: Value, b: Value) -> Value:
    return a if sign(combine(operator.sub, a, b)) > 0 else b


def _bits(x: int | Fraction) -> int:
    return max(x.numerator.bit_length(), x.denominator.bit_length())


# By a node's kind, or by its name if it is a function.
_OPERATIONS: Mapping[str, Callable[..., Value]] = {
    "neg": operator.neg,
    "div": _divide,
    "pow": _power,
    "abs": abs,
    "floor": _floor,
    "ceil": lambda x: -_floor(-x),
    "factorial": lambda n: math.factorial(integer(n, 0, 1_000)),
    "binomial": lambda n, k: math.comb(integer(n, 0, 2_000), integer(k, 0)),
    "gcd": lambda a, *rest: integer(math.gcd(*map(integer, (a, *rest))), 1),
    "lcm": lambda a, *rest: integer(math.lcm(*map(integer, (a, *rest))), 1),
    "max": lambda *values: reduce(_larger, values),
    "min": lambda *values: -reduce(_larger, map(operator.neg, values)),
    "exp": _exp,
    "ln": _log,
    "log": _log,
    "sin": lambda x: INTERVALS.sin(_angle(x)),
    "cos": lambda x: INTERVALS.cos(_angle(x)),
    "tan": lambda x: _divide(INTERVALS.sin(_angle(x)), INTERVALS.cos(_angle(x))),
    "arctan": lambda x: INTERVALS.atan2(real_interval(x), 1),
}


class TermEvaluator:
    """Computes terms within a budget of steps. No clock is read, so the same input gives the same result."""

    def __init__(self, steps: float) -> None:
        self._steps_left = steps

    def spend(self, steps: int) -> None:
        """Take steps from the budget, and raise `OutOfStepsError` once it is used up."""
        self._steps_left -= steps
        if self._steps_left < 0:
            raise OutOfStepsError

    def value(self, term: Node, point: Point) -> Value:
        """Return the term's value where its variables have the values in `point`."""
        kind, parts, text = term.kind, term.parts, term.text
        if kind == "variable":
            return point[text] if text in point else _CONSTANTS[text]
        if kind == "number":
            return int(text) if text.isdigit() else self._charged(Fraction(text))
        if kind == "sum":
            return self._fold(operator.add, self._summands(term, point))
        values = [self.value(part, point) for part in parts]
        if kind in ("add", "mul"):
            return self._fold(operator.add if kind == "add" else operator.mul, values)
        return self._charged(_OPERATIONS[text or kind](*values))

    def polynomial(self, term: Node, name: str, point: Point) -> Any:
        """Return the term as a SymPy polynomial in one variable, with small rational coefficients."""
        from sympy import QQ, Poly, Rational, Symbol  # takes half a second, and few statements need it

        self.spend(50)
        if name not in free_variables(term):
            defined_if(is_exact(constant := self.value(term, point)))
            result = Poly([Rational(constant.numerator, constant.denominator)], Symbol("x"), domain=QQ)
        elif term.kind == "variable":
            result = Poly([1, 0], Symbol("x"), domain=QQ)
        else:
            defined_if(term.kind in ("add", "neg", "mul", "pow", "div"))
            parts = [self.polynomial(part, name, point) for part in term.parts]
            if term.kind in ("pow", "div"):
                defined_if(name not in free_variables(term.parts[1]) and not parts[1].is_zero)
            if term.kind == "pow":
                parts = parts[:1] * integer(self.value(term.parts[1], point), 1, MAX_DEGREE)
            if term.kind in ("mul", "pow"):
                defined_if(sum(max(part.degree(), 0) for part in parts) <= MAX_DEGREE)
            operation = {"add": operator.add, "div": Poly.quo}.get(term.kind, operator.mul)
            result = -parts[0] if term.kind == "neg" else reduce(operation, parts)
        defined_if(all(max(abs(c.p), c.q) < 2**128 for c in result.all_coeffs()))
        return result

    def _summands(self, series: Node, point: Point) -> list[Value]:
        """Return the terms of a sum, after a 0, since the sum may be empty."""
        first = integer(self.value(series.parts[0], point))
        last = integer(self.value(series.parts[1], point), first - 1, first + MAX_TERMS)
        self.spend(last - first + 1)
        return [0, *(self.value(series.parts[2], {**point, series.text: k}) for k in range(first, last + 1))]

    def _fold(self, operation: Callable[[Value, Value], Value], values: list[Value]) -> Value:
        total = values[0]
        for x in values[1:]:
            total = self._charged(combine(operation, total, x))
        return total

    def _charged(self, x: Value) -> Value:
        """Charge for a result by its size, and return it as an int if it is a whole Fraction."""
        if type(x) is int:
            bits, steps = x.bit_length(), 1
        elif type(x) is Fraction:
            bits, steps, x = _bits(x), 4, x.numerator if x.denominator == 1 else x
        else:
            defined_if(abs(x).b < _LARGEST)
            bits, steps = 0, 20
        self.spend(steps + bits // 64)
        defined_if(bits <= MAX_BITS)
        return x
