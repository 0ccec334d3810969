"""Whether two single values are equal: numbers, formulas, percentages, angles and quantities."""

from fractions import Fraction

from rewards.latex.tree import Node, UndecidedError, difference, number, variable
from rewards.latex.units import Unit, read_unit
from rewards.latex.values import equal, inexact, is_real, samples, value

_ENOUGH_POINTS = 3
_FOUR_DIGITS = 5e-4
_SCHOOL_PI = ("3.14", "22/7")
# Two places are too few to call a gold rounded, except for thirds, sixths and sevenths.
_FAMILIAR = {f"{top / bottom:.2f}": f"{top}/{bottom}" for bottom in (6, 7) for top in range(1, bottom)}


def same_scalar(answer: Node, gold: Node) -> bool:
    if "unit" in (answer.kind, gold.kind):
        answer, gold = _letter_as_unit(answer), _letter_as_unit(gold)
    (answer, answer_unit), (gold, gold_unit) = without_unit(answer), without_unit(gold)
    if not answer.is_arithmetic() or not gold.is_arithmetic():
        return False
    if answer_unit and gold_unit:
        if not answer_unit.measures_the_same(gold_unit):
            return False
        answer = _scaled(answer, answer_unit.size / gold_unit.size)
    if _same_or_rounded(answer, gold) or _same_antiderivative(answer, gold):
        return True
    if answer.has("function", "log") or gold.has("function", "log"):
        return _same_or_rounded(answer.rewritten(_in_base_ten), gold.rewritten(_in_base_ten))
    # 25% may stand for 25, and 30° for 30, unless the other side says what it is measured in.
    signs = {node.kind for node in (answer, gold) for node in _outside_functions(node)} & {"%", "°"}
    lone_unit = None if answer_unit and gold_unit else answer_unit or gold_unit
    if len(signs) != 1 or (lone_unit and ("°" in signs or lone_unit.dimensions)):
        return False
    return _same_or_rounded(without_signs(answer, signs), without_signs(gold, signs))


def same_formula(a: Node, b: Node) -> bool:
    """Whether the two agree at every sample point where both are defined."""
    if not a.variables() and not b.variables():
        try:
            x, y = value(a), value(b)
        except UndecidedError:
            if a.rewritten(_sorted) == b.rewritten(_sorted):  # too large to work out, but the same terms
                return True
            raise
        return x is not None and y is not None and equal(x, y)
    if a.has("function", "abs") or b.has("function", "abs"):  # in |m|, m is no count
        a, b = (side.substituted({name: variable(name + "‴") for name in "nmk"}) for side in (a, b))
    agreements = 0
    for x, y in zip(samples(a), samples(b), strict=True):
        if x is not None and y is not None:
            if not equal(x, y):
                return False
            agreements += 1
    if agreements < _ENOUGH_POINTS:
        raise UndecidedError("defined at too few points")
    return True


def without_unit(node: Node) -> tuple[Node, Unit | None]:
    """The value and its unit. `2 hours 30 minutes` is 2.5 hours, and a ratio of two is a fraction."""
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
    """The expression less these of % and °, except within functions."""
    if node.kind == "function":
        return node
    parts = tuple(without_signs(part, signs) for part in node.parts)
    return parts[0] if node.kind in signs else node._replace(parts=parts)


def _sorted(node: Node) -> Node:
    return node._replace(parts=tuple(sorted(node.parts))) if node.kind in ("add", "mul") else node


def _same_antiderivative(answer: Node, gold: Node) -> bool:
    """Whether both are a formula in x plus C, and they differ by a constant."""
    if not all(side.parts[-1:] == (variable("C"),) and side.kind == "add" for side in (answer, gold)):
        return False
    if not answer.variables() == gold.variables() == {"x", "C"}:
        return False
    gap = difference(*(Node("add", side.parts[:-1]) for side in (answer, gold)))
    gaps = [x for x in samples(gap) if x is not None]
    return len(gaps) >= _ENOUGH_POINTS and all(equal(x, gaps[0]) for x in gaps)


def _letter_as_unit(node: Node) -> Node:
    """5 m is a product, unless it is compared with a quantity."""
    if node.kind == "mul" and [part.kind for part in node.parts] == ["number", "variable"]:
        return Node("unit", node.parts[:1], node.parts[1].text) if node.parts[1].text in "mgsh" else node
    return node


def _outside_functions(node: Node) -> list[Node]:
    return [] if node.kind == "function" else [node, *(n for p in node.parts for n in _outside_functions(p))]


def _scaled(node: Node, factor: Fraction) -> Node:
    return node if factor == 1 else Node("mul", (node, number(factor)))


def _in_base_ten(node: Node) -> Node:
    return (
        node._replace(text="lg")
        if node.kind == "function" and node.text == "log" and not node.parts[1:]
        else node
    )


def _same_or_rounded(answer: Node, gold: Node) -> bool:
    if same_formula(answer, gold):
        return True
    if answer.variables() or gold.variables():
        return False
    decimal, gold_decimal = _decimal(answer), _decimal(gold)
    # A gold such as 0.375 or 12.5 is a fraction written out, and 0.458 is more likely a rounded one.
    gold_is_rounded = _digits(gold_decimal) >= 3 and 32 % Fraction(gold_decimal).denominator != 0
    if gold.kind == "number" and _digits(gold.text) >= 3 and answer.has("constant", "π"):
        for school in (answer.at("π", number(pi)) for pi in _SCHOOL_PI):
            if same_formula(school, gold) or (gold_is_rounded and rounds_to(school, gold)):
                return True
    if gold.kind == "number" and gold.text in _FAMILIAR:
        return same_formula(answer, number(_FAMILIAR[gold.text]))
    if decimal and _digits(decimal) > _digits(gold_decimal) > 0:
        return gold_is_rounded and _digits(gold_decimal) >= 4 and rounds_to(answer, gold)
    if decimal:
        # 2.0 is no rounding of 2, nor 5.000×10⁵ of 500000.5.
        whole = _is_whole(gold) or (_is_whole(answer) and not gold_is_rounded)
        enough = _digits(decimal) >= (3 if gold_is_rounded else 4) and not whole
        return enough and rounds_to(gold, answer, or_cut=_digits(decimal) >= 6 and not gold_decimal)
    if not gold_is_rounded:
        return False
    if _digits(_numeral(answer)) >= 3 and not answer.has("mul"):
        return (
            rounds_to(gold, answer) and abs(inexact(value(Node("div", (answer, gold)))) - 1) <= _FOUR_DIGITS
        )
    return not _is_whole(answer) and rounds_to(answer, gold, or_cut=_places(gold_decimal) >= 2)


def rounds_to(exact: Node, rounded: Node, or_cut: bool = False) -> bool:
    """Whether rounding the first at the second's last decimal place gives the second, or cutting it does."""
    numeral, x, y = _numeral(rounded), value(exact), value(rounded)
    if not numeral or not is_real(x) or not is_real(y) or y == 0:
        return False
    ratio = x / y if isinstance(x, Fraction) and isinstance(y, Fraction) else inexact(x) / inexact(y)
    last_places = (ratio - 1) * int(numeral.replace(".", ""))
    return -1 <= 2 * last_places < (2 if or_cut else 1)


def _numeral(node: Node) -> str:
    """The numeral that the value is a multiple of, as in -6.67% or 6.02×10²³, if there is one."""
    while node.kind in ("neg", "%", "°", "mul"):
        node = node.parts[0]
    return node.text if node.kind == "number" and "/" not in node.text else ""


def _decimal(node: Node) -> str:
    return numeral if "." in (numeral := _numeral(node)) else ""


def _digits(decimal: str) -> int:
    return len(decimal.replace(".", "").lstrip("0"))


def _places(decimal: str) -> int:
    return len(decimal.partition(".")[2])


def _is_whole(node: Node) -> bool:
    return isinstance(x := value(node), Fraction) and x.denominator == 1
