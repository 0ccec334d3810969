"""Whether two formulas are equal, decided by their values at well-chosen points.

Smooth formulas that agree at a few arbitrary points are equal. Those with a floor, a maximum or the like
may differ only at rare points, such as the multiples of a divisor or beyond a threshold, so these points
are searched for.
"""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial
from itertools import chain, combinations, islice, product

from rewards.math.tree import Node, UndecidedError, difference
from rewards.math.values import COUNTS, POINTS, Point, Value, equal, evaluate, inexact, is_real, sample

_ENOUGH_POINTS = 3
_ROUNDINGS = frozenset({"floor", "ceil"})
_COMPARISONS = frozenset({"max", "min", "gcd", "lcm", "binomial"})  # they change where arguments meet
_SMALL_NUMBERS = [Fraction(n) for n in range(1, 25)] + [Fraction(n, 4) for n in range(1, 12) if n % 4]
_SEARCHED_BITS = 40
# The search stops after evaluating this many nodes, so that no formula takes long.
_MAX_WORK = 60_000


def same_formula(answer: Node, gold: Node) -> bool:
    """Return whether the two agree at every point tried where both are defined.

    Raise `UndecidedError` if too few points could be evaluated.
    """
    if not answer.variables() and not gold.variables():
        try:
            x, y = evaluate(answer), evaluate(gold)
        except UndecidedError:
            if answer.rewritten(_with_sorted_terms) == gold.rewritten(
                _with_sorted_terms
            ):  # too large, but the same terms
                return True
            raise
        return x is not None and y is not None and equal(x, y)
    agreements, met_large_values = 0, False
    for tried, point in enumerate(points_for(answer, gold)):
        try:
            x, y = evaluate(answer, point), evaluate(gold, point)
        except UndecidedError:
            met_large_values = True
            continue
        if x is not None and y is not None:
            if not equal(x, y):
                return False
            agreements += tried < POINTS  # the later points can only refute: at 1, all powers agree
    if agreements < _ENOUGH_POINTS:
        raise UndecidedError("defined at too few points")
    if met_large_values and _max_and_min_terms(answer) != _max_and_min_terms(gold):
        raise UndecidedError("too large where a maximum or a minimum may switch")
    return not drops_an_absolute_value(answer, gold)


def drops_an_absolute_value(answer: Node, gold: Node) -> bool:
    """Return whether the gold uses |…| to be defined where the answer is not, as ln |x| does beside ln x."""
    if not gold.has("function", "abs") or answer.has("function", "abs"):
        return False
    points = islice(points_for(answer, gold), POINTS)
    return any(_value_or_none(answer, at) is None and _value_or_none(gold, at) is not None for at in points)


def constant_value(formula: Node) -> Value | None:
    """Return the formula's value if it is the same wherever it is defined, and otherwise None."""
    values = (_value_or_none(formula, point) for point in points_for(formula))
    fixed = [x for x in islice(values, POINTS) if x is not None]
    if len(fixed) < _ENOUGH_POINTS:
        return None
    return fixed[0] if all(x is None or equal(fixed[0], x) for x in chain(fixed, values)) else None


def points_for(*formulas: Node) -> Iterator[Point]:
    """Yield the points at which to compare these formulas.

    The `POINTS` fixed ones come first. For piecewise formulas, points near each jump and corner follow.
    """
    nodes = [node for formula in formulas for node in formula.walk()]
    pieces = list(dict.fromkeys(node for node in nodes if _is_piecewise(node)))
    if not pieces:
        yield from range(POINTS)
        return
    names = sorted({node.text for node in nodes if node.kind == "variable"})
    integers = _integer_variables(names, pieces)
    positive = set() if any(piece.text == "abs" for piece in pieces) else integers  # in |m|, m is no count

    def sample_of(name: str, index: int) -> Fraction:
        if name in positive and name in COUNTS:
            return sample(name, index)
        x = sample(name + "′" * (name in COUNTS), index)
        return Fraction(math.ceil(7 * (abs(x) if name in positive else x))) if name in integers else x

    fixed = [{name: sample_of(name, index) for name in names} for index in range(POINTS)]
    yield from (tuple(values.items()) for values in fixed)

    budget = iter(range(_MAX_WORK // len(nodes)))
    functions = [piece for piece in pieces if piece.kind == "function"]
    likely = _written_constants(nodes) + (_SMALL_NUMBERS if functions else [])
    # The variables are moved all together, and then one at a time.
    groups = dict.fromkeys([frozenset(names), *(frozenset([name]) for name in names)])
    starts = [dict.fromkeys(names, Fraction(1)), fixed[0]]
    if len(names) > 1 and any(
        map(_max_and_min_terms, formulas)
    ):  # one variable may show only once another is large
        starts.append(dict.fromkeys(names, Fraction(math.ceil(max(likely)))))
    for start, group in product(starts, groups):
        point_at = partial(_moved_point, start, group)
        moving = [piece for piece in functions if piece.variables() & group]
        switches = [x for piece in moving for x in _switch_points(piece, point_at, budget)]
        for x in dict.fromkeys(signed for size in switches + likely for signed in (size, -size)):
            if (x > 0 or not group & positive) and (x.denominator == 1 or not group & integers):
                if next(budget, None) is None:
                    return
                yield point_at(x)


def _max_and_min_terms(formula: Node) -> set[tuple[str, frozenset[Node]]]:
    found = (node for node in formula.walk() if node.text in ("max", "min") and node.variables())
    return {(node.text, frozenset(node.parts)) for node in found}


def _is_piecewise(node: Node) -> bool:
    """Return whether the node may hide a jump or a corner, as √(x²) does."""
    if node.kind == "pow":
        return node.parts[1].kind != "number" and node.parts[0].has("pow") and bool(node.parts[0].variables())
    return (
        node.kind == "function"
        and node.text in {"abs", *_ROUNDINGS, *_COMPARISONS}
        and bool(node.variables())
    )


def _integer_variables(names: list[str], pieces: list[Node]) -> set[str]:
    """Return the variables that stand for integers.

    These are n, m and k, and beside ⌊N/2⌋ any but x, y, z, t and Greek letters. Nobody rounds an integer, so
    ⌊a + b⌋ shows that a and b are real.
    """
    counting = [piece for piece in pieces if piece.text in (*_ROUNDINGS, "gcd", "lcm")]
    if not counting:
        return set() if any(piece.text == "abs" for piece in pieces) else set(COUNTS)
    real = {name for name in names if name[0] in "xyzt" or not name.isascii()}
    for piece in counting:
        if piece.text in _ROUNDINGS and _keeps_integers(piece.parts[0]):
            real |= piece.variables()
    return set(names) - real | set(COUNTS)


def _keeps_integers(formula: Node) -> bool:
    """Return whether the formula has no division, decimal or function, so that integers give an integer."""
    return all(
        node.kind in ("variable", "add", "neg", "mul", "pow") or node.text.isdigit()
        for node in formula.walk()
    )


def _written_constants(nodes: list[Node]) -> list[Fraction]:
    """Return the formulas' numbers, such as 2030 or 2¹⁰⁰, with their neighbours, doubles and squares."""
    parts = (part for node in nodes if node.variables() for part in node.parts if not part.variables())
    values = (_value_or_none(part, 0) for part in islice(dict.fromkeys(parts), 12))
    finite = [x for x in values if x is not None and _is_finite(x)]
    numbers = [abs(x if isinstance(x, Fraction) else Fraction(int(x))) for x in finite]
    return [near for x in numbers for near in (x, x + 1, x - 1, 2 * x, x * x)]


def _switch_points(piece: Node, at: Callable[[Fraction], Point], budget: Iterator[int]) -> Iterator[Fraction]:
    """Yield values of the moving variables at which the piece jumps or turns a corner, and values nearby."""
    is_rounding = piece.text in _ROUNDINGS
    differences = [difference(a, b) for a, b in combinations(piece.parts[:4], 2)]
    for inner in differences if piece.text in _COMPARISONS else piece.parts[:1]:

        def side(x: int, inner: Node = inner) -> int | None:
            y = _value_or_none(inner, at(Fraction(x))) if next(budget, None) is not None else None
            if y is None or not _is_finite(y):
                return None
            return _floor(y) if is_rounding else int(y >= 0)

        for direction in (1, -1):
            if edge := _first_change(side, direction):
                yield from map(Fraction, (edge - 1, edge, edge + 1))
        # Where the argument is linear, the switch is found exactly, though it lie between integers.
        y0, y1 = (_value_or_none(inner, at(Fraction(x))) for x in (0, 1))
        if isinstance(y0, Fraction) and isinstance(y1, Fraction) and y0 != y1:
            x = ((math.floor(y0) + 1 if is_rounding else 0) - y0) / (y1 - y0)
            yield from (x, x / 2, 2 * x)
            if is_rounding:
                yield _whole_at(y0, y1 - y0)


def _whole_at(start: Fraction, slope: Fraction) -> Fraction:
    """Return a positive integer n for which `start + slope * n` is whole, if there is one."""
    period = slope.denominator
    return Fraction(int(-start * period) * pow(slope.numerator, -1, period) % period or period)


def _first_change(side: Callable[[int], int | None], direction: int) -> int | None:
    """Find by bisection an integer at which `side` stops being what it is at `direction` (1 or -1)."""
    first, low = side(direction), 1
    for high in (2**bits for bits in range(1, _SEARCHED_BITS, 3)):
        if side(direction * high) != first:
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if side(direction * middle) == first else (low, middle)
            return direction * high
        low = high
    return None


def _moved_point(start: dict[str, Fraction], names: frozenset[str], x: Fraction) -> Point:
    """Return the point `start` with the variables `names` set to x."""
    return tuple((name, x if name in names else fixed) for name, fixed in start.items())


def _value_or_none(formula: Node, point: Point) -> Value | None:
    try:
        return evaluate(formula, point)
    except UndecidedError:
        return None


def _is_finite(x: Value) -> bool:
    return is_real(x) and abs(inexact(x)) < 2**1000


def _floor(x: Value) -> int:
    return int(x) - (x < int(x))


def _with_sorted_terms(node: Node) -> Node:
    return node._replace(parts=tuple(sorted(node.parts))) if node.kind in ("add", "mul") else node
