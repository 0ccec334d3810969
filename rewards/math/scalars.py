"""Whether two single values are equal: numbers, formulas, percentages, angles and quantities."""

import math
from fractions import Fraction

from rewards.math.formulas import constant_value, drops_an_absolute_value, same_formula
from rewards.math.tree import DOTS, Node, UndecidedError, difference, number, variable
from rewards.math.units import Unit, read_unit
from rewards.math.values import evaluate, inexact, is_real

_ROUNDED_DIGITS = 4  # the fewest with which a decimal passes for an exact gold
_FLOAT_DIGITS = range(15, 18)
_FLOAT_ERROR = 1e-15
_HALF_DAYS = ("am", "pm")


def same_scalar(answer: Node, gold: Node, approximate: bool = False) -> bool:
    """Return whether the answer has the gold's value, after converting its unit to the gold's.

    An `approximate` gold accepts any number that rounds to it.
    """
    if is_time_of_day(gold):
        return False  # it equals only another time, which `matching` compares
    same_number = _rounds_to_gold if approximate else _same_or_rounded
    if "unit" in (answer.kind, gold.kind):
        answer, gold = _letter_as_unit(answer), _letter_as_unit(gold)
    (answer, answer_unit), (gold, gold_unit) = without_unit(answer), without_unit(gold)
    if not answer.is_arithmetic() or not gold.is_arithmetic():
        return False
    if DOTS in answer.walk() or DOTS in gold.walk():  # what dots stand for depends on the terms around them
        alike = (answer.kind, answer.text, len(answer.parts)) == (gold.kind, gold.text, len(gold.parts))
        return alike and all(map(same_scalar, answer.parts, gold.parts))
    if answer_unit and gold_unit:
        if not answer_unit.measures_the_same(gold_unit):
            return False
        answer = _scaled(answer, answer_unit.size / gold_unit.size)
    if same_number(answer, gold) or _same_antiderivative(answer, gold):
        return True
    if (in_base_ten := answer.rewritten(_in_base_ten)) != answer:
        return same_number(in_base_ten, gold.rewritten(_in_base_ten))
    # 25% may stand for 25, and 30° for 30, unless the other side says what it is measured in.
    signs = {node.kind for node in (answer, gold) for node in _outside_functions(node)} & {"%", "°"}
    lone_unit = None if answer_unit and gold_unit else answer_unit or gold_unit
    if len(signs) != 1 or (lone_unit and ("°" in signs or lone_unit.dimensions)):
        return False
    return same_number(without_signs(answer, signs), without_signs(gold, signs))


def clock_face(node: Node) -> list[str]:
    """Return the hours, minutes and any seconds if the node is written as a clock shows them, or else []."""
    if node.kind != "ratio" or len(node.parts) > 3:
        return []
    hours, *rest = terms = [(part.parts[0] if part.text in _HALF_DAYS else part).text for part in node.parts]
    if not all(term.isdigit() and len(term) <= 2 for term in terms):
        return []
    return terms if int(hours) <= 24 and all(len(term) == 2 and int(term) < 60 for term in rest) else []


def is_time_of_day(node: Node) -> bool:
    """Return whether a gold is a time and not a ratio: it has am or pm, round minutes or a common factor."""
    if not (terms := clock_face(node)):
        return False
    is_padded = any(term[0] == "0" for term in terms)
    is_round = int(terms[1]) % 5 == 0 or math.gcd(*map(int, terms)) > 1
    return node.parts[-1].text in _HALF_DAYS or is_padded or is_round


def without_unit(node: Node) -> tuple[Node, Unit | None]:
    """Split a quantity into its value and its unit, which is None if it has none.

    `2 hours 30 minutes` is 2.5 hours, and a ratio of two terms is a fraction.
    """
    if node.kind == "ratio" and len(node.parts) == 2:
        return Node("div", node.parts), None
    quantities = node.parts if node.kind == "add" else (node,)
    if any(quantity.kind != "unit" for quantity in quantities):
        return node, None
    first, *others = units = [read_unit(quantity.text) for quantity in quantities]
    if others and not all(unit.dimensions and unit.measures_the_same(first) for unit in others):
        raise UndecidedError("unlike quantities")
    terms = [
        _scaled(without_unit(quantity.parts[0])[0], unit.multiplier * unit.size / first.size)
        for quantity, unit in zip(quantities, units, strict=True)
    ]
    return Node("add", tuple(terms)) if others else terms[0], None if first.is_bare() else first


def without_signs(node: Node, signs: set[str]) -> Node:
    """Return the expression with the given signs, of % and °, removed everywhere but within functions."""
    if node.kind == "function":
        return node
    parts = tuple(without_signs(part, signs) for part in node.parts)
    return parts[0] if node.kind in signs else node._replace(parts=parts)


def _same_antiderivative(answer: Node, gold: Node) -> bool:
    """Return whether both are a formula in x plus C, and they differ by a constant."""
    if not all(side.parts[-1:] == (variable("C"),) and side.kind == "add" for side in (answer, gold)):
        return False
    if not answer.variables() == gold.variables() == {"x", "C"}:
        return False
    gap = difference(*(Node("add", side.parts[:-1]) for side in (answer, gold)))
    return constant_value(gap) is not None and not drops_an_absolute_value(answer, gold)


def _letter_as_unit(node: Node) -> Node:
    """Read the product `5 m` as a quantity, for comparing it with a value that has a unit."""
    if node.kind == "mul" and [part.kind for part in node.parts] == ["number", "variable"]:
        return Node("unit", node.parts[:1], node.parts[1].text) if node.parts[1].text in "mgsh" else node
    return node


def _outside_functions(node: Node) -> list[Node]:
    return [] if node.kind == "function" else [node, *(n for p in node.parts for n in _outside_functions(p))]


def _scaled(node: Node, factor: Fraction) -> Node:
    return node if factor == 1 else Node("mul", (node, number(factor)))


def _in_base_ten(node: Node) -> Node:
    """Read a `log` with no base as the logarithm to base 10."""
    is_plain_log = node.kind == "function" and node.text == "log" and not node.parts[1:]
    return node._replace(text="lg") if is_plain_log else node


def _same_or_rounded(answer: Node, gold: Node) -> bool:
    """Return whether the answer equals an exact gold, or is a long enough decimal that is rightly rounded."""
    if same_formula(answer, gold):
        return True
    if answer.variables() or gold.variables():
        return False
    decimal = _decimal(answer)
    if _is_printed_float(_decimal(gold)) and not _is_printed_float(decimal):
        x, y = evaluate(answer), evaluate(gold)
        if is_real(x) and is_real(y) and abs(inexact(x) - inexact(y)) <= _FLOAT_ERROR * abs(inexact(y)):
            return True
    # 2.000 is no rounding of 2.0001, nor 5.000×10⁵ of 500000.5.
    if _digits(decimal) < _ROUNDED_DIGITS or _is_whole(gold) or _is_whole(answer):
        return False
    return rounds_to(gold, answer)


def _rounds_to_gold(answer: Node, gold: Node) -> bool:
    """Return whether a number rounds to a gold of two digits or more. Too many would round to one digit."""
    return not answer.variables() and _digits(_numeral(gold)) > 1 and rounds_to(answer, gold)


def _is_printed_float(decimal: str) -> bool:
    """Return whether a program printed the decimal from a double, as it did 23.999999999999996."""
    return _digits(decimal) in _FLOAT_DIGITS and len(decimal.partition(".")[2]) >= 10


def rounds_to(exact: Node, rounded: Node, or_cut: bool = False) -> bool:
    """Return whether `exact`, rounded at the last decimal place of `rounded`, gives `rounded`.

    With `or_cut`, truncating it there counts too.
    """
    numeral, x, y = _numeral(rounded), evaluate(exact), evaluate(rounded)
    if not numeral or not is_real(x) or not is_real(y) or y == 0:
        return False
    ratio = x / y if isinstance(x, Fraction) and isinstance(y, Fraction) else inexact(x) / inexact(y)
    last_places = (ratio - 1) * int(numeral.replace(".", ""))
    return -1 <= 2 * last_places < (2 if or_cut else 1)


def _numeral(node: Node) -> str:
    """Return the numeral that the value is a multiple of, as in -6.67% or 6.02×10²³, or else ""."""
    while node.kind in ("neg", "%", "°", "mul"):
        node = node.parts[0]
    return node.text if node.kind == "number" and "/" not in node.text else ""


def _decimal(node: Node) -> str:
    return numeral if "." in (numeral := _numeral(node)) else ""


def _digits(decimal: str) -> int:
    """Count a numeral's significant digits."""
    return len(decimal.replace(".", "").lstrip("0"))


def _is_whole(node: Node) -> bool:
    return isinstance(x := evaluate(node), Fraction) and x.denominator == 1
