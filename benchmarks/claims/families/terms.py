"""Integer expressions, each with its LaTeX and its exact values at the first positive integers."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

HORIZON = 60  # n and k run up to this
WIDTH = 12  # and m up to this
MAX_DEGREE = 10


@dataclass(eq=False, slots=True)
class Term:
    """`values` is an int, or an array of Python ints with a column for each n and a row for each m.

    A number of the kind `constant` or `exponent` may be edited, within the `choices` it was drawn from.
    """

    kind: str
    values: Any
    parts: tuple["Term", ...] = ()
    choices: range = range(0)

    def __add__(self, other: "Term | int") -> "Term":
        other = term(other)
        return other if _is(self, 0) else self if _is(other, 0) else _joined("+", self, other)

    def __neg__(self) -> "Term":
        return _joined("-", self)

    def __mul__(self, other: "Term") -> "Term":
        return _joined("*", self, other)

    def __rmul__(self, factor: int) -> "Term":
        size = self if abs(factor) == 1 else term(abs(factor)) * self
        return term(0) if factor == 0 else size if factor > 0 else -size

    def __pow__(self, exponent: "Term | int") -> "Term":
        exponent = term(exponent)
        return term(1) if _is(exponent, 0) else self if _is(exponent, 1) else _joined("^", self, exponent)

    def __abs__(self) -> "Term":
        return _joined("abs", self)

    def __str__(self) -> str:
        match self.kind, self.parts:
            case "+", (first, second):
                return f"{first} + {second}".replace("+ -", "- ")
            case "-", (inner,):
                return f"-{_bracketed(inner)}"
            case "*", (first, second):
                factor = _bracketed(second)
                return _bracketed(first) + (r" \cdot " if factor[0].isdigit() else "") + factor
            case "^", (base, exponent):
                return f"{_bracketed(base)}^{{{exponent}}}"
            case "/", (numerator, denominator):
                return rf"\frac{{{numerator}}}{{{denominator}}}"
            case "abs", (inner,):
                return f"|{inner}|"
            case "sum", (summand, last):
                return rf"\sum_{{k=1}}^{{{last}}} {_bracketed(summand)}"
        return str(self.values) if isinstance(self.values, int) else self.kind

    def walk(self) -> list["Term"]:
        found = [self]
        for own in found:
            found += own.parts
        return found

    def replaced(self, old: "Term", new: "Term") -> "Term":
        if self is old:
            return new
        for place, part in enumerate(self.parts):
            if (changed := part.replaced(old, new)) is not part:
                return _joined(self.kind, *self.parts[:place], changed, *self.parts[place + 1 :])
        return self


n, k = (Term(name, np.arange(1, HORIZON + 1, dtype=object)) for name in "nk")
m = Term("m", np.arange(1, WIDTH + 1, dtype=object)[:, None])


def term(value: Term | int) -> Term:
    return value if isinstance(value, Term) else Term("number", value)


def total(summand: Term, last: Term) -> Term:
    """The sum over k from 1 to `last`."""
    return _joined("sum", summand, last)


def expanded(values: Any) -> Term:
    """The polynomial in n that has these values, by Newton's forward differences."""
    row, leading = list(values[: MAX_DEGREE + 1]), []
    while any(row):
        leading.append(row[0])
        row = [b - a for a, b in pairwise(row)]
    scale = math.factorial(len(leading))
    coefficients: list[int] = []  # of `scale` times the polynomial, the highest first
    for order in reversed(range(len(leading))):
        coefficients = [a - (order + 1) * b for b, a in pairwise([0, *coefficients, 0])]
        coefficients[-1] += leading[order] * scale // math.factorial(order)
    common = math.gcd(scale, *coefficients)
    polynomial = term(0)
    for place, own in enumerate(coefficients, start=1):
        power = len(coefficients) - place
        polynomial += own // common * n**power if power else own // common
    return polynomial if common == scale else _joined("/", polynomial, term(scale // common))


def _joined(kind: str, *parts: Term) -> Term:
    first, last = parts[0].values, parts[-1].values
    match kind:
        case "+":
            values = first + last
        case "-":
            values = -first
        case "*":
            values = first * last
        case "^":
            values = first**last
        case "/":
            values = first // last  # only `expanded` divides, and nothing that it makes is edited
        case "abs":
            values = abs(first)
        case _:
            values = first.cumsum()[last - 1 if isinstance(last, int) else last.astype(int) - 1]
    return Term(kind, values, parts)


def _is(own: Term, value: int) -> bool:
    return own.kind == "number" and bool(own.values == value)


def _bracketed(own: Term) -> str:
    return f"({own})" if own.kind in ("+", "-") else str(own)
