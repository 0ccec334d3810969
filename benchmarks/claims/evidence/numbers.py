"""Numbers that never mislead: exact where they can be, and otherwise enclosed in an interval."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

MAX_BITS = 10_000
Number = Any  # int, Fraction, Surd or Interval: mypy cannot follow arithmetic that mixes them


class UndefinedError(ArithmeticError):
    """There is no value here, or none that everyone agrees on, or none that can be had cheaply."""


def need(condition: object) -> None:
    if not condition:
        raise UndefinedError


class _Arithmetic:
    def __radd__(self: Number, other: Number) -> Number:
        return self + other

    def __rmul__(self: Number, other: Number) -> Number:
        return self * other

    def __neg__(self: Number) -> Number:
        return self * -1

    def __sub__(self: Number, other: Number) -> Number:
        return self + -other

    def __rsub__(self: Number, other: Number) -> Number:
        return -self + other


class Interval(_Arithmetic):
    """The ends move outwards by some 45 units in the last place, far more than libm's functions err."""

    def __init__(self, *values: float) -> None:
        low, high = min(values), max(values)
        self.low, self.high = low - abs(low) * 1e-14 - 1e-300, high + abs(high) * 1e-14 + 1e-300
        need(math.isfinite(self.high - self.low))

    def __add__(self, other: Number) -> Number:
        if is_complex(other):
            return other + self
        other = enclosed(other)
        return Interval(self.low + other.low, self.high + other.high)

    def __mul__(self, other: Number) -> Number:
        if is_complex(other) or other == 0:
            return other and other * self
        other = enclosed(other)
        return Interval(*(a * b for a in (self.low, self.high) for b in (other.low, other.high)))


class Surd(_Arithmetic):
    """a + b√d with a and b rational, b ≠ 0 and d no square; or a + bi, with any real a and b, for d = −1."""

    def __init__(self, a: Number, b: Number, d: int) -> None:
        self.a, self.b, self.d = a, b, d

    def _terms(self, other: Number) -> tuple[Number, Number] | None:
        if type(other) is Surd and other.d == self.d:
            return other.a, other.b
        return (other, 0) if self.d < 0 or is_rational(other) else None

    def __add__(self, other: Number) -> Number:
        if terms := self._terms(other):
            return surd(self.a + terms[0], self.b + terms[1], self.d)
        return other + self if is_complex(other) else enclosed(self) + other

    def __mul__(self, other: Number) -> Number:
        if terms := self._terms(other):
            a, b = terms
            return surd(self.a * a + self.b * b * self.d, self.a * b + self.b * a, self.d)
        if type(other) is Surd and other.d > 0 and self.a == other.a == 0:
            return self.b * other.b * root(self.d * other.d, 2)
        return other * self if is_complex(other) else enclosed(self) * other


def surd(a: Number, b: Number, d: int) -> Number:
    return a if b == 0 else Surd(a, b, d)


def is_rational(x: Number) -> bool:
    return type(x) is int or type(x) is Fraction


def is_complex(x: Number) -> bool:
    return type(x) is Surd and x.d < 0


def complex_parts(x: Number) -> tuple[Number, Number]:
    return (x.a, x.b) if is_complex(x) else (x, 0)


def enclosed(x: Number) -> Interval:
    if is_complex(x):
        raise UndefinedError
    if type(x) is Surd:
        return Interval(math.sqrt(x.d)) * x.b + x.a
    return x if type(x) is Interval else Interval(float(x))


def bits(x: Number) -> int:
    if is_rational(x):
        return x.numerator.bit_length() + x.denominator.bit_length()
    return bits(x.a) + bits(x.b) if type(x) is Surd else 1


def whole(x: Number, least: float = -math.inf, most: float = math.inf) -> int:
    if not is_rational(x) or x.denominator != 1 or not least <= x <= most:
        raise UndefinedError
    return x.numerator


def sign(x: Number) -> int:
    if is_rational(x):
        return (x.numerator > 0) - (x.numerator < 0)
    if type(x) is Surd and x.d > 0:
        return sign(x.a if x.a * x.a > x.b * x.b * x.d else x.b)
    if (x := enclosed(x)).low <= 0 <= x.high:
        raise UndefinedError
    return 1 if x.low > 0 else -1


def floor(x: Number) -> int:
    if is_rational(x):
        return math.floor(x)
    if math.floor((x := enclosed(x)).low) != math.floor(x.high):
        raise UndefinedError
    return math.floor(x.low)


def inverse(x: Number) -> Number:
    if is_rational(x):
        return Fraction(x.denominator, x.numerator)
    if type(x) is Surd:
        return Surd(x.a, -x.b, x.d) * inverse(x.a * x.a - x.b * x.b * x.d)
    sign(x)
    return Interval(1 / x.low, 1 / x.high)


def absolute(x: Number) -> Number:
    if is_complex(x):
        return root(x.a * x.a + x.b * x.b, 2)
    return Interval(0, -x.low, x.high) if type(x) is Interval and x.low <= 0 <= x.high else x * sign(x)


def power(x: Number, y: Number) -> Number:
    if not is_rational(y) or y.denominator > 12:
        return 0 if x == 0 and sign(y) > 0 else exp(y * log(x))
    if (x == 0 and y <= 0) or (y.denominator > 1 and sign(x) < 0):
        raise UndefinedError
    x, n = root(x if y >= 0 else inverse(x), y.denominator), abs(y.numerator)
    if x not in (0, 1, -1) and max(bits(x) - 1, 1) * n > 2 * MAX_BITS:
        raise UndefinedError
    if is_rational(x):
        return x**n
    result = 1
    for digit in f"{n:b}":
        result = result * result * x if digit == "1" else result * result
    return result


def root(x: Number, n: int) -> Number:
    if n == 1 or x == 0:
        return x
    if sign(x) < 0:
        need(n % 2)
        return -root(-x, n)
    if is_rational(x) and n == 2:
        square, d = 1, x.numerator * x.denominator
        if (exact := math.isqrt(d)) ** 2 == d:
            return Fraction(exact, x.denominator)
        for p in (2, 3, 5, 7):  # so that √8 and √2 meet
            while d % (p * p) == 0 and square < 2**32:
                square, d = square * p, d // (p * p)
        return Surd(0, Fraction(square, x.denominator), d)
    if is_rational(x) and (near := Fraction(*(round(k ** (1 / n)) for k in x.as_integer_ratio()))) ** n == x:
        return near
    return exp(log(x) * Fraction(1, n))


def monotone(function: Callable[[float], float], x: Number, at: int = 0, gives: int = 0) -> Number:
    if x == at:
        return gives
    try:
        return Interval(function((x := enclosed(x)).low), function(x.high))
    except ValueError:
        raise UndefinedError from None


def exp(x: Number) -> Number:
    return exp(x.a) * surd(cos(x.b), sin(x.b), -1) if is_complex(x) else monotone(math.exp, x, 0, 1)


def log(x: Number) -> Number:
    return monotone(math.log, x, 1, 0)


def _wave(function: Callable[[float], float], x: Interval) -> Interval:
    """The slope of a sine is at most 1."""
    middle, width = function(x.low), x.high - x.low + 1e-15
    return Interval(middle - width, middle + width)


def sin(x: Number) -> Number:
    return 0 if x == 0 else _wave(math.sin, enclosed(x))


def cos(x: Number) -> Number:
    return 1 if x == 0 else _wave(math.cos, enclosed(x))


def shown(x: Number) -> str:
    if is_rational(x):
        text = str(x)
        return text if len(text) <= 40 else f"{text[:12]}…{text[-12:]} ({len(text)} characters)"
    if type(x) is Interval:
        return f"about {0 if x.low <= 0 <= x.high else (x.low + x.high) / 2:.12g}"
    factor = {"1": "", "-1": "-"}.get(b := shown(x.b), b if type(x.b) is int or b.isdigit() else f"({b})")
    last = factor + ("i" if x.d < 0 else f"√{shown(x.d)}")
    return last if x.a == 0 else f"{shown(x.a)} + {last}".replace("+ -", "- ")


PI, E, UNIT = Interval(math.pi), Interval(math.e), Surd(0, 1, -1)
