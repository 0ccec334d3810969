"""Decimal commas. `4,7` is a list, and a comma is a decimal point only where the text shows it to be one."""

import re

_LEADING_ZERO = r"-?\d+,0\d|-?0,\d{3,}"  # 3,05 and 0,125
_WITH_A_UNIT = r"-?\d+,\d\d?[ \\~,]*(?:%|(?:text|mathrm)\{[ ~]*(?!or\b|and\b)[A-Za-z]|(?<!\\)[a-z]{2})[^,\d]*"
_DECIMAL = re.compile(rf"\$?(?:{_LEADING_ZERO}|{_WITH_A_UNIT})\$?")
_SEMICOLON_IN_BRACKETS = re.compile(r"[(\[][^()\[\]]*;")  # (0,5; 2)
_BETWEEN_DIGITS = re.compile(r"(?<=\d),(?=\d)")


def with_decimal_points(text: str) -> str:
    """The text with a point for the comma of `3,05`, `7,5 cm` and `(0,5; 2)`."""
    if "," in text and (_DECIMAL.fullmatch(text) or _SEMICOLON_IN_BRACKETS.search(text)):
        return _BETWEEN_DIGITS.sub(".", text)
    return text
