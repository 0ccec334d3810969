"""The forms of a statement: how each is worded, and the search for what refutes it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from benchmarks.claims.families.conditions import (
    BLATANT,
    MODERATE,
    SUBTLE,
    Condition,
    is_decided_within_horizon,
)

_EVERY = "every positive integer $n$"
_SOME = "a positive integer $n$"
_RANGE = "integer ${}$ from $1$ to ${{last}}$"
_N, _M = _RANGE.format("n"), _RANGE.format("m")
# Two wordings of each shape. `main` is the family's condition, and `side` a simple one such as n > 4.
WORDINGS = {
    "closed": ("We have {main}.", "It holds that {main}."),
    "every": (f"For {_EVERY}, {{main}}.", "Whenever $n$ is a positive integer, {main}."),
    "every such": (
        f"For {_EVERY} for which {{side}}, we have that {{main}}.",
        "For all positive integers $n$ such that {side}, it holds that {main}.",
    ),
    "some": (f"There is {_SOME} such that {{main}}.", f"There exists {_SOME} for which {{main}}."),
    "some such": (
        f"There is {_SOME} such that {{side}} and {{main}}.",
        f"There exists {_SOME} for which {{side}} and {{main}}.",
    ),
    "if": (
        "If $n$ is a positive integer and {side}, then {main}.",
        f"For {_EVERY}, if {{side}}, then {{main}}.",
    ),
    "only if": (
        "If $n$ is a positive integer and {main}, then {side}.",
        f"For {_EVERY}, if {{main}}, then {{side}}.",
    ),
    "iff": (
        f"For {_EVERY}, {{main}} if and only if {{side}}.",
        "Whenever $n$ is a positive integer, {main} if and only if {side}.",
    ),
    "every some": (
        f"For every {_N}, there is an {_M} such that {{main}}.",
        f"For each {_N}, there exists an {_M} such that {{main}}.",
    ),
    "some every": (
        f"There is an {_N} such that, for every {_M}, {{main}}.",
        f"There exists an {_N} such that, for each {_M}, {{main}}.",
    ),
}


class Refutation(NamedTuple):
    """Why a statement is false, in words, and how hard that is to see."""

    subtlety: int
    witness: str


@dataclass(frozen=True)
class GeneratedStatement:
    """Conditions in one of the shapes of `WORDINGS`. Two quantifiers both range from 1 to `last`."""

    shape: str
    main: Condition
    side: Condition | None = None
    last: int = 0

    def text(self, wording: int = 0) -> str:
        """Return the statement in the first (0) or second (1) wording of its shape."""
        side = self.side and self.side.text
        return WORDINGS[self.shape][wording].format(main=self.main.text, side=side, last=self.last)

    def is_true(self) -> bool:
        """Return whether it holds for n up to `HORIZON`. `is_sound` says whether that is far enough."""
        if self.shape == "closed":
            return bool(self.main.holds)
        if self.last:
            holds = self.main.holds[: self.last, : self.last]
            return bool(holds.any(axis=0).all() if self.shape == "every some" else holds.all(axis=0).any())
        if self.shape in ("some", "some such"):
            return bool((self.main.holds & self._allowed()).any())
        return not self._counterexamples().any()

    def is_sound(self) -> bool:
        """Return whether `is_true` speaks for every n, and not only because nothing meets the hypothesis."""
        if self.shape == "closed" or self.last:
            return True
        if self.shape in ("only if", "iff") and not self.main.holds.any():
            return False
        return is_decided_within_horizon([self.main, self.side] if self.side else [self.main])

    def refutation(self) -> Refutation:
        """Refute a false statement. The further out or the closer its counterexample, the subtler it is."""
        main = self.main
        if self.shape == "closed":
            return Refutation(main.closeness(()), main.outcome(()))
        if self.last:
            return self._nested_refutation()
        if self.shape in ("some", "some such"):
            allowed = np.flatnonzero(self._allowed() & ~main.holds)
            index = (int(allowed[main.distance()[allowed].argmin()]),)
            witness = f"no n works; at the nearest, n = {index[0] + 1}, {main.outcome(index)}"
            return Refutation(main.closeness(index), witness)
        index = (int(self._counterexamples().argmax()),)
        witness = f"at n = {index[0] + 1}, {main.outcome(index)}"
        return Refutation(max(_subtlety_by_distance(index[0] + 1), main.closeness(index)), witness)

    def _nested_refutation(self) -> Refutation:
        main, last = self.main, self.last
        holds, distance = main.holds[:last, :last], main.distance()[:last, :last]
        if self.shape == "every some":
            column = int(holds.any(axis=0).argmin())
            row, tried = int(distance[:, column].argmin()), column + 1
            witness = f"no m works for n = {column + 1}; at the nearest, m = {row + 1}"
        else:
            failures = holds.argmin(axis=0)
            column = max(range(last), key=lambda n: (failures[n], -distance[failures[n], n]))
            row = int(failures[column])
            tried = row + 1
            witness = f"no n works; the best, n = {column + 1}, fails at m = {row + 1}"
        subtlety = max(_subtlety_by_distance(tried), main.closeness((row, column)))
        return Refutation(subtlety, f"{witness}, where {main.outcome((row, column))}")

    def _allowed(self) -> Any:
        """Return, for each n, whether the side condition holds."""
        return self.side.holds if self.side else True

    def _counterexamples(self) -> Any:
        """Return, for each n, whether a statement about every n fails there."""
        main, side = self.main.holds, self._allowed()
        if self.shape == "iff":
            return main ^ side
        return main > side if self.shape == "only if" else main < side


def _subtlety_by_distance(counterexample: int) -> int:
    if counterexample <= 3:
        return BLATANT
    return MODERATE if counterexample <= 8 else SUBTLE
