"""Comparing two parsed answers, by pairing the solutions of one with those of the other.

Order matters only sometimes. `5, 9` has none as a list of roots, but has one beside `x = 5, y = 9`.
"""

import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from rewards.math.formulas import same_formula
from rewards.math.relations import defines, links, same_link, same_region
from rewards.math.scalars import clock_face, is_time_of_day, same_scalar
from rewards.math.solutions import Solution, as_tuples, label, parameters, solutions
from rewards.math.tree import Node, number, variable
from rewards.math.values import evaluate, inexact, is_real

_T = TypeVar("_T")

_NUMBERED_ROOT = re.compile(r"([xyztrλP])_\d+")


def same_tree(answer: Node, gold: Node) -> bool:
    """Return whether a parsed answer says the same as a parsed gold. This may raise `UndecidedError`."""
    if answer == gold:
        return True
    if regions_agree := same_region(answer, gold):
        return True
    if _joins_conditions(answer, gold, ("and", "list") if regions_agree is False else ("and",)):
        return False
    if {answer.kind, gold.kind} == {"when", "list"} and "mod" not in (answer.text, gold.text):
        return _match_in_order(answer.parts, gold.parts, same_tree)  # a comma may bring in the condition
    answers, golds = solutions(answer), solutions(gold)
    if len(answers) == len(golds) == 1:
        return _same_solution(answers[0], golds[0], alone=True)
    is_one_value = answer.kind == "relation" and len({solution.value for solution in answers}) == 1
    if is_one_value and len(golds) == 1 and not golds[0].name and _same_solution(answers[0], golds[0]):
        return True  # AB = CD = 5
    if not answers or not golds:
        return not answers and not golds
    if len(answers) == len(golds):
        named = _with_shared_names(answer, answers, gold, golds)
        if not named or not _match_in_any_order(*named, _same_solution):
            return False
        answer_tuples, gold_tuples = map(as_tuples, named)
        # x = 1, y = 2 or x = 3, y = 4 has the same values as x = 1, y = 4 or x = 3, y = 2.
        if not answer_tuples or not gold_tuples or len(gold_tuples) == 1:
            return True
        return _match_in_any_order(answer_tuples, gold_tuples, _same_solution)
    if _has_an_order(answer) and _same_in_order(answers, golds):
        return True
    return _has_an_order(gold) and _same_in_order(golds, answers, flipped=True)


def _joins_conditions(answer: Node, gold: Node, conjunctions: tuple[str, ...]) -> bool:
    """Return whether one joins inequalities with "or", and the other with one of the `conjunctions`."""
    joins = {
        side.kind
        for side in (answer, gold)
        if any(p.text.strip("= ≈") and p.kind == "relation" for p in side.parts)
    }
    return "or" in joins and not joins.isdisjoint(conjunctions)


def _match_in_any_order(answers: Sequence[_T], golds: Sequence[_T], match: Callable[[_T, _T], bool]) -> bool:
    """Return whether the answers can be paired one to one with the golds. Each takes its first match."""
    if len(answers) != len(golds):
        return False
    unmatched = list(golds)
    for answer in answers:
        if (place := next((i for i, gold in enumerate(unmatched) if match(answer, gold)), None)) is None:
            return False
        del unmatched[place]
    return True


def _same_in_order(listed: list[Solution], other: list[Solution], flipped: bool = False) -> bool:
    """Return whether values that are only listed make up the other side's tuples, or its chain of <.

    `listed` is the answer's side, or with `flipped` the gold's.
    """
    if len(listed) <= len(other):
        return False
    tuples = as_tuples(listed)
    if tuples is None and not any(solution.name for solution in listed):
        together = Node("brackets", tuple(solution.value for solution in listed), "()")
        if len(other) == 1 and (chain := other[0].value).kind == "relation":
            return (
                set(chain.text.split()) in ({"<"}, {">"})
                and len(listed) > 2
                and chain.parts == together.parts
            )
        # Some data sets list the entries of several tuples in one run.
        size = len(listed) // len(other) if flipped else len(listed)
        runs = (together._replace(parts=together.parts[i : i + size]) for i in range(0, len(listed), size))
        tuples = [Solution(None, run, run) for run in runs]
        if together.has("constant", "∞"):
            return False
    if tuples is None:
        return False
    answers, golds = (other, tuples) if flipped else (tuples, other)
    return _match_in_any_order(answers, golds, _same_solution)


def _same_solution(answer: Solution, gold: Solution, alone: bool = False) -> bool:
    """Return whether two solutions agree in value, and in name if both have one.

    `alone` says that each is the only solution of its side.
    """
    value = answer.value
    if answer.name and gold.name:
        value = _in_the_golds_terms(answer.name, value, gold.name)
    if not answer.name or not gold.name or _same_name(answer.name, gold.name, alone):
        if any(_same_value(value, accepted) for accepted in (gold.value, gold.rounded) if accepted):
            return True
        if gold.source.text == "≈" and not gold.rounded:  # p ≈ 0.35
            return same_scalar(value, gold.value, approximate=True)
    if gold.source.kind != "relation" or gold.source.text != "=":
        return False
    if answer.source.kind == "relation":
        return answer.source.text == "=" and same_link(answer.source, gold.source)
    return defines(gold.source, "y", answer.value)


def _same_name(a: Node, b: Node, alone: bool) -> bool:
    """Return whether two names can stand for the same unknown."""
    labels = label(a), label(b)
    if labels[0] == labels[1] or (a.kind == b.kind == "brackets" and set(a.parts) == set(b.parts)):
        return True
    if a.kind == b.kind == "variable" and any(
        short == long.partition("_")[0] for short, long in (labels, labels[::-1])
    ):
        return True  # x and x₁
    if {a.kind, b.kind} == {"variable", "brackets"}:
        return a.text.isupper() or b.text.isupper()  # the point P and (x, y)
    if a.text == b.text and {a.kind, b.kind} == {"variable", "call"}:
        return bool(parameters(a) or parameters(b))  # y and y(x)
    if a.kind == b.kind == "brackets":
        return not set(a.parts) & set(b.parts)
    if a.kind == b.kind == "words":
        a_words, b_words = (set(words.split()) for words in labels)
        return a_words <= b_words or b_words <= a_words
    # A lone function may go by any letter, but f′ and f⁻¹ are not f.
    functions = all(parameters(name) or name.text == "y" for name in (a, b)) and a.text[0] != b.text[0]
    return "words" in (a.kind, b.kind) or (alone and functions)


def _in_the_golds_terms(name: Node, value: Node, gold_name: Node) -> Node:
    """Return the value with f(t) written as f(x), or with (y, x) put in the order (x, y)."""
    if name.kind == value.kind == "brackets" and len(name.parts) == len(value.parts):
        values = dict(zip(name.parts, value.parts, strict=True))
        if values.keys() == set(gold_name.parts):
            return value._replace(parts=tuple(values[part] for part in gold_name.parts))
    answer_parameters, gold_parameters = parameters(name), parameters(gold_name)
    if len(answer_parameters) != len(gold_parameters):
        return value
    displaced = {
        name: variable(name + "″") for name in gold_parameters
    }  # the x of f(t) = x is not that of f(x)
    return value.substituted(
        displaced | dict(zip(answer_parameters, map(variable, gold_parameters), strict=True))
    )


def _same_value(answer: Node, gold: Node) -> bool:
    """Return whether two values without names are equal, be they scalars, tuples, sets or relations."""
    answer, gold = _multiplied_out(answer), _multiplied_out(gold)
    kinds = {answer.kind, gold.kind}
    if answer == gold:
        return True
    if kinds <= {"brackets", "matrix"}:
        return _same_array(answer, gold)
    if kinds == {"relation"}:
        if answer.text == gold.text and _match_in_order(answer.parts, gold.parts, _same_value):
            return True
        return _match_in_any_order(list(links(answer)), list(links(gold)), same_link)
    if kinds == {"set"}:
        return same_tree(answer, gold)
    if kinds & {"brackets", "matrix"} and any(side.has("variable", "j") for side in (answer, gold)):
        return _is_sum_of_unit_vectors(answer, gold) or _is_sum_of_unit_vectors(gold, answer)
    if kinds == {"ratio"}:
        return _same_ratio(answer, gold)
    if kinds == {"when"}:
        return answer.text == gold.text and _match_in_order(answer.parts, gold.parts, same_tree)
    if kinds in ({"∪"}, {"∩"}):
        return _match_in_any_order(answer.parts, gold.parts, same_tree)
    if kinds == {"unit"} and not answer.parts[0].is_arithmetic():
        return answer.text == gold.text and _same_value(answer.parts[0], gold.parts[0])
    for side, other in ((answer, gold), (gold, answer)):
        if side.kind == "unit" and side.parts[0].kind == other.kind in ("ratio", "brackets"):
            return _same_value(*((side.parts[0], other) if side is answer else (other, side.parts[0])))
    return same_scalar(answer, gold)


def _match_in_order(
    answers: Sequence[Node], golds: Sequence[Node], match: Callable[[Node, Node], bool]
) -> bool:
    return len(answers) == len(golds) and all(map(match, answers, golds))


def _multiplied_out(node: Node) -> Node:
    """Move the factor of a matrix or a vector into each entry. Return any other node as it is."""
    if node.kind not in ("mul", "neg") or (
        not node.parts[-1].has("matrix") and not node.parts[-1].has("brackets")
    ):
        return node
    factors = node.parts[:-1] if node.kind == "mul" else (number(-1),)
    array = _multiplied_out(node.parts[-1])
    if array.kind not in ("matrix", "row", "brackets") or not all(f.is_arithmetic() for f in factors):
        return node

    def times(part: Node) -> Node:
        if part.kind == "row":
            return part._replace(parts=tuple(map(times, part.parts)))
        return Node("mul", (*factors, part))

    return array._replace(parts=tuple(map(times, array.parts)))


def _same_array(answer: Node, gold: Node) -> bool:
    if answer.kind == gold.kind == "matrix":
        return _match_in_order(
            answer.parts, gold.parts, lambda a, g: _match_in_order(a.parts, g.parts, same_tree)
        )
    if answer.kind == gold.kind:
        # Two numbers may be an interval, whose brackets matter.
        styles = {side.text.replace("⟨⟩", "()") for side in (answer, gold)}
        alike = len(styles) == 1 or (len(gold.parts) > 2 and styles == {"()", "[]"})
        return alike and _match_in_order(answer.parts, gold.parts, same_tree)
    return _match_in_order(_entries(answer), _entries(gold), same_tree)


def _entries(array: Node) -> Sequence[Node]:
    """Return a vector's entries, or a matrix's rows."""
    if array.kind == "brackets":
        return array.parts if array.text in ("()", "[]", "⟨⟩") else ()
    if len(array.parts) == 1 or all(len(row.parts) == 1 for row in array.parts):
        return [entry for row in array.parts for entry in row.parts]
    return [Node("brackets", row.parts, "[]") for row in array.parts]


def _is_sum_of_unit_vectors(formula: Node, vector: Node) -> bool:
    """Return whether the formula is the vector, written with i, j and k."""
    if not formula.is_arithmetic() or not 2 <= len(entries := _entries(vector)) <= 3:
        return False
    terms = (Node("mul", (entry, variable(axis))) for entry, axis in zip(entries, "ijk", strict=False))
    formula = formula.rewritten(lambda node: variable("i") if node.text == "i" else node)
    return same_scalar(formula, Node("add", tuple(terms)))


def _same_ratio(answer: Node, gold: Node) -> bool:
    """Return whether two ratios are proportional. A time of day must agree term by term."""
    if is_time_of_day(gold):
        return bool(clock_face(answer)) and _match_in_order(answer.parts, gold.parts, _same_value)
    if _match_in_order(answer.parts, gold.parts, _same_value):
        return True
    terms = answer.parts + gold.parts
    if len(answer.parts) != len(gold.parts) or not all(term.is_arithmetic() for term in terms):
        return False
    quotients = [Node("div", pair) for pair in zip(answer.parts, gold.parts, strict=True)]
    return not same_formula(quotients[0], number(0)) and all(same_formula(quotients[0], q) for q in quotients)


def _has_an_order(node: Node) -> bool:
    """Return whether the values' order may matter. `1, 2` may be a point, unlike {1, 2} and `1 or 2`."""
    return node.kind != "set" and (node.kind != "or" or node.has("relation"))


def _with_shared_names(
    answer: Node, answers: list[Solution], gold: Node, golds: list[Solution]
) -> tuple[list[Solution], list[Solution]] | None:
    """Return both sides' solutions, named so that pairing them by name keeps each value in its place.

    Where one side tells its values apart and the other does not, or does so in other terms, both are named by
    position. None means that the answer has no order though the gold needs one.
    """
    answer_style, gold_style = _naming_style(answers), _naming_style(golds)
    has_equations = any(solution.value.kind == "relation" for solution in answers + golds)
    if answer_style == gold_style or has_equations:  # the lines x = 1 and 2x - y = 0 have no order
        return answers, golds
    if not gold_style and (not _has_an_order(gold) or gold.has("±") or _are_extremes(answers)):
        return answers, golds
    if not answer_style and not _has_an_order(answer):
        return None
    size = _tuple_length(golds if gold_style else answers)
    return _named_by_position(answers, size), _named_by_position(golds, size)


def _naming_style(found: list[Solution]) -> str:
    """Return what tells the values apart: `symbols`, `words`, `units`, or "", as for the roots x₁ and x₂."""
    names = [solution.name for solution in found if solution.name]
    if len({_NUMBERED_ROOT.sub(r"\1", label(name)) for name in names}) > 1:
        return "words" if any(name.kind == "words" for name in names) else "symbols"
    units = {solution.value.text.removesuffix("s") for solution in found if solution.value.kind == "unit"}
    return "units" if len(units) > 1 else ""


def _are_extremes(found: list[Solution]) -> bool:
    """Return whether these are a minimum and a maximum that is no smaller, so that no swap went unseen."""
    values = {label(solution.name): solution.value for solution in found if solution.name}
    if len(found) != 2 or values.keys() != {"min", "max"}:
        return False
    low, high = (evaluate(node) if node.is_arithmetic() else None for node in (values["min"], values["max"]))
    return is_real(low) and is_real(high) and inexact(low) <= inexact(high)


def _tuple_length(found: list[Solution]) -> int:
    """Return how many values make one tuple: 2 for `x = 1, y = 2 or x = 3, y = 4`."""
    tuples = as_tuples(found)
    return len(found) // len(tuples) if tuples else len(found)


def _named_by_position(found: list[Solution], size: int) -> list[Solution]:
    """Return the solutions with each named for its place in a tuple of this size."""
    tuples = as_tuples(found) if _naming_style(found) else None
    values = (
        [part for row in tuples for part in row.value.parts] if tuples else [entry.value for entry in found]
    )
    by_value = {solution.value: solution for solution in found}
    # The equation that gave a value is dropped, or `y = 9` would match itself in any place.
    return [
        Solution(
            Node("variable", text=f"#{place % size}"),
            node,
            _unless_equation(by_value[node]),
            by_value[node].rounded,
        )
        for place, node in enumerate(values)
    ]


def _unless_equation(solution: Solution) -> Node:
    return solution.value if solution.source.text == "=" else solution.source
