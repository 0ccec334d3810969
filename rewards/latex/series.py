"""Answers that stand for many terms: `a₁ + a₂ + … + aₙ`, and the angles `π/4 + kπ`."""

import math
from fractions import Fraction

from rewards.latex.formulas import same_formula
from rewards.latex.solutions import solutions
from rewards.latex.tree import DOTS, Node, number
from rewards.latex.values import inexact, is_real, value

_MAX_ANGLES = 200
_MAX_TERM_NODES = 40  # or dots within dots would grow without bound


def written_out(tree: Node, n: int) -> Node:
    """The tree for one value of n, with the terms that dots leave out of a sum or a product."""

    def filled(node: Node) -> Node:
        if node.kind not in ("add", "mul") or node.parts[1:][-2:-1] != (DOTS,):
            return node
        *shown, _, last = node.parts
        for place in range(1, 6) if node.is_arithmetic() and len(last.walk()) <= _MAX_TERM_NODES else ():
            known = zip(reversed(shown), (place, place - 1), strict=False)
            if all(same_formula(term, last.at("n", number(index))) for term, index in known):
                return node._replace(parts=(*shown, *(last.at("n", number(i + 1)) for i in range(place, n))))
        return node

    return tree.rewritten(filled).at("n", number(n))


def same_angles(answer: Node, gold: Node) -> bool:
    """Whether both give the same angles as their one variable runs through the integers."""
    if len({own.name.text[:1] for side in (answer, gold) for own in solutions(side) if own.name}) > 1:
        return False
    sides = _progressions(answer), _progressions(gold)
    steps = [step for side in sides for _, step in side]
    if not all(sides):
        return False
    period = Fraction(math.lcm(*(s.numerator for s in steps)), math.gcd(*(s.denominator for s in steps)))
    if period / min(steps) > _MAX_ANGLES:
        return False
    own, golds = (
        {(start + i * step) % period for start, step in side for i in range(int(period / step))}
        for side in sides
    )
    return own == golds


def _progressions(tree: Node) -> list[tuple[Fraction, Fraction]]:
    """Each start and step, over π. Odd and even values of the variable are taken apart, for (-1)ᵏ."""
    found = []
    for angle in (own.value for own in solutions(tree)):
        if not angle.is_arithmetic() or len(names := angle.variables()) != 1 or not names <= {*"knml"}:
            return []
        terms = [_over_pi(angle.at(min(names), number(index))) for index in range(6)]
        for a, b, c in (terms[::2], terms[1::2]):
            if a is None or b is None or c is None or not b - a == c - b != 0:
                return []
            found.append((a, abs(b - a)))
    return found


def _over_pi(angle: Node) -> Fraction | None:
    x = value(Node("div", (angle, Node("constant", text="π"))))
    if x is None or not is_real(x) or abs(inexact(x)) > 1000:
        return None
    near = Fraction(float(x)).limit_denominator(360)
    return near if abs(inexact(x) - inexact(near)) < 1e-40 else None
