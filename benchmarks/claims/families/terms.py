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
    """An expression in n, m and k, built with Python's operators. `str` gives its LaTeX.

    `values` is an int, or an array of Python ints with a column for each n and a row for each m. A number of
    the kind `constant` or `exponent` may be edited, within the `choices` that it was drawn from.
    """

    kind: str
    values: Any
    parts: tuple["Term", ...] = ()
    choices: range = range(0)

    def __add__(self, other: "Term | int") -> "Term":
        other = term(other)
        if _is_number(self, 0):
            return other
        return self if _is_number(other, 0) else _operation("+", self, other)

    def __neg__(self) -> "Term":
        return _operation("-", self)

    def __mul__(self, other: "Term") -> "Term":
        return _operation("*", self, other)

    def __rmul__(self, factor: int) -> "Term":
        if factor == 0:
            return term(0)
        magnitude = self if abs(factor) == 1 else term(abs(factor)) * self
        return magnitude if factor > 0 else -magnitude

    def __pow__(self, exponent: "Term | int") -> "Term":
        exponent = term(exponent)
        if _is_number(exponent, 0):
            return term(1)
        return self if _is_number(exponent, 1) else _operation("^", self, exponent)

    def __abs__(self) -> "Term":
        return _operation("abs", self)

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
        """Return this term and all the terms within it, breadth first."""
        subterms = [self]
        for subterm in subterms:
            subterms += subterm.parts
        return subterms

    def replaced(self, old: "Term", new: "Term") -> "Term":
        """Return the term with the first use of the object `old` replaced, and its values recomputed."""
        if self is old:
            return new
        for index, part in enumerate(self.parts):
            if (changed := part.replaced(old, new)) is not part:
                return _operation(self.kind, *self.parts[:index], changed, *self.parts[index + 1 :])
        return self


n, k = (Term(name, np.arange(1, HORIZON + 1, dtype=object)) for name in "nk")
m = Term("m", np.arange(1, WIDTH + 1, dtype=object)[:, None])


def term(value: Term | int) -> Term:
    """Return a term as it is, or an int as a number that no corruption edits."""
    return value if isinstance(value, Term) else Term("number", value)


def total(summand: Term, last: Term) -> Term:
    """Return the sum over k from 1 to `last`."""
    return _operation("sum", summand, last)


def expanded(values: Any) -> Term:
    """Return the polynomial in n that has these values, found by Newton's forward differences."""
    row, differences = list(values[: MAX_DEGREE + 1]), []
    while any(row):
        differences.append(row[0])
        row = [b - a for a, b in pairwise(row)]
    scale = math.factorial(len(differences))
    coefficients: list[int] = []  # of `scale` times the polynomial, the highest first
    for order in reversed(range(len(differences))):
        coefficients = [a - (order + 1) * b for b, a in pairwise([0, *coefficients, 0])]
        coefficients[-1] += differences[order] * scale // math.factorial(order)
    common = math.gcd(scale, *coefficients)
    polynomial = term(0)
    for position, coefficient in enumerate(coefficients, start=1):
        power = len(coefficients) - position
        reduced = coefficient // common
        polynomial += reduced * n**power if power else reduced
    return polynomial if common == scale else _operation("/", polynomial, term(scale // common))


def _operation(kind: str, *parts: Term) -> Term:
    """Return the term that applies an operator to the parts, with its values."""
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


def _is_number(candidate: Term, value: int) -> bool:
    return candidate.kind == "number" and bool(candidate.values == value)


def _bracketed(inner: Term) -> str:
    return f"({inner})" if inner.kind in ("+", "-") else str(inner)
