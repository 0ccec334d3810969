"""Evaluating an expression at a sample point: as an exact fraction where possible, or else to 100 digits.

Sizes are checked before each operation, so no expression takes long.
"""

import math
import threading
import zlib
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import lru_cache, reduce
from typing import Any

import mpmath

from rewards.math.tree import Node, UndecidedError

Value = Any  # a Fraction, or one of mpmath's real or complex numbers
Point = int | tuple[tuple[str, Fraction], ...]  # one of the `POINTS` fixed points, or each variable's value

POINTS = 12
MAX_BITS = 50_000

_MP = mpmath.MPContext()
_MP.dps = 100  # a sum may lose 38 digits, and 45 are compared
_PRECISION_LOCK = threading.Lock()  # mpmath's functions raise the precision while they work
_NOISE = _MP.mpf(10) ** -48
_NEGLIGIBLE = _MP.mpf(10) ** -38
_EXACT_BITS = 130
_CONSTANTS = {"π": +_MP.pi, "e": +_MP.e, "i": _MP.j, "∞": _MP.inf}
# These letters count things. Their values cover every remainder of 12, for the sake of floors and signs.
COUNTS = {
    "n": (19, 12, 5, 2, 33, 10, 1, 16, 3, 102, 1007, 8),
    "m": (11, 5, 8, 1, 14, 4, 6, 7, 9, 39, 312, 22),
    "k": (5, 3, 2, 7, 12, 9, 1, 4, 10, 30, 107, 8),
}
_SCALES = (3, 1, 1, 10, 30, 3, 1000, 10, 1, 3, 10, 1)
_FIRST_SIGNED = 8


def evaluate(node: Node, point: Point = 0) -> Value | None:
    """Return the expression's value at a point, or None where it is undefined.

    Raise `UndecidedError` if it is too large to compute.
    """
    result = _cached_value(node, point)
    if result is UndecidedError:
        raise UndecidedError("too large to evaluate")
    return result


def samples(node: Node) -> Iterator[Value | None]:
    """Yield the value at each of the fixed points, with None where it is undefined or too large."""
    for point in range(POINTS):
        result = _cached_value(node, point)
        yield None if result is UndecidedError else result


def equal(a: Value, b: Value) -> bool:
    """Return whether two values are equal: exactly for fractions, and otherwise to 45 digits."""
    if isinstance(a, Fraction) and isinstance(b, Fraction):
        return a == b
    a, b = inexact(a), inexact(b)
    return a == b or (_MP.isfinite(a + b) and abs(a - b) <= _NOISE * 1000 * abs(a))


def inexact(x: Value) -> Value:
    """Convert a fraction to an mpmath number, and return any other value as it is."""
    return _MP.mpf(x.numerator) / x.denominator if isinstance(x, Fraction) else x


def is_real(x: Value | None) -> bool:
    """Return whether this is a real value, and not complex or None. Infinity counts as real."""
    return isinstance(x, Fraction | _MP.mpf)


def fingerprint(x: Value) -> str:
    """Return text that is the same for equal values, to use as a key."""
    if isinstance(x, _MP.mpc):
        return f"{fingerprint(x.real)}+{fingerprint(x.imag)}i"
    if not isinstance(x, Fraction):
        near = float(x)
        simple = Fraction(near).limit_denominator(10**4) if abs(near) < 1e9 else None
        if simple is None or abs(simple - near) > abs(near) * 1e-15 or not equal(x, simple):
            return _MP.nstr(x, 30)
        x = simple
    return f"{x.numerator:x}/{x.denominator:x}"  # Python refuses to write long integers in decimal


@lru_cache(maxsize=8192)
def _cached_value(node: Node, point: Point) -> Value | None:
    """Evaluate, and return the class `UndecidedError` in place of raising it, so that this is cached too."""
    try:
        with _PRECISION_LOCK:
            return _Evaluation(point, bool(node.variables())).of(node)
    except (ArithmeticError, ValueError):
        return None
    except (UndecidedError, TypeError):
        return UndecidedError


def sample(name: str, point: int) -> Fraction:
    """Return the value that a variable has at one of the fixed points. It depends only on the name."""
    if name in COUNTS:
        return Fraction(COUNTS[name][point])
    size = Fraction(zlib.crc32(f"{point}{name}{name}".encode(errors="replace")) % 3701 * 2 + 701, 8192)
    # All are negative at one point, and at the later ones neighbouring letters take different signs.
    bit = point - _FIRST_SIGNED - 1
    negative = bit == -1 or (bit >= 0 and sum(map(ord, name)) >> bit & 1)
    return size * _SCALES[point] * (-1 if negative else 1)


class _Evaluation:
    """The evaluation of one tree at one point.

    Its methods raise `ValueError` or `ArithmeticError` for an undefined value, and `UndecidedError` for one
    that is too large or would lose digits.
    """

    def __init__(self, point: Point, has_variables: bool) -> None:
        self._index, self._given = (point, {}) if isinstance(point, int) else (0, dict(point))
        self._has_variables = has_variables
        self._max_bits = MAX_BITS // POINTS if has_variables else MAX_BITS

    def of(self, node: Node) -> Value:
        parts = [self.of(part) for part in node.parts]
        match node.kind:
            case "number":
                return Fraction(int(node.text) if node.text.isdigit() else node.text)
            case "variable":
                return self._given[node.text] if node.text in self._given else sample(node.text, self._index)
            case "constant":
                return _CONSTANTS[node.text]
            case "neg":
                return -parts[0]
            case "add":
                return reduce(self._add, parts)
            case "mul":
                return reduce(self._multiply, parts)
            case "div":
                return self._multiply(parts[0], 1 / parts[1])
            case "%":
                return parts[0] / 100
            case "°":
                return self._multiply(parts[0], _MP.pi / 180)
            case "pow":
                return self._power(*parts)
            case "function":
                return self._function(node.text, parts)
            case "call":  # an unknown function, for which any fixed one without symmetries can stand
                shift = sample(node.text + "()", self._index)
                return reduce(lambda x, y: self._add(1 / self._add(x, y), shift), parts, shift)
        raise UndecidedError(f"a {node.kind} is not a number")

    def _add(self, a: Value, b: Value) -> Value:
        if isinstance(a, Fraction) and isinstance(b, Fraction):
            return self._bounded(a + b)
        if a == 0 or b == 0:
            return b if a == 0 else a
        a, b = self._inexact(a), self._inexact(b)
        small, large = sorted((abs(a), abs(b)))
        if small < large * _NEGLIGIBLE and large != _MP.inf:
            raise UndecidedError("the smaller term would be lost")
        return _without_noise(a + b, large)

    def _multiply(self, a: Value, b: Value) -> Value:
        if isinstance(a, Fraction) and isinstance(b, Fraction):
            return self._bounded(a * b)
        return _without_noise(self._inexact(a) * self._inexact(b))

    def _power(self, base: Value, exponent: Value) -> Value:
        if base == 0 and exponent == 0:
            raise ValueError("undefined")
        exact = isinstance(base, Fraction)
        if isinstance(exponent, Fraction) and exponent.denominator == 1 and exact:
            bits = math.log2(max(abs(base.numerator), base.denominator))
            if bits and abs(exponent) > self._max_bits / bits:
                raise UndecidedError("too large")
            return base**exponent.numerator
        if abs(exponent) > MAX_BITS:
            raise UndecidedError("too large")
        if isinstance(exponent, Fraction) and exponent.denominator % 2 and is_real(base) and base < 0:
            return self._power(-base, exponent) * (-1) ** (exponent.numerator % 2)  # the real root
        if base == -1 and self._has_variables:
            return _without_noise(_MP.expjpi(inexact(exponent)))
        return self._apply_inexact(_MP.power, [base, exponent])

    def _function(self, name: str, arguments: list[Value]) -> Value:
        whole = all(isinstance(x, Fraction) and x.denominator == 1 for x in arguments)
        few_factors = name == "binomial" and whole and abs(arguments[-1]) < 50 and abs(arguments[0]) < 10**30
        if name in _FAST_GROWING and max(abs(inexact(x)) for x in arguments) > 4000 and not few_factors:
            raise UndecidedError("too large")
        if whole and name in _WHOLE:
            return self._bounded(Fraction(_WHOLE[name](*map(int, arguments))))
        if name in ("max", "min"):
            return (max if name == "max" else min)(arguments, key=inexact)
        if name in _EXACT and isinstance(arguments[0], Fraction):
            return Fraction(_EXACT[name](*arguments))
        if name in ("gcd", "lcm", "fac2") or (
            name[:2] not in ("ln", "lo", "lg") and abs(arguments[0]) > 10**9
        ):
            raise UndecidedError(f"{name} of such a number")
        name = {"abs": "fabs", "lg": "log10"}.get(name, name.replace("arc", "a"))
        result = self._apply_inexact(getattr(_MP, name), arguments)
        if name in ("sin", "cos", "tan", "cot", "sec", "csc"):
            if abs(result) * _NEGLIGIBLE > 1:
                raise ZeroDivisionError("a pole")
            return _without_noise(inexact(result), abs(inexact(arguments[0])))
        return result

    def _apply_inexact(self, function: Callable[..., Value], arguments: list[Value]) -> Value:
        result = function(*map(self._inexact, arguments))
        if self._has_variables and not is_real(result) and all(map(is_real, arguments)):
            raise ValueError("this point is outside the domain")
        if not _MP.isfinite(result):
            raise ValueError("undefined")
        return _without_noise(result)

    def _bounded(self, x: Fraction) -> Fraction:
        if _bits(x) > self._max_bits:
            raise UndecidedError("too large")
        return x

    def _inexact(self, x: Value) -> Value:
        if isinstance(x, Fraction) and not self._has_variables and _bits(x) > _EXACT_BITS:
            raise UndecidedError("digits would be lost")
        return inexact(x)


_FAST_GROWING = ("factorial", "fac2", "binomial", "exp", "sinh", "cosh")
_EXACT: dict[str, Callable[..., Any]] = {"abs": abs, "floor": math.floor, "ceil": math.ceil}
_WHOLE: dict[str, Callable[..., int]] = {
    "factorial": math.factorial,
    "fac2": lambda n: math.prod(range(n, 0, -2)),
    "binomial": lambda n, k: math.comb(n, k) if n >= 0 else math.comb(k - n - 1, k) * (-1) ** k,
    "gcd": math.gcd,
    "lcm": math.lcm,
}


def _bits(x: Fraction) -> int:
    return max(x.numerator.bit_length(), x.denominator.bit_length())


def _without_noise(x: Value, scale: Value = 0) -> Value:
    """Remove rounding noise from a result of operands of size `scale`, and make it exact if it is whole."""
    if isinstance(x, _MP.mpf) and 1e-6 < float(x) % 1 < 1 - 1e-6 and float(scale) < 1e20:
        return x
    if _MP.isnan(x):
        raise ValueError("undefined")
    if _MP.isinf(x):
        return x
    if x and abs(_MP.mag(x)) > MAX_BITS:
        raise UndecidedError("too large")
    noise = max(scale, abs(x)) * _NOISE
    if abs(x.imag) > noise:
        return x if abs(x.real) > noise else _MP.mpc(0, x.imag)
    nearest = _MP.nint(x.real)
    return Fraction(int(nearest)) if abs(x.real - nearest) <= noise < 1e-20 else x.real
