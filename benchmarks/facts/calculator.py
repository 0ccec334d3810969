"""Exact arithmetic and comparisons on a model's text, which is parsed and never run."""

import ast
import operator
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

NUMBER = re.compile(r"(?<![\w.])\d+(?:,\d{3})*(?:\.\d+)?")
# As a value states it: with its sign, and not as part of a time of day or a code.
STATED = re.compile(rf"(?<![\w.:-])-?{NUMBER.pattern}(?![\d:]*:\d)")

_LONGEST = 200
_OPERATIONS: dict[type, Callable[..., Any]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv},
    **{ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge},
    ast.Eq: operator.eq,
    ast.USub: operator.neg,
}


def calculate(text: str) -> str | None:
    """A number, to six decimals, or `true` or `false`. None for anything but + - * / and one comparison."""
    if len(text) > _LONGEST or not re.fullmatch(r"[\d\s.,()+*/<>=×÷−-]+", text):
        return None
    # As strings, 0.1 stays exact and 007 is legal. The brackets keep two of them from joining.
    source = NUMBER.sub(lambda number: f"({number[0].replace(',', '')!r})", text.strip())
    source = re.sub(r"(?<![<>=])=(?!=)", "==", source.translate(str.maketrans("×÷−", "*/-")))
    try:
        match ast.parse(source, mode="eval").body:
            case ast.Compare(left, [sign], [right]):
                return str(_OPERATIONS[type(sign)](_value(left), _value(right))).lower()
            case tree:
                whole, part = divmod(abs(millionths := round(_value(tree) * 10**6)), 10**6)
                return "-" * (millionths < 0) + f"{whole}.{part:06}".rstrip("0").rstrip(".")
    except (SyntaxError, ValueError, KeyError, ZeroDivisionError):
        return None


def _value(tree: ast.expr) -> Fraction:
    match tree:
        case ast.Constant(str(number)):
            return Fraction(number)
        case ast.UnaryOp(sign, operand):
            return _OPERATIONS[type(sign)](_value(operand))
        case ast.BinOp(left, sign, right):
            return _OPERATIONS[type(sign)](_value(left), _value(right))
    raise ValueError("not arithmetic")
