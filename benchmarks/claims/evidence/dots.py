"""Sums and products written with dots, as series, where only one pattern fits the terms shown."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from benchmarks.claims.evidence.numbers import Number, enclosed, is_rational
from benchmarks.claims.evidence.terms import Calculator, ExhaustedError, Point
from benchmarks.claims.evidence.tree import Node, UnreadableError, minus, node, number, variable

MAX_NODES = 40  # in the first term and the last, which are searched for the index
_INDEX = variable("…")


@lru_cache(maxsize=256)
def series(kind: str, before: tuple[Node, ...], after: tuple[Node, ...]) -> Node:
    """1 + 2 + ⋯ + 2ⁿ is refused, since it may count up or double."""
    shown = Node("+", before + after)
    if (
        len(before) < 2
        or not after
        or _INDEX in shown.walk()
        or any(own.kind == "call" for own in shown.walk())
    ):
        raise UnreadableError("too little of a pattern")
    if max(len(before[0].walk()), len(after[-1].walk())) > MAX_NODES:
        raise UnreadableError("too much of a pattern")
    # The last term's variables are larger, so that a run from m to n has room.
    names = sorted(shown.free(), key=lambda name: (name not in before[0].free() | before[1].free(), name))
    points = [{name: start + 3 * place for place, name in enumerate(names)} for start in (5, 6)]
    calculator, fits = Calculator(20_000), list[tuple[Node, list[Number]]]()
    with suppress(ExhaustedError):
        for first, last, term in _patterns(before, after[-1]):
            with suppress(ArithmeticError):
                if all(_fits(calculator, before, after, (first, last, term), point) for point in points):
                    lengths = [calculator.value(minus(last, first), point) for point in points]
                    fits.append((node(kind, first, last, term), lengths))
        if fits and all(lengths == fits[0][1] for _, lengths in fits):
            return fits[0][0]._replace(value=("…",))
    raise UnreadableError("no single pattern")


def _patterns(before: tuple[Node, ...], last: Node) -> Iterator[tuple[Node, Node, Node]]:
    """First index, last index and general term: some part of the last term is taken for the index."""
    starts = dict.fromkeys([*map(number, range(4)), *before[0].walk()])
    ends = [(part, last.replaced(part, _INDEX)) for part in last.walk()]
    for end, term in dict.fromkeys(ends + list(_one_part_replaced(last))):
        if end.free() or not last.free():
            yield from ((start, end, term) for start in starts)
    step = minus(before[1], before[0])
    if all(own.kind == "number" for own in before) and (len(before) > 2 or last.free()):
        yield (
            number(0),
            node("/", minus(last, before[0]), step),
            node("+", before[0], node("*", step, _INDEX)),
        )


def _one_part_replaced(term: Node) -> Iterator[tuple[Node, Node]]:
    yield term, _INDEX
    for place, part in enumerate(term.parts):
        for old, new in _one_part_replaced(part):
            yield old, term._replace(parts=(*term.parts[:place], new, *term.parts[place + 1 :]))


def _fits(
    calculator: Calculator,
    before: tuple[Node, ...],
    after: tuple[Node, ...],
    pattern: tuple[Node, Node, Node],
    point: Point,
) -> bool:
    first, last = (calculator.value(end, point) for end in pattern[:2])
    if type(first) is not int or type(last) is not int or last < first + len(before) - 1:
        return False
    for index, term in [*enumerate(before, first), *enumerate(after, last + 1 - len(after))]:
        gap = calculator.value(minus(term, pattern[2]), point | {"…": index})
        if gap != 0 and (is_rational(gap) or not -1e-9 < enclosed(gap).low < 0 < enclosed(gap).high < 1e-9):
            return False
    return True
