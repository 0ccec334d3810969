"""Filtering out the pairs that a classifier with no mathematics can tell apart."""

from collections.abc import Sequence

import numpy as np

from benchmarks.claims.pairs.balance import TOKEN
from benchmarks.claims.pairs.pair import Pair

_FOLDS = 5
_FEWEST = 20
_ROUNDS = 4
_GOOD_ENOUGH = 0.52
# By so much, the twin's chance of being false exceeds the theorem's.
_PLAIN_TO_SEE = 0.3


def without_cues(pairs: Sequence[Pair]) -> list[Pair]:
    """Drops pairs whose two sides a classifier gets right, the surest first, until it is down to chance.

    Some pairs are told apart by luck. Dropping them all would leave a set on which it is reliably wrong.
    """
    kept = list(pairs)
    for _ in range(_ROUNDS):
        if len(kept) < _FEWEST:
            break
        true, false = _chances_of_false(kept)
        told, mistaken = (true < 0.5) & (false > 0.5), (true > 0.5) & (false < 0.5)
        margins, lead = (false - true) * told, int(told.sum() - mistaken.sum())
        by_luck = max(2 * (_GOOD_ENOUGH - 0.5) * len(kept), (told.sum() + mistaken.sum()) ** 0.5)
        excess = lead - int(by_luck)
        dropped = set(
            np.argsort(-margins, kind="stable")[: max(excess, int((margins > _PLAIN_TO_SEE).sum()))]
        )
        if not dropped:
            break
        kept = [pair for place, pair in enumerate(kept) if place not in dropped]
    return kept


def _chances_of_false(pairs: Sequence[Pair]) -> tuple[np.ndarray, np.ndarray]:
    """Of the theorems and of their twins, by logistic regression that has not seen the pair."""
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import PredefinedSplit, cross_val_predict

    texts = [text for pair in pairs for text in (pair.theorem.statement, pair.twin)]
    features = CountVectorizer(token_pattern=TOKEN.pattern, ngram_range=(1, 2), binary=True).fit_transform(
        texts
    )
    places = np.arange(len(texts))
    model, folds = (
        LogisticRegression(solver="liblinear", random_state=0),
        PredefinedSplit(places // 2 % _FOLDS),
    )
    chances = cross_val_predict(model, features, places % 2, cv=folds, method="predict_proba")[:, 1]
    return chances[0::2], chances[1::2]
