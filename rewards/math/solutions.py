"""Expanding an answer into the values that it stands for.

A *solution* is a value that may have a name: `x = 1 ± √2, y = 3` holds three. Some answers stand for a whole
series of terms, as `a₁ + a₂ + … + aₙ` and the angles `π/4 + kπ` do.
"""

import itertools
import math
import re
from fractions import Fraction
from typing import NamedTuple

from rewards.math.formulas import same_formula
from rewards.math.scalars import rounds_to, same_scalar
from rewards.math.tree import DOTS, Node, UndecidedError, number, variable
from rewards.math.values import evaluate, inexact, is_real

MAX_SOLUTIONS = 128
_MAX_FREE_SIGNS = 4
_RUNS_OF_LETTERS = ("xyz", "abcdef", "ABCDEF", "XYZ", "pqr", "mn", "uv", "αβγ")
_COORDINATES = frozenset("xyzρ")

_DENIAL = re.compile(
    r"\b(?:not?|never|wrong|incorrect|false|impossible|excluded?|except|but|negative|minus|twice|half|double)\b"
)
_MAX_ANGLES = 200
_MAX_TERM_NODES = 40  # or dots within dots would grow without bound


class Solution(NamedTuple):
    """One value of an answer, as it was first given, and the `name` that it was given for, if any.

    `source` is the whole equation that stated it, and `rounded` is what follows an ≈.
    """

    name: Node | None
    value: Node
    source: Node
    rounded: Node | None = None


def solutions(node: Node) -> list[Solution]:
    """Return the solutions that an answer states, in order, with each ± expanded."""
    if node.kind != "call" and node.is_arithmetic():
        return [Solution(None, node, node)]
    if node.kind in ("list", "and", "or", "set", "builder"):
        found: list[Solution] = []
        for solution in (
            solution for part in _members(node) for solution in _solutions_of_member(node, part)
        ):
            if solution.name is None and found:  # as in k = 5, 6, 7
                solution = solution._replace(name=found[-1].name)
            if node.kind in ("list", "and") or not any(_repeats(solution, earlier) for earlier in found):
                found.append(solution)
            if len(found) > MAX_SOLUTIONS:
                raise UndecidedError("too many solutions")
        return found
    if (
        node.kind == "relation"
        and not (node.text == "=" and node.has("±"))
        and (named := _solutions_of_chain(node))
    ):
        return named
    if node.has("±"):
        return solutions(Node("or", tuple(_expand_signs(node))))
    if node.kind == "call" and node.text[0].isupper() and node.parts[1:] and not node.variables():
        return [Solution(variable(node.text), Node("brackets", node.parts, "()"), node)]  # the point A(1, 2)
    return [Solution(None, node, node)]


def _solutions_of_member(whole: Node, part: Node) -> list[Solution]:
    """Return a member's solutions. A nested set is one: {1, 2}, {3, 4} is not {1, 3}, {2, 4}."""
    nested = part.kind == "set" and whole.kind != "builder"
    return [Solution(None, part, part)] if nested else solutions(part)


def _members(node: Node) -> tuple[Node, ...]:
    """Return a list's members, with the dots of 2, 4, …, 10 filled in."""
    if node.parts[-2:-1] != (DOTS,) or len(node.parts) < 4:
        return node.parts
    shown = [*node.parts[:-2], node.parts[-1]]
    if not all(part.kind == "number" and part.text.isdigit() for part in shown):
        return node.parts
    *first, last = (int(part.text) for part in shown)
    terms = range(first[0], last + 1, max(first[1] - first[0], 1))[:MAX_SOLUTIONS]
    return tuple(map(number, terms)) if [*terms[: len(first)], *terms[-1:]] == [*first, last] else node.parts


def label(name: Node) -> str:
    """Return a key for what is named, whatever its arguments are called: `f()` for f(x), `a_` for aₙ."""
    if name.kind == "words":
        return re.sub(r"(?<=\b(?:max|min))\w+|s\b", "", name.text)
    if name.kind == "variable" and parameters(name):
        return name.text[:-1]
    if name.kind == "call" and parameters(name):
        return name.text + "()"
    if name.kind in ("add", "neg", "div", "ratio", "pow"):
        terms = sorted(map(label, name.parts)) if name.kind == "add" else map(label, name.parts)
        return f"{name.kind.replace('ratio', 'div')}({','.join(terms)})"
    return name.text.removeprefix("∠") + "".join(map(label, name.parts))


def parameters(name: Node | None) -> list[str]:
    """Return the variables that a name such as f(x, y) or aₙ binds."""
    if name and name.kind == "call" and all(part.kind == "variable" for part in name.parts):
        return [part.text for part in name.parts]
    return re.findall(r"_([nkmi])$", name.text) if name and name.kind == "variable" else []


def as_tuples(found: list[Solution]) -> list[Solution] | None:
    """Group `x = 1, y = 2 or x = 3, y = 4` as (1, 2), (3, 4). Return None if the names form no such cycle."""
    numbered = [
        (entry.name.text, entry)
        for entry in found
        if entry.name and re.fullmatch(r"[xyz]_\d", entry.name.text)
    ]
    if len(numbered) == len(found) and len({name[0] for name, _ in numbered}) > 1:  # x₁, y₁, x₂, y₂
        numbered.sort(key=lambda pair: pair[0][::-1])
        found = [entry._replace(name=variable(name[0])) for name, entry in numbered]
    names = list(dict.fromkeys(solution.name for solution in found if solution.name))
    if len(names) < 2:
        return None
    order = in_usual_order(names)
    tuples = []
    for start in range(0, len(found), len(names)):
        values = {solution.name: solution.value for solution in found[start : start + len(names)]}
        if values.keys() != set(names):
            return None
        together = Node("brackets", tuple(values[name] for name in order), "()")
        tuples.append(Solution(Node("brackets", tuple(order), "()"), together, together))
    return tuples


def in_usual_order(names: list[Node]) -> list[Node]:
    """Sort names that form a run, such as x, y, z or a₁, a₂ or f(1), f(2). Leave any others as they are."""
    labels = [label(name) for name in names]
    numbered = [re.fullmatch(r"(\D+)(\d{1,9})", text) for text in labels]
    if all(numbered) and len({match[1] for match in numbered if match}) == 1:
        places = [int(match[2]) for match in numbered if match]
    elif all(len(text) == 1 for text in labels) and any(set(labels) <= set(run) for run in _RUNS_OF_LETTERS):
        places = list(map(ord, labels))
    else:
        return names
    return [name for _, name in sorted(zip(places, names, strict=True))]


def _solutions_of_chain(chain: Node) -> list[Solution]:
    """Return the solutions that a chain of = and ≈ states, or [] if it is an equation still to be solved."""
    if chain.text == "∈" and _is_name(chain.parts[0]):
        return [solution._replace(name=chain.parts[0]) for solution in solutions(chain.parts[1])]
    if chain.text.strip("= ≈") and not (chain.text == "≡" and _is_function(chain.parts[0])):
        return []
    members = list(chain.parts)
    names: list[Node | None] = []
    while len(members) > 1 and _is_name(members[0]) and not _recurs(members[0], members[1]):
        names.append(members.pop(0))
    if len(members) > 1 and _is_quantity_asked_for(members[0], members[-1]):
        quantity = members.pop(0)
        names = names or [quantity]
    first, *others = members
    rounded = others.pop() if others and chain.text.endswith("≈") else None
    if rounded and first.variables():
        return []
    if not all(same_scalar(first, other) for other in others) or (
        rounded and not _is_rounding_of(first, rounded)
    ):
        return []
    found = solutions(first)
    single = len(found) == 1 and len(chain.parts) == 2
    return [
        Solution(solution.name or name, solution.value, chain if single else solution.source, rounded)
        for name in names or [None]
        for solution in found
    ]


def _is_function(name: Node) -> bool:
    return name.kind == "call" or name.text in ("f", "g")


def _is_name(node: Node) -> bool:
    """Return whether the node can name a value when it stands on the left of an equals sign."""
    match node.kind:
        case "variable" | "call":
            return True
        case "constant":
            return node.text == "e"  # an eccentricity
        case "pow":  # A⁻¹, R²
            return node.parts[0].kind == "variable" and node.parts[0].text.isupper()
        case "words":
            return not _DENIAL.search(node.text)
        case "brackets" | "function" | "div" | "ratio":  # (x, y), sin θ, |AB|, a/b
            return bool(node.parts) and all(map(_is_name, node.parts))
        case "mul":  # AB, m∠A, Δx
            first, *rest = names = [part.text if part.kind == "variable" else "1" for part in node.parts]
            return "1" not in names and (
                (first in ("Δ", "d") and len(rest) == 1) or not any(name.islower() for name in rest)
            )
    return False


def _is_quantity_asked_for(formula: Node, result: Node) -> bool:
    """Return whether `formula = result` reports a quantity, as m + n = 157 and sin 2α = 1 do.

    x + y = 5 is a line, and 2n = 5 and a + b - 4 = 0 are equations that are still to be solved.
    """
    unknowns = formula.variables()
    if not formula.is_arithmetic() or result.variables() or unknowns & _COORDINATES:
        return False
    if result == number(0) and formula.kind == "add" and not all(term.variables() for term in formula.parts):
        return False
    applies_a_function = formula.has("call") or (formula.has("function") and bool(unknowns))
    return len(unknowns) > 1 or applies_a_function


def _recurs(name: Node, value: Node) -> bool:
    """Return whether the name stands in its own value, as in x = 2x + 1."""
    if calls := [node for node in name.walk() if node.kind == "call" and name.kind != "brackets"]:
        return any(value.has("call", call.text) for call in calls)
    derivative = name.kind == "div" and "d" in name.variables()
    return name.kind != "brackets" and not derivative and bool(name.variables() & value.variables())


def _is_rounding_of(exact: Node, rounded: Node) -> bool:
    """Return whether what follows ≈ is the same value, so that it cannot smuggle in a second guess."""
    exact, rounded = (side.parts[0] if side.kind == "unit" else side for side in (exact, rounded))
    if not exact.is_arithmetic() or not rounded.is_arithmetic():
        return False
    return rounds_to(exact, rounded, or_cut=True) or same_scalar(exact, rounded)


def _repeats(a: Solution, b: Solution) -> bool:
    if a.name != b.name:
        return False
    return a.value == b.value or (same_scalar(a.value, b.value) and same_scalar(b.value, a.value))


def _expand_signs(node: Node) -> list[Node]:
    """Return the values of an expression with ±. The signs are independent, unless a ∓ ties them together."""
    if not node.has("±", "∓") and not node.has("±", "tied"):
        if sum(part.kind == "±" for part in node.walk()) > _MAX_FREE_SIGNS:
            raise UndecidedError("too many solutions")
        choices = [node._replace(parts=parts) for parts in itertools.product(*map(_expand_signs, node.parts))]
        if node.kind != "±":
            return choices
        return [signed for choice in choices for signed in (choice.parts[0], Node("neg", choice.parts))]

    def taking(flipped: bool) -> Node:
        def chosen(part: Node) -> Node:
            if part.kind != "±":
                return part
            return part.parts[0] if (part.text == "∓") == flipped else Node("neg", part.parts)

        return node.rewritten(chosen)

    return [taking(False), taking(True)]


def written_out(tree: Node, n: int) -> Node:
    """Return the tree for one value of n, with the terms that dots leave out of a sum or a product."""

    def filled(node: Node) -> Node:
        if node.kind not in ("add", "mul") or node.parts[1:][-2:-1] != (DOTS,):
            return node
        *shown, _, last = node.parts
        if not node.is_arithmetic() or len(last.walk()) > _MAX_TERM_NODES:
            return node
        for place in range(1, 6):
            known = zip(reversed(shown), (place, place - 1), strict=False)
            if all(same_formula(term, last.at("n", number(index))) for term, index in known):
                return node._replace(parts=(*shown, *(last.at("n", number(i + 1)) for i in range(place, n))))
        return node

    return tree.rewritten(filled).at("n", number(n))


def same_angles(answer: Node, gold: Node) -> bool:
    """Return whether both give the same angles as their one variable runs through the integers."""
    if len({found.name.text[:1] for side in (answer, gold) for found in solutions(side) if found.name}) > 1:
        return False
    sides = _progressions(answer), _progressions(gold)
    steps = [step for side in sides for _, step in side]
    if not all(sides):
        return False
    period = Fraction(math.lcm(*(s.numerator for s in steps)), math.gcd(*(s.denominator for s in steps)))
    if period / min(steps) > _MAX_ANGLES:
        return False
    answer_angles, gold_angles = (
        {(start + i * step) % period for start, step in side for i in range(int(period / step))}
        for side in sides
    )
    return answer_angles == gold_angles


def _progressions(tree: Node) -> list[tuple[Fraction, Fraction]]:
    """Return the start and the step of each series of angles, over π, or [] if any is no such series.

    Odd and even values of the variable are taken apart, for the sake of (-1)ᵏ.
    """
    found = []
    for angle in (solution.value for solution in solutions(tree)):
        if not angle.is_arithmetic() or len(names := angle.variables()) != 1 or not names <= {*"knml"}:
            return []
        terms = [_over_pi(angle.at(min(names), number(index))) for index in range(6)]
        for a, b, c in (terms[::2], terms[1::2]):
            if a is None or b is None or c is None or not b - a == c - b != 0:
                return []
            found.append((a, abs(b - a)))
    return found


def _over_pi(angle: Node) -> Fraction | None:
    """Return the angle as a fraction of π with a denominator up to 360, or None if it is not one."""
    x = evaluate(Node("div", (angle, Node("constant", text="π"))))
    if x is None or not is_real(x) or abs(inexact(x)) > 1000:
        return None
    near = Fraction(float(x)).limit_denominator(360)
    return near if abs(inexact(x) - inexact(near)) < 1e-40 else None
