"""Keeping edits balanced in direction, so that no sign, word or length marks the false statements."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from benchmarks.claims.pairs.formulas import GREATER, LESS, STRICT

TOKEN = re.compile(r"\\[a-zA-Z]+|[^\W\d_]+(?:-[^\W\d_]+)*|[0-9]+|[^\s${}.,]")

# One direction may lead the other by so many, and by this share of all the pairs that it concerns.
_SLACK = 2
_SHARE = 0.1
_NEGATIONS = {"not", "no", "cannot", "never", r"\not", r"\neq", r"\ne", r"\nmid", r"\notin", "≠"}


def _count(words: set[str] | frozenset[str]) -> Callable[[list[str]], float]:
    return lambda tokens: sum(token in words for token in tokens)


def _first_quantifier(tokens: list[str]) -> float:
    """The more, the earlier a statement says "some" and the later "all"."""
    signs = {"some": 1, "there": 1, "all": -1, "every": -1, "each": -1, "any": -1}
    return sum(sign / place for place, sign in enumerate(filter(None, map(signs.get, tokens)), start=1))


# What the twin has more or less of than the theorem.
AXES: Mapping[str, Callable[[list[str]], float]] = {
    "greater-than signs": _count(GREATER | {"greater", "larger", "more", "least"}),
    "less-than signs": _count(LESS | {"less", "smaller", "fewer", "most"}),
    "strict signs": _count(STRICT),
    "size of numbers": lambda tokens: sum(int(own[:18]) for own in tokens if own.isascii() and own.isdigit()),
    "negations": _count(_NEGATIONS),
    "existence before universality": _first_quantifier,
    "length in words": len,
}


@dataclass(frozen=True)
class Leaning:
    """+1 for each axis or word that the twin has more of, −1 for less, and 0 for a word that both have."""

    axes: Mapping[str, int]
    words: Mapping[str, int]


def leaning(statement: str, twin: str) -> Leaning:
    true, false = TOKEN.findall(statement.lower()), TOKEN.findall(twin.lower())
    changes = {name: measure(false) - measure(true) for name, measure in AXES.items()}
    before, after = set(true), set(false)
    return Leaning(
        {name: 1 if change > 0 else -1 for name, change in changes.items() if change},
        {word: (word in after) - (word in before) for word in before | after},
    )


class Balance:
    def __init__(self) -> None:
        self._net: Counter[tuple[str, str]] = Counter()
        self._seen: Counter[tuple[str, str]] = Counter()

    def admits(self, own: Leaning) -> bool:
        return all(
            sign * self._net[key] + 1 <= _SLACK + _SHARE * self._seen[key]
            for key, sign in _signs(own)
            if sign
        )

    def add(self, own: Leaning, times: int = 1) -> None:
        for key, sign in _signs(own):
            self._net[key] += sign * times
            self._seen[key] += times


def _signs(own: Leaning) -> list[tuple[tuple[str, str], int]]:
    return [((kind, name), sign) for kind, signs in vars(own).items() for name, sign in signs.items()]
