"""One try at a true statement and a false twin, for a family, a form and a corruption."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Protocol

import numpy as np

from benchmarks.claims.families.conditions import ABOVE, BELOW, Condition
from benchmarks.claims.families.drawing import Draw
from benchmarks.claims.families.statements import Statement
from benchmarks.claims.families.terms import HORIZON, WIDTH, Term, n

_EDITS = 4  # tried on one statement, which costs more to make than they do

Twins = tuple[Statement, Statement]


class Family(Protocol):
    """Conditions, each likely but not certain to be as its name says. None is a failed try."""

    def always(self, draw: Draw) -> Condition | None:
        """It holds for every n."""

    def sometimes(self, draw: Draw) -> Condition | None:
        """It holds on one side of some n, or for some remainders."""

    def solvable(self, draw: Draw) -> Condition | None:
        """It holds for some n, and with a small change for none."""

    def closed(self, draw: Draw) -> Condition | None:
        """It has no variable, and holds."""

    def nested(self, draw: Draw, last: int) -> Condition | None:
        """It has both n and m, and which of them is chosen to suit the other matters."""


def candidates(family: Family, form: str, corruption: str, draw: Draw) -> Iterator[Twins]:
    """True statements, each with an edit that may or may not have made it false."""
    if corruption == "swapped-quantifiers":
        last = draw.between(4, WIDTH)
        shapes = ("every some", "some every") if form == "universal" else ("some every", "every some")
        if (main := family.nested(draw, last)) and (true := Statement(shapes[0], main, last=last)).is_true():
            yield true, replace(true, shape=shapes[1])
    elif shape := _shape_with_plain(form, corruption, draw):
        if main := family.sometimes(draw):
            yield from _with_plain(shape, main, corruption, draw)
    else:
        shape, make = {"universal": ("every", family.always), "existence": ("some", family.solvable)}.get(
            form, ("closed", family.closed)
        )
        if (main := make(draw)) and (true := Statement(shape, main)).is_true():
            yield from ((true, replace(true, main=own)) for own in _edits(main, corruption, draw))


def _shape_with_plain(form: str, corruption: str, draw: Draw) -> str | None:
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


def _with_plain(shape: str, main: Condition, corruption: str, draw: Draw) -> Iterator[Twins]:
    if main.holds.all() or not main.holds.any():
        return
    moves_plain = corruption in ("weakened-hypothesis", "strengthened-conclusion")
    plains = (_classes if main.modulus else _rays)(main, shape == "some such" and moves_plain, draw)
    draw.generator.shuffle(plains)
    trues = [plain for plain in plains if Statement(shape, main, plain).is_true()]
    # The further a modulus is from the one that fits, the more its size would tell.
    if moves_plain:
        for old, new in product(trues, plains):
            wide, narrow = (new, old) if corruption == "weakened-hypothesis" else (old, new)
            if (wide.holds >= narrow.holds).all() and narrow.modulus <= 3 * wide.modulus:
                yield Statement(shape, main, old), Statement(shape, main, new)
    elif corruption == "converse":
        if main.modulus:
            trues.sort(key=lambda plain: (plain.holds != main.holds).sum())
        for plain in trues:
            yield Statement(shape, main, plain), Statement("only if" if shape == "if" else "if", main, plain)
    elif trues:
        for edited in _edits(main, corruption, draw):
            yield Statement(shape, main, trues[0]), Statement(shape, edited, trues[0])


def _rays(main: Condition, opposed: bool, draw: Draw) -> list[Condition]:
    """Bounds on n near to where `main` last turns, that face the way it does unless `opposed`."""
    turn = int(np.flatnonzero(main.holds != main.holds[-1])[-1]) + 1
    relation = (ABOVE if main.holds[-1] != opposed else BELOW)[draw.coin()]
    bounds = range(max(turn - 2, {">": 1, "<": 3}.get(relation, 2)), turn + 4)
    return [Condition(n, relation, offset=bound) for bound in bounds] if turn < HORIZON // 2 else []


def _classes(main: Condition, opposed: bool, draw: Draw) -> list[Condition]:
    """That n plus one number is divisible by each of some others, which divide twice the period.

    They all hold at an n where `main` does, or where it does not if `opposed`.
    """
    period = main.period()
    if period > HORIZON:
        return []
    left = n + (
        -int(draw.generator.choice(np.flatnonzero(main.holds != opposed)) + 1) % period + period * draw.coin()
    )
    moduli = (own for own in range(2, min(2 * period, HORIZON) + 1) if 2 * period % own == 0)
    return [Condition(left, "=", modulus=own) for own in moduli]


def _edits(main: Condition, corruption: str, draw: Draw) -> Iterator[Condition]:
    if corruption == "flipped-inequality":
        yield main.flipped()
    elif corruption == "strengthened-conclusion":
        yield _stronger(main, draw)
    else:
        kind = corruption.removeprefix("changed-")
        numbers = [own for side in (main.left, main.right) for own in side.walk() if own.kind == kind]
        for old, new in _changes(numbers, draw):
            yield replace(main, left=main.left.replaced(old, new), right=main.right.replaced(old, new))


def _changes(numbers: Sequence[Term], draw: Draw) -> Iterator[tuple[Term, Term]]:
    """A step down is as likely as the step back up, so a number is as common in false claims as in true."""
    picked = (draw.generator.choice(numbers) for _ in range(_EDITS if numbers else 0))
    for old, step in dict.fromkeys((own, draw.spread(1, len(own.choices) - 1)) for own in picked):
        if (value := old.values + (step if draw.up else -step)) in old.choices:
            yield old, Term(old.kind, value)


def _stronger(main: Condition, draw: Draw) -> Condition:
    if main.modulus:
        return replace(main, modulus=main.modulus * draw.between(2, 5))
    distances, sizes = (np.array(own, object, ndmin=1) for own in (main.distance(), main.left.values))
    step = distances.min() + draw.slack(sizes[distances.argmin()])
    return replace(main, offset=main.offset + (step if main.relation in ABOVE else -step))
