"""Equations and inequalities, which are the same if one is a multiple of the other."""

from collections.abc import Iterator

from rewards.latex.formulas import constant_value, same_formula
from rewards.latex.regions import MIRRORED
from rewards.latex.tree import Node, difference, number, variable
from rewards.latex.values import is_real


def links(relation: Node) -> Iterator[Node]:
    """Each step of a chain as a relation of its own, with > and ≥ turned round."""
    for a, sign, b in zip(relation.parts, relation.text.split(), relation.parts[1:], strict=False):
        yield Node("relation", (b, a), MIRRORED[sign]) if sign in ">≥" else Node("relation", (a, b), sign)


def same_link(answer: Node, gold: Node) -> bool:
    if answer.text != gold.text or answer.text not in MIRRORED:
        return False
    if not all(side.is_arithmetic() for side in answer.parts + gold.parts):
        return False
    if all(same_formula(a, g) for a, g in zip(answer.parts, gold.parts, strict=True)):
        return True
    if not gold.variables() or (len(gold.variables()) == 1 and _solved(gold) and not _nearly_solved(answer)):
        return False  # 2x + 1 = 5 is the question to which x = 2 is the answer
    a, g = difference(*answer.parts), difference(*gold.parts)
    if factor := constant_value(Node("div", (a, g))):
        return answer.text in "=≠" or (is_real(factor) and factor > 0)
    return answer.text == "=" and (_solves(answer, gold) or _solves(gold, answer))


def defines(equation: Node, name: str, formula: Node) -> bool:
    """Whether the equation is linear in this variable, and solving it gives the formula."""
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
    return solved.parts[0].kind == "variable" and defines(other, solved.parts[0].text, solved.parts[1])


def _solved(link: Node) -> bool:
    return any(a.kind == "variable" and not b.variables() for a, b in (link.parts, link.parts[::-1]))


def _nearly_solved(link: Node) -> bool:
    """x = 2, or x − 2 = 0, as a line is often written."""
    left, right = link.parts
    lone = left.kind == "add" and len(left.parts) == 2 and left.parts[0] in map(variable, left.variables())
    return _solved(link) or (lone and right == number(0) and not left.parts[1].variables())
