"""Answers that look like arithmetic or lists but are neither: decimal commas, dates and statement numbers."""

import re

from rewards.latex.prose import without_text_commands
from rewards.verdict import unstyled

_LEADING_ZERO = r"-?\d+,0\d|-?0,\d{3,}"  # 3,05 and 0,125
_WITH_A_UNIT = r"-?\d+,\d\d?[ \\~,]*(?:%|(?:text|mathrm)\{[ ~]*(?!or\b|and\b)[A-Za-z]|(?<!\\)[a-z]{2})[^,\d]*"
_DECIMAL = re.compile(rf"\$?(?:{_LEADING_ZERO}|{_WITH_A_UNIT})\$?")
_SEMICOLON_IN_BRACKETS = re.compile(r"[(\[][^()\[\]]*;")  # (0,5; 2)
_BETWEEN_DIGITS = re.compile(r"(?<=\d),(?=\d)")
_STATEMENTS = re.compile(r"(?:\([1-9]\) ?){2,}")
_DIGIT_GROUPS = re.compile(r"[0-9]+(?:[-–][0-9]+)+|[0-9]+/[0-9]+/[0-9]+")


def with_decimal_points(text: str) -> str:
    """The text with a point for the comma of `3,05`, `7,5 cm` and `(0,5; 2)`. `4,7` stays a list."""
    if "," in text and (_DECIMAL.fullmatch(text) or _SEMICOLON_IN_BRACKETS.search(text)):
        return _BETWEEN_DIGITS.sub(".", text)
    return text


def with_statements_listed(text: str) -> str:
    """`1, 3` for `(1)(3)`, which names those of some numbered statements that hold. Other text as it is."""
    bare = unstyled(text)
    return ", ".join(filter(str.isdigit, bare)) if _STATEMENTS.fullmatch(bare) else text


def digit_groups(text: str) -> list[str]:
    """The numbers of a date, a range or a score, such as `3/14/2020` or `3-4-5`, which is no arithmetic."""
    bare = without_text_commands(text).strip("$ ")
    return [group.lstrip("0") for group in re.split("[-–/]", bare)] if _DIGIT_GROUPS.fullmatch(bare) else []
