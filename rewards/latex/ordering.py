"""The order of a list of values. `5, 9` has none as a list of roots, but has one beside `x = 5, y = 9`."""

import re

from rewards.latex.solutions import Solution, as_tuples, label
from rewards.latex.tree import Node
from rewards.latex.values import inexact, is_real, value

_NUMBERED_ROOT = re.compile(r"([xyztrλP])_\d+")


def has_an_order(node: Node) -> bool:
    """`1, 2` may be the point (1, 2), but neither {1, 2} nor `1 or 2` is."""
    return node.kind != "set" and (node.kind != "or" or node.has("relation"))


def with_shared_names(
    answer: Node, answers: list[Solution], gold: Node, golds: list[Solution]
) -> tuple[list[Solution], list[Solution]] | None:
    """The two sides' solutions, named so that pairing them by name keeps each value in its place.

    Where one side tells its values apart and the other does not, or does so in other terms, both are
    named by position. None means that the answer has no order though the gold needs one.
    """
    answer_style, gold_style = _naming_style(answers), _naming_style(golds)
    has_equations = any(solution.value.kind == "relation" for solution in answers + golds)
    if answer_style == gold_style or has_equations:  # the lines x = 1 and 2x - y = 0 have no order
        return answers, golds
    if not gold_style and (not has_an_order(gold) or gold.has("±") or _are_extremes(answers)):
        return answers, golds
    if not answer_style and not has_an_order(answer):
        return None
    size = _round_length(golds if gold_style else answers)
    return _named_by_position(answers, size), _named_by_position(golds, size)


def _naming_style(found: list[Solution]) -> str:
    """What tells the values apart: `symbols`, `words`, `units`, or nothing, as for the roots x₁ and x₂."""
    names = [solution.name for solution in found if solution.name]
    if len({_NUMBERED_ROOT.sub(r"\1", label(name)) for name in names}) > 1:
        return "words" if any(name.kind == "words" for name in names) else "symbols"
    units = {solution.value.text.removesuffix("s") for solution in found if solution.value.kind == "unit"}
    return "units" if len(units) > 1 else ""


def _are_extremes(found: list[Solution]) -> bool:
    """Whether these are a minimum and a maximum that is no smaller, which cannot have been swapped."""
    values = {label(solution.name): solution.value for solution in found if solution.name}
    if len(found) != 2 or values.keys() != {"min", "max"}:
        return False
    low, high = (value(node) if node.is_arithmetic() else None for node in (values["min"], values["max"]))
    return is_real(low) and is_real(high) and inexact(low) <= inexact(high)


def _round_length(found: list[Solution]) -> int:
    """How many values make one solution: 2 for `x = 1, y = 2 or x = 3, y = 4`."""
    return len(found) // len(as_tuples(found) or [None])


def _named_by_position(found: list[Solution], size: int) -> list[Solution]:
    tuples = as_tuples(found) if _naming_style(found) else None
    values = [part for row in tuples for part in row.value.parts] if tuples else [one.value for one in found]
    solutions = {solution.value: solution for solution in found}
    # The equation that gave a value is dropped, or `y = 9` would match itself in any place.
    return [
        Solution(
            Node("variable", text=f"#{place % size}"),
            node,
            _unless_equation(solutions[node]),
            solutions[node].rounded,
        )
        for place, node in enumerate(values)
    ]


def _unless_equation(solution: Solution) -> Node:
    return solution.value if solution.source.text == "=" else solution.source
