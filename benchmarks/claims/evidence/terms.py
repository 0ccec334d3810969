"""The value of a term at a point, within a budget of steps."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import reduce

from benchmarks.claims.evidence import numbers as num
from benchmarks.claims.evidence.numbers import Number, UndefinedError, inverse, sign, whole
from benchmarks.claims.evidence.tree import Node

MAX_TERMS = 2_500
Point = dict[str, Number]


class ExhaustedError(Exception):
    """The steps are used up."""


def _logarithm(x: Number, base: Number) -> Number:
    value = num.log(x) * inverse(num.log(base))
    if num.is_rational(x) and num.is_rational(base):
        near = Fraction(round(num.enclosed(value).low * 6), 6)
        return near if num.power(base, near) == x else value
    return value


def _binomial(n: Number, k: Number) -> int:
    return math.comb(whole(n, 0, 2_000), whole(k, 0))


def _totient(n: int) -> int:
    return sum(math.gcd(n, k) == 1 for k in range(n))


def _integers(values: tuple[Number, ...]) -> list[int]:
    return [whole(x) for x in values]


FUNCTIONS: dict[str, Callable[..., Number]] = {
    "/": lambda a, b: Fraction(a, b) if type(a) is type(b) is int else a * inverse(b),
    "^": num.power,
    "%": lambda a, b: whole(a, 0) % whole(b, 1),
    "root": lambda x, n: num.root(x, whole(n, 1, 64)),
    "abs": num.absolute,
    "floor": num.floor,
    "ceil": lambda x: -num.floor(-x),
    "factorial": lambda n: math.factorial(whole(n, 0, 1_000)),
    "binomial": _binomial,
    "totient": lambda n: _totient(whole(n, 1, MAX_TERMS)),
    "gcd": lambda *values: whole(math.gcd(*_integers(values)), 1),
    "lcm": lambda *values: whole(math.lcm(*_integers(values)), 1),
    "max": lambda *values: reduce(lambda a, b: a if sign(a - b) > 0 else b, values),
    "min": lambda *values: reduce(lambda a, b: a if sign(a - b) < 0 else b, values),
    "exp": num.exp,
    "ln": num.log,
    "log": _logarithm,
    "sin": num.sin,
    "cos": num.cos,
    "tan": lambda x: num.sin(x) * inverse(num.cos(x)),
    "cot": lambda x: num.cos(x) * inverse(num.sin(x)),
    "sec": lambda x: inverse(num.cos(x)),
    "csc": lambda x: inverse(num.sin(x)),
    "sinh": lambda x: num.monotone(math.sinh, x),
    "cosh": lambda x: (num.exp(x) + num.exp(-x)) * Fraction(1, 2),
    "tanh": lambda x: num.monotone(math.tanh, x),
    "arcsin": lambda x: num.monotone(math.asin, x),
    "arccos": lambda x: num.monotone(math.acos, x, 1),
    "arctan": lambda x: num.monotone(math.atan, x),
    "Re": lambda z: num.complex_parts(z)[0],
    "Im": lambda z: num.complex_parts(z)[1],
    "conjugate": lambda z: num.Surd(z.a, -z.b, -1) if num.is_complex(z) else z,
}
CONSTANTS: Point = {"π": num.PI, "e": num.E, "i": num.UNIT}


class Calculator:
    """A step is about a microsecond. Where there is no value, an `ArithmeticError` is raised."""

    def __init__(self, steps: int) -> None:
        self.steps = steps

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise ExhaustedError

    def value(self, term: Node, point: Point) -> Number:
        kind, parts, name = term
        if kind == "number":
            return name
        if kind == "variable":
            return point[name]
        if kind == "+" or kind == "*":
            result = self.value(parts[0], point)
            for part in parts[1:]:
                other = self.value(part, point)
                result = self._counted(result + other if kind == "+" else result * other)
            return result
        if kind == "sum" or kind == "prod":
            return self._series(term, point)
        values = [self.value(part, point) for part in parts]
        if kind == "totient":
            self.spend(whole(values[0], 1, MAX_TERMS) // 4)
        elif kind == "divisor":  # whether a sum over divisors has this term
            return int(whole(values[1], 1) % values[0] == 0)
        self.spend(1 if type(values[0]) is int else 4)
        return self._counted(FUNCTIONS[kind](*values))

    def _counted(self, x: Number) -> Number:
        if type(x) is Fraction and x.denominator == 1:
            x = x.numerator
        size = x.bit_length() if type(x) is int else num.bits(x)
        self.spend((1 if type(x) is int else 4 if type(x) is Fraction else 12) + size // 64)
        if size > num.MAX_BITS:
            raise UndefinedError
        return x

    def _series(self, series: Node, point: Point) -> Number:
        first = whole(self.value(series.parts[0], point))
        (index,), point, total = series.binds(), dict(point), int(series.kind == "prod")
        least = first if index == "…" else first - 1  # Σ may be empty, but dots stand for something
        last = whole(self.value(series.parts[1], point), least, first + MAX_TERMS)
        for point[index] in range(first, last + 1):
            self.spend(1)
            if len(series.parts) == 3 or self.value(series.parts[3], point):
                term = self.value(series.parts[2], point)
                total = self._counted(total + term if series.kind == "sum" else total * term)
        return total
