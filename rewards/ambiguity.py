"""Golds that can be read in two ways. The grader takes one reading, and `data check` says which."""

import re

from rewards.latex.answers import read
from rewards.latex.scalars import clock_face, is_time_of_day
from rewards.latex.tree import Node
from rewards.notation import digit_groups, with_decimal_points, with_statements_listed

_TWO_NUMBERS = re.compile(r"\$?(?:[a-z] ?= ?)?-?\d+,\d+\$?")
_THOUSANDS_OR_LIST = re.compile(r"\$?(?:[a-z] ?= ?)?-?[1-9]\d{0,2}(?:,[1-9]\d\d)+\$?")
_THOUSANDS = re.compile(r"[1-9]\d{0,2},0\d\d\b")
_SIGNS_OF_AMBIGUITY = re.compile(r"\d[,\-–/]\d|\) ?\(|\d ?: ?\d|\[|log|±|\\pm")


def chosen_reading(gold: str) -> str | None:
    """How a gold with two readings is read, and how to write each. None if the gold has only one."""
    if not _SIGNS_OF_AMBIGUITY.search(gold):
        return None
    if with_decimal_points(gold) != gold:
        return "is read with a decimal comma. Write a decimal as 7.5, and a list as 7, 5"
    if digit_groups(gold):
        return "is read as a date, a range or a score. If it is arithmetic, write its value"
    if with_statements_listed(gold) != gold:
        return "is read as a list of numbered statements. If it is a product, write its value"
    if _THOUSANDS_OR_LIST.fullmatch(gold):
        return "is read as one number. Write a number as 1250, and a list as 1, 250"
    if _TWO_NUMBERS.fullmatch(gold) and not _THOUSANDS.search(gold):
        return "is read as a list. Write a list as 4, 7, and a decimal as 4.7"
    parsed = read(gold)
    if parsed.tree is None:
        return None
    nodes = parsed.tree.walk()
    if clock_face(parsed.tree) and not parsed.has_words():
        reading = "a time of day" if is_time_of_day(parsed.tree) else "a ratio"
        return rf"is read as {reading}. Write a time as 8:20 am, and a ratio as \frac{{2}}{{5}}"
    if "⌊" not in parsed.tokens and r"\floor" not in parsed.tokens and parsed.tree.has("function", "floor"):
        return r"is read with [ ] as a floor. Write \lfloor \rfloor, or round brackets"
    if any(node.kind == "function" and node.text == "log" and len(node.parts) == 1 for node in nodes):
        return r"is read with \log to base e. Write \ln or \log_{10}"
    signs = [node.text for node in nodes if node.kind == "±"]
    if "∓" not in signs and any(node.kind == "brackets" and _free_signs(node) > 1 for node in nodes):
        return "is read with every choice of signs. List the solutions"
    return None


def _free_signs(node: Node) -> int:
    return sum(part.kind == "±" for part in node.walk())
