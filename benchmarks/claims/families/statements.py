"""The forms of a statement: how each is worded, and the search for what refutes it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from benchmarks.claims.families.conditions import BLATANT, MODERATE, SUBTLE, Condition, decided

_EVERY = "every positive integer $n$"
_SOME = "a positive integer $n$"
_RANGE = "integer ${}$ from $1$ to ${{last}}$"
_N, _M = _RANGE.format("n"), _RANGE.format("m")
# `main` is the family's own condition, and `plain` a simple one such as n > 4.
WORDINGS = {
    "closed": ("We have {main}.", "It holds that {main}."),
    "every": (f"For {_EVERY}, {{main}}.", "Whenever $n$ is a positive integer, {main}."),
    "every such": (
        f"For {_EVERY} for which {{plain}}, we have that {{main}}.",
        "For all positive integers $n$ such that {plain}, it holds that {main}.",
    ),
    "some": (f"There is {_SOME} such that {{main}}.", f"There exists {_SOME} for which {{main}}."),
    "some such": (
        f"There is {_SOME} such that {{plain}} and {{main}}.",
        f"There exists {_SOME} for which {{plain}} and {{main}}.",
    ),
    "if": (
        "If $n$ is a positive integer and {plain}, then {main}.",
        f"For {_EVERY}, if {{plain}}, then {{main}}.",
    ),
    "only if": (
        "If $n$ is a positive integer and {main}, then {plain}.",
        f"For {_EVERY}, if {{main}}, then {{plain}}.",
    ),
    "iff": (
        f"For {_EVERY}, {{main}} if and only if {{plain}}.",
        "Whenever $n$ is a positive integer, {main} if and only if {plain}.",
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
    subtlety: int
    witness: str


@dataclass(frozen=True)
class Statement:
    """`shape` is a key of `WORDINGS`. Two quantifiers both range from 1 to `last`."""

    shape: str
    main: Condition
    plain: Condition | None = None
    last: int = 0

    def text(self, wording: int = 0) -> str:
        plain = self.plain and self.plain.text
        return WORDINGS[self.shape][wording].format(main=self.main.text, plain=plain, last=self.last)

    def is_true(self) -> bool:
        """As far as the horizon. `is_sound` says whether that is far enough."""
        if self.shape == "closed":
            return bool(self.main.holds)
        if self.last:
            holds = self.main.holds[: self.last, : self.last]
            return bool(holds.any(axis=0).all() if self.shape == "every some" else holds.all(axis=0).any())
        if self.shape in ("some", "some such"):
            return bool((self.main.holds & self._allowed()).any())
        return not self._counterexamples().any()

    def is_sound(self) -> bool:
        """Whether `is_true` speaks for every n, and not only because nothing meets the hypothesis."""
        if self.shape == "closed" or self.last:
            return True
        if self.shape in ("only if", "iff") and not self.main.holds.any():
            return False
        return decided([self.main, self.plain] if self.plain else [self.main])

    def refutation(self) -> Refutation:
        """Of a false statement. It is the subtler, the further out or the closer its counterexample is."""
        main = self.main
        if self.shape == "closed":
            return Refutation(main.closeness(()), main.outcome(()))
        if self.last:
            return self._nested_refutation()
        if self.shape in ("some", "some such"):
            allowed = np.flatnonzero(self._allowed() & ~main.holds)
            place = (int(allowed[main.distance()[allowed].argmin()]),)
            words = f"no n works; at the nearest, n = {place[0] + 1}, {main.outcome(place)}"
            return Refutation(main.closeness(place), words)
        place = (int(self._counterexamples().argmax()),)
        words = f"at n = {place[0] + 1}, {main.outcome(place)}"
        return Refutation(max(_remoteness(place[0] + 1), main.closeness(place)), words)

    def _nested_refutation(self) -> Refutation:
        main, last = self.main, self.last
        holds, distance = main.holds[:last, :last], main.distance()[:last, :last]
        if self.shape == "every some":
            column = int(holds.any(axis=0).argmin())
            row, tried = int(distance[:, column].argmin()), column + 1
            words = f"no m works for n = {column + 1}; at the nearest, m = {row + 1}"
        else:
            failures = holds.argmin(axis=0)
            column = max(range(last), key=lambda own: (failures[own], -distance[failures[own], own]))
            row = int(failures[column])
            tried = row + 1
            words = f"no n works; the best, n = {column + 1}, fails at m = {row + 1}"
        subtlety = max(_remoteness(tried), main.closeness((row, column)))
        return Refutation(subtlety, f"{words}, where {main.outcome((row, column))}")

    def _allowed(self) -> Any:
        return self.plain.holds if self.plain else True

    def _counterexamples(self) -> Any:
        main, plain = self.main.holds, self._allowed()
        return (
            main ^ plain if self.shape == "iff" else main > plain if self.shape == "only if" else main < plain
        )


def _remoteness(counterexample: int) -> int:
    return BLATANT if counterexample <= 3 else MODERATE if counterexample <= 8 else SUBTLE
