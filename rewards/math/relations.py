"""Comparing equations, inequalities and the sets of real numbers that they describe.

A *region* is such a set, however it is written: as intervals, inequalities, unions or differences. The
endpoints of both sides cut the number line into cells, and a region is a bit mask of its cells. Any other two
relations are the same if one is a multiple of the other.
"""

import operator
from collections.abc import Iterator
from functools import cmp_to_key, reduce

from rewards.math.formulas import constant_value, points_for, same_formula
from rewards.math.scalars import without_signs
from rewards.math.tree import Node, difference, number, variable
from rewards.math.values import Point, Value, equal, evaluate, inexact, is_real

MIRRORED = {"<": ">", ">": "<", "≤": "≥", "≥": "≤", "=": "=", "≠": "≠"}

_SET_KINDS = frozenset({"∪", "∩", "∖", "domain", "builder"})
_INFINITY = Node("constant", text="∞")


class _NotARegionError(Exception):
    """The tree does not describe a set of real numbers."""


def same_region(answer: Node, gold: Node) -> bool | None:
    """Return whether two sets of real numbers are the same, or None if either side is no such set."""
    if not _speaks_of_a_set(answer) and not _speaks_of_a_set(gold):
        return None
    if answer.has("°") and gold.has("°"):
        answer, gold = without_signs(answer, {"°"}), without_signs(gold, {"°"})
    unknowns = [_unknowns(answer), _unknowns(gold)]
    if any(len(side_unknowns) > 1 for side_unknowns in unknowns):
        return None
    if all(unknowns) and unknowns[0] != unknowns[1] and not (answer.has("builder") or gold.has("builder")):
        return None
    ends = {leaf for side in (answer, gold) for leaf in side.leaves()} - unknowns[0] - unknowns[1]
    symbolic = any(end.variables() for end in ends)
    if any(unknown.text in end.variables() for end in ends for unknown in unknowns[0] | unknowns[1]):
        return None
    agreed = False
    for point in points_for(*sorted(ends)) if symbolic else [0]:
        try:
            line = _NumberLine(ends, point)
            cells = line.cells(answer)
            if cells != line.cells(gold):
                return False
            agreed |= bool(cells) or not symbolic
        except _NotARegionError:
            continue
    return agreed or None


def _speaks_of_a_set(node: Node) -> bool:
    return any(n.kind in _SET_KINDS or (n.kind == "relation" and n.text.strip("= ≈")) for n in node.walk())


def _unknowns(node: Node) -> set[Node]:
    return {_unknown(relation) for relation in node.walk() if relation.kind == "relation"}


def _unknown(relation: Node) -> Node:
    """Return the part that a relation constrains: x in `x < 1`, `1 > x` and `0 < x < 1`."""
    first, second = relation.parts[:2]
    return first if len(relation.parts) == 2 and first.kind in ("variable", "call") else second


def _compare_values(a: Value, b: Value) -> int:
    if equal(a, b):
        return 0
    return -1 if (a < b if type(a) is type(b) else inexact(a) < inexact(b)) else 1


class _NumberLine:
    """The real line, cut into cells at some endpoints, which are evaluated at one sample point.

    Each distinct endpoint has an even bit, with -∞ at bit 0, and each gap between two has an odd one.
    """

    def __init__(self, ends: set[Node], point: Point) -> None:
        values = {end: evaluate(end, point) for end in ends | {_INFINITY, Node("neg", (_INFINITY,))}}
        if not all(map(is_real, values.values())):
            raise _NotARegionError
        self._bit_of: dict[Node, int] = {}
        bit, last = 0, None
        for end in sorted(values, key=lambda end: cmp_to_key(_compare_values)(values[end])):
            if last is not None and not equal(last, values[end]):
                bit += 2
            self._bit_of[end], last = bit, values[end]
        self._all = (1 << bit) - 2

    def cells(self, node: Node) -> int:
        """Return the bit mask of the cells that the node's set covers."""
        if node.kind == "relation":
            return self._cells_of_relation(node)
        if node.kind == "brackets" and len(node.parts) == 2:
            low, high = node.parts
            cells = self._cells_where(">" if node.text[0] == "(" else "≥", low)
            if not (cells := cells & self._cells_where("<" if node.text[1] == ")" else "≤", high)):
                raise _NotARegionError
            return cells
        if node.kind == "domain" and node.text == "ℝ":
            return self._all
        if node.kind not in ("list", "and", "or", "set", "builder", "∪", "∩", "∖"):
            return self._cells_where("=", node)
        if node.kind == "set" and not all(part in self._bit_of for part in node.parts):
            raise _NotARegionError
        parts = [self.cells(part) for part in node.parts]
        common, either = reduce(operator.and_, parts, self._all), reduce(operator.or_, parts, 0)
        if node.kind == "∖":
            return parts[0] & ~reduce(operator.or_, parts[1:])
        # Between conditions, a comma means "and" unless nothing could meet them all.
        conditions = node.kind in ("list", "and") and all(part.kind == "relation" for part in node.parts)
        return common if node.kind == "∩" or (conditions and common) else either

    def _cells_of_relation(self, node: Node) -> int:
        signs, unknown = node.text.split(), _unknown(node)
        if unknown.kind not in ("variable", "call") or len(signs) > 2:
            raise _NotARegionError
        if signs in (["∈"], ["∉"]):
            members = self.cells(node.parts[1])
            return members if signs == ["∈"] else self._all & ~members
        if not set(signs) <= MIRRORED.keys():
            raise _NotARegionError
        links = zip(node.parts, signs, node.parts[1:], strict=False)
        sides = (
            self._cells_where(sign, b) if a == unknown else self._cells_where(MIRRORED[sign], a)
            for a, sign, b in links
        )
        if not (cells := reduce(operator.and_, sides)):
            raise _NotARegionError
        return cells

    def _cells_where(self, sign: str, end: Node) -> int:
        """Return the bit mask of the numbers x for which `x SIGN end` holds."""
        if end not in self._bit_of:
            raise _NotARegionError
        at = 1 << self._bit_of[end]
        below = at - 1
        masks = {"<": below, "≤": below | at, "=": at, "≠": ~at, "≥": ~below, ">": ~(below | at)}
        return self._all & masks[sign]


def links(relation: Node) -> Iterator[Node]:
    """Yield each step of a chain such as a < b ≤ c as a relation of its own, with > and ≥ turned round."""
    for a, sign, b in zip(relation.parts, relation.text.split(), relation.parts[1:], strict=False):
        yield Node("relation", (b, a), MIRRORED[sign]) if sign in ">≥" else Node("relation", (a, b), sign)


def same_link(answer: Node, gold: Node) -> bool:
    """Return whether two single equations or inequalities say the same.

    They do if one is a multiple of the other, or is the other solved for a variable.
    """
    if answer.text != gold.text or answer.text not in MIRRORED:
        return False
    if not all(side.is_arithmetic() for side in answer.parts + gold.parts):
        return False
    if all(same_formula(a, g) for a, g in zip(answer.parts, gold.parts, strict=True)):
        return True
    if not gold.variables() or (len(gold.variables()) == 1 and _solved(gold) and not _nearly_solved(answer)):
        return False  # 2x + 1 = 5 is the question to which x = 2 is the answer
    answer_gap, gold_gap = difference(*answer.parts), difference(*gold.parts)
    if factor := constant_value(Node("div", (answer_gap, gold_gap))):
        return answer.text in "=≠" or (is_real(factor) and factor > 0)
    return answer.text == "=" and (_solves(answer, gold) or _solves(gold, answer))


def defines(equation: Node, name: str, formula: Node) -> bool:
    """Return whether the equation is linear in the variable `name`, and solving for it gives the formula."""
    if name not in equation.variables() or name in formula.variables() or not formula.variables():
        return False
    if not all(side.is_arithmetic() for side in (*equation.parts, formula)):
        return False
    gap = difference(*equation.parts)
    steps = [gap.substituted({name: Node("add", (formula, number(step)))}) for step in range(3)]
    if not same_formula(steps[0], number(0)) or same_formula(steps[1], number(0)):
        return False
    return same_formula(steps[2], Node("mul", (number(2), steps[1])))


def _solves(solved: Node, other: Node) -> bool:
    """Return whether `solved` is the equation `other`, solved for the variable on its left."""
    return solved.parts[0].kind == "variable" and defines(other, solved.parts[0].text, solved.parts[1])


def _solved(link: Node) -> bool:
    """Return whether one side is a variable and the other a constant."""
    return any(a.kind == "variable" and not b.variables() for a, b in (link.parts, link.parts[::-1]))


def _nearly_solved(link: Node) -> bool:
    """Return whether the relation is like x = 2, or like x − 2 = 0, as a line is often written."""
    left, right = link.parts
    lone = left.kind == "add" and len(left.parts) == 2 and left.parts[0] in map(variable, left.variables())
    return _solved(link) or (lone and right == number(0) and not left.parts[1].variables())
