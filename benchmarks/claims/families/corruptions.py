"""One try at a true statement and a false twin, for a family, a form and a kind of corruption."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from benchmarks.claims.families.conditions import ABOVE, BELOW, Condition
from benchmarks.claims.families.generators import Family
from benchmarks.claims.families.random_choices import PairDraw
from benchmarks.claims.families.statements import GeneratedStatement
from benchmarks.claims.families.terms import HORIZON, WIDTH, Term, n

_EDITS_PER_STATEMENT = 4  # a statement costs more to make than its edits do

Twins = tuple[GeneratedStatement, GeneratedStatement]


def candidates(family: Family, form: str, corruption: str, draw: PairDraw) -> Iterator[Twins]:
    """Yield true statements, each with an edit that may or may not have made it false."""
    if corruption == "swapped-quantifiers":
        last = draw.between(4, WIDTH)
        shapes = ("every some", "some every") if form == "universal" else ("some every", "every some")
        if main := family.nested(draw, last):
            true = GeneratedStatement(shapes[0], main, last=last)
            if true.is_true():
                yield true, replace(true, shape=shapes[1])
    elif shape := _shape_with_side_condition(form, corruption, draw):
        if main := family.sometimes(draw):
            yield from _twins_with_side_condition(shape, main, corruption, draw)
    else:
        quantified = {"universal": ("every", family.always), "existence": ("some", family.solvable)}
        shape, generate = quantified.get(form, ("closed", family.closed))
        if main := generate(draw):
            true = GeneratedStatement(shape, main)
            if true.is_true():
                yield from ((true, replace(true, main=edited)) for edited in _edits(main, corruption, draw))


def _shape_with_side_condition(form: str, corruption: str, draw: PairDraw) -> str | None:
    """Return the shape of statement for a form that needs a second condition, or else None."""
    match form, corruption:
        case "equivalence", _:
            return "iff"
        case "universal", "weakened-hypothesis":
            return "every such"
        case "existence", "strengthened-conclusion" | "flipped-inequality":
            return "some such"
        case "implication", "weakened-hypothesis":
            return "if"
        case "implication", "strengthened-conclusion":
            return "only if"
        case "implication", _:
            return "if" if (draw.up if corruption == "converse" else draw.coin()) else "only if"
    return None


def _twins_with_side_condition(
    shape: str, main: Condition, corruption: str, draw: PairDraw
) -> Iterator[Twins]:
    """Yield twins that join `main` to a simple condition on n, with one of the two edited."""
    if main.holds.all() or not main.holds.any():
        return
    edits_side = corruption in ("weakened-hypothesis", "strengthened-conclusion")
    sides = (_residue_classes if main.modulus else _bounds_on_n)(
        main, shape == "some such" and edits_side, draw
    )
    draw.generator.shuffle(sides)
    fitting = [side for side in sides if GeneratedStatement(shape, main, side).is_true()]
    # The further a modulus is from the one that fits, the more its size would tell.
    if edits_side:
        for old, new in product(fitting, sides):
            wide, narrow = (new, old) if corruption == "weakened-hypothesis" else (old, new)
            if (wide.holds >= narrow.holds).all() and narrow.modulus <= 3 * wide.modulus:
                yield GeneratedStatement(shape, main, old), GeneratedStatement(shape, main, new)
    elif corruption == "converse":
        if main.modulus:
            fitting.sort(key=lambda side: (side.holds != main.holds).sum())
        for side in fitting:
            yield (
                GeneratedStatement(shape, main, side),
                GeneratedStatement("only if" if shape == "if" else "if", main, side),
            )
    elif fitting:
        for edited in _edits(main, corruption, draw):
            yield GeneratedStatement(shape, main, fitting[0]), GeneratedStatement(shape, edited, fitting[0])


def _bounds_on_n(main: Condition, opposed: bool, draw: PairDraw) -> list[Condition]:
    """Return bounds on n near where `main` last changes, facing the way it does unless `opposed`."""
    turn = int(np.flatnonzero(main.holds != main.holds[-1])[-1]) + 1
    relation = (ABOVE if main.holds[-1] != opposed else BELOW)[draw.coin()]
    bounds = range(max(turn - 2, {">": 1, "<": 3}.get(relation, 2)), turn + 4)
    return [Condition(n, relation, offset=bound) for bound in bounds] if turn < HORIZON // 2 else []


def _residue_classes(main: Condition, opposed: bool, draw: PairDraw) -> list[Condition]:
    """Return conditions that n plus one number is divisible by each divisor of twice the period.

    They all hold at an n where `main` does, or where it does not if `opposed`.
    """
    period = main.period()
    if period > HORIZON:
        return []
    chosen_n = int(draw.generator.choice(np.flatnonzero(main.holds != opposed))) + 1
    left = n + (-chosen_n % period + period * draw.coin())
    moduli = (modulus for modulus in range(2, min(2 * period, HORIZON) + 1) if 2 * period % modulus == 0)
    return [Condition(left, "=", modulus=modulus) for modulus in moduli]


def _edits(main: Condition, corruption: str, draw: PairDraw) -> Iterator[Condition]:
    """Yield the condition with its sign flipped, its claim strengthened, or a number changed."""
    if corruption == "flipped-inequality":
        yield main.flipped()
    elif corruption == "strengthened-conclusion":
        yield _stronger(main, draw)
    else:
        kind = corruption.removeprefix("changed-")
        numbers = [
            number for side in (main.left, main.right) for number in side.walk() if number.kind == kind
        ]
        for old, new in _changed_numbers(numbers, draw):
            yield replace(main, left=main.left.replaced(old, new), right=main.right.replaced(old, new))


def _changed_numbers(numbers: Sequence[Term], draw: PairDraw) -> Iterator[tuple[Term, Term]]:
    """Yield a few of the numbers, each with a replacement.

    A step down is as likely as the step back up, so a number is as common in false claims as in true.
    """
    picked = (draw.generator.choice(numbers) for _ in range(_EDITS_PER_STATEMENT if numbers else 0))
    for old, step in dict.fromkeys(
        (number, draw.log_uniform(1, len(number.choices) - 1)) for number in picked
    ):
        if (value := old.values + (step if draw.up else -step)) in old.choices:
            yield old, Term(old.kind, value)


def _stronger(main: Condition, draw: PairDraw) -> Condition:
    """Return the condition with a multiple of its modulus, or with its bound tightened until it fails."""
    if main.modulus:
        return replace(main, modulus=main.modulus * draw.between(2, 5))
    distances, sizes = (np.array(values, object, ndmin=1) for values in (main.distance(), main.left.values))
    step = distances.min() + draw.slack(sizes[distances.argmin()])
    return replace(main, offset=main.offset + (step if main.relation in ABOVE else -step))
