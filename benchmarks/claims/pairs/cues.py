"""Keeping signs, words and lengths from marking the false statements.

Edits are balanced in direction as they are chosen. Afterwards, the pairs that a classifier with no
mathematics can tell apart are dropped.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from benchmarks.claims.pairs.pair import TheoremPair
from benchmarks.claims.pairs.structure import GREATER, LESS, STRICT

TOKEN = re.compile(r"\\[a-zA-Z]+|[^\W\d_]+(?:-[^\W\d_]+)*|[0-9]+|[^\s${}.,]")

# One direction may lead its reverse by this many pairs, plus this share of all the pairs that it concerns.
_SLACK = 2
_SHARE = 0.1
_NEGATIONS = {"not", "no", "cannot", "never", r"\not", r"\neq", r"\ne", r"\nmid", r"\notin", "≠"}

_FOLDS = 5
_FEWEST_PAIRS = 20
_ROUNDS = 4
_TARGET_ACCURACY = 0.52
# A pair is always dropped if the twin's chance of being false exceeds the theorem's by this much.
_OBVIOUS_MARGIN = 0.3


def _counter_of(words: set[str] | frozenset[str]) -> Callable[[list[str]], float]:
    return lambda tokens: sum(token in words for token in tokens)


def _first_quantifier(tokens: list[str]) -> float:
    """Score a statement the higher, the earlier it says "some" and the later "all"."""
    signs = {"some": 1, "there": 1, "all": -1, "every": -1, "each": -1, "any": -1}
    return sum(sign / place for place, sign in enumerate(filter(None, map(signs.get, tokens)), start=1))


# Measures of a statement's tokens, of which a twin may have more or less than its theorem.
AXES: Mapping[str, Callable[[list[str]], float]] = {
    "greater-than signs": _counter_of(GREATER | {"greater", "larger", "more", "least"}),
    "less-than signs": _counter_of(LESS | {"less", "smaller", "fewer", "most"}),
    "strict signs": _counter_of(STRICT),
    "size of numbers": lambda tokens: sum(
        int(token[:18]) for token in tokens if token.isascii() and token.isdigit()
    ),
    "negations": _counter_of(_NEGATIONS),
    "existence before universality": _first_quantifier,
    "length in words": len,
}


@dataclass(frozen=True)
class EditDirection:
    """How a twin differs: +1 for each axis or word that it has more of, −1 for less, 0 for a shared word."""

    axes: Mapping[str, int]
    words: Mapping[str, int]


def edit_direction(statement: str, twin: str) -> EditDirection:
    """Compare a twin with its theorem, along each of `AXES` and word by word."""
    theorem_tokens, twin_tokens = TOKEN.findall(statement.lower()), TOKEN.findall(twin.lower())
    changes = {name: measure(twin_tokens) - measure(theorem_tokens) for name, measure in AXES.items()}
    before, after = set(theorem_tokens), set(twin_tokens)
    return EditDirection(
        {name: 1 if change > 0 else -1 for name, change in changes.items() if change},
        {word: (word in after) - (word in before) for word in before | after},
    )


class DirectionBalance:
    """Counts the directions of the chosen edits, so that none comes much more often than its reverse."""

    def __init__(self) -> None:
        self._net: Counter[tuple[str, str]] = Counter()
        self._seen: Counter[tuple[str, str]] = Counter()

    def admits(self, direction: EditDirection) -> bool:
        """Return whether one more edit in this direction keeps every axis and word within its slack."""
        return all(
            sign * self._net[key] + 1 <= _SLACK + _SHARE * self._seen[key]
            for key, sign in _signs(direction)
            if sign
        )

    def add(self, direction: EditDirection, times: int = 1) -> None:
        """Count an edit. With `times=-1`, take it back."""
        for key, sign in _signs(direction):
            self._net[key] += sign * times
            self._seen[key] += times


def _signs(direction: EditDirection) -> list[tuple[tuple[str, str], int]]:
    return [((kind, name), sign) for kind, signs in vars(direction).items() for name, sign in signs.items()]


def without_cues(pairs: Sequence[TheoremPair]) -> list[TheoremPair]:
    """Drop the pairs that a word classifier gets right, the surest first, until it is down to chance.

    Some pairs are told apart by luck. Dropping them all would leave a set on which it is reliably wrong.
    """
    kept = list(pairs)
    for _ in range(_ROUNDS):
        if len(kept) < _FEWEST_PAIRS:
            break
        theorem_chances, twin_chances = _chances_of_false(kept)
        correct = (theorem_chances < 0.5) & (twin_chances > 0.5)
        mistaken = (theorem_chances > 0.5) & (twin_chances < 0.5)
        margins = (twin_chances - theorem_chances) * correct
        by_luck = max(2 * (_TARGET_ACCURACY - 0.5) * len(kept), (correct.sum() + mistaken.sum()) ** 0.5)
        excess = int(correct.sum() - mistaken.sum()) - int(by_luck)
        count = max(excess, int((margins > _OBVIOUS_MARGIN).sum()))
        dropped = set(np.argsort(-margins, kind="stable")[:count])
        if not dropped:
            break
        kept = [pair for index, pair in enumerate(kept) if index not in dropped]
    return kept


def _chances_of_false(pairs: Sequence[TheoremPair]) -> tuple[np.ndarray, np.ndarray]:
    """Return the chances that the theorems and the twins are false, by cross-validated regression."""
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import PredefinedSplit, cross_val_predict

    texts = [text for pair in pairs for text in (pair.theorem.statement, pair.twin)]
    vectorizer = CountVectorizer(token_pattern=TOKEN.pattern, ngram_range=(1, 2), binary=True)
    features, indices = vectorizer.fit_transform(texts), np.arange(len(texts))
    model = LogisticRegression(solver="liblinear", random_state=0)
    folds = PredefinedSplit(indices // 2 % _FOLDS)
    chances = cross_val_predict(model, features, indices % 2, cv=folds, method="predict_proba")[:, 1]
    return chances[0::2], chances[1::2]
