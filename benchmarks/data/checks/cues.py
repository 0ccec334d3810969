"""Measuring surface cues: how well words alone, with no mathematics, tell true claims from false ones."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from benchmarks.data.checks.near_copies import question_text
from rewards.text import plain_text
from sampling.records.problem import Problem, by_group
from sampling.seeds import derive_seed

_FOLDS = 5
_MIN_CLAIMS = 10  # claims of each kind
_MIN_SCORE = 0.6
_MIN_Z = 3.0
_WORDS_WEIGHED = 200  # chosen within each fold; the rest would only drown a cue
_WORDS_NAMED = 10
_CHARACTERS_READ = 4000
# Numbers are left out: to tell claims apart by them is the task.
_WORD = re.compile(r"\\?[^\W\d_]+|[<>=≠≤≥]")
_TRUTH = {"true": True, "yes": True, "false": False, "no": False}


@dataclass(frozen=True)
class CueWord:
    """A word or two, with the shares of the true and of the false claims that have it."""

    word: str
    true: float
    false: float


@dataclass(frozen=True)
class Cues:
    """How well words alone classify some `claims`.

    `score` is a balanced accuracy, so 0.5 is chance. `words` is empty unless a cue is `found`.
    """

    score: float
    claims: int
    found: bool
    words: Sequence[CueWord]


def claim_truth(problem: Problem) -> bool | None:
    """Return whether a claim's gold is true or yes, or None for a problem that is not such a claim."""
    return _TRUTH.get(plain_text(problem.gold or "")) if problem.grader == "verdict" else None


def score_cues(problems: Sequence[Problem], most_claims: int = 10_000) -> Cues | None:
    """Cross-validate a logistic regression on words and pairs of words, with each group in one fold.

    A cue is found where the score is at least 0.6 and three standard errors above chance. Returns None if
    there are too few claims. Of more than `most_claims`, a fixed sample of groups is used.
    """
    groups = by_group(problem for problem in problems if claim_truth(problem) is not None)
    groups.sort(key=lambda group: derive_seed("cues", group[0].group))
    claims = [(number % _FOLDS, claim) for number, group in enumerate(groups) for claim in group]
    del claims[most_claims:]
    folds = np.array([fold for fold, _ in claims])
    labels = np.array([claim_truth(claim) for _, claim in claims], dtype=bool)
    counts = int(labels.sum()), int((~labels).sum())
    if min(counts) < _MIN_CLAIMS or any(len(set(labels[folds != fold])) < 2 for fold in range(_FOLDS)):
        return None
    bags = [_bag_of_words(question_text(claim)) for _, claim in claims]
    if len(set(bags)) == 1:  # a template, such as the demo's
        return Cues(0.5, len(claims), False, [])

    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.feature_selection import SelectKBest, chi2
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import PredefinedSplit, cross_val_predict
    from sklearn.pipeline import make_pipeline

    vectorizer = CountVectorizer(analyzer=lambda bag: bag.split("\n"), min_df=2)
    features = vectorizer.fit_transform(bags)
    model = make_pipeline(
        SelectKBest(chi2, k=min(_WORDS_WEIGHED, features.shape[1])),
        LogisticRegression(solver="liblinear", class_weight="balanced", tol=0.01, random_state=0),
    )
    guesses = cross_val_predict(model, features, labels, cv=PredefinedSplit(folds))
    score = float(guesses[labels].mean() + (~guesses[~labels]).mean()) / 2
    error = math.sqrt(1 / counts[0] + 1 / counts[1]) / 4
    if score < max(_MIN_SCORE, 0.5 + _MIN_Z * error):
        return Cues(score, len(claims), False, [])
    true, false = (np.ravel(features[side].mean(axis=0)) for side in (labels, ~labels))
    return Cues(
        score, len(claims), True, _strongest_words(vectorizer.get_feature_names_out(), true, false, error)
    )


def _bag_of_words(text: str) -> str:
    """Return a line for each distinct word and pair, after a blank one that every bag shares.

    A long claim is read at both ends.
    """
    if len(text) > _CHARACTERS_READ:
        text = f"{text[: _CHARACTERS_READ // 2]} {text[-_CHARACTERS_READ // 2 :]}"
    words = _WORD.findall(text.lower())
    return "\n".join(dict.fromkeys(["", *words, *map(" ".join, pairwise(words))]))


def _strongest_words(names: np.ndarray, true: np.ndarray, false: np.ndarray, error: float) -> list[CueWord]:
    """Return the words whose shares differ by most standard errors, but none that repeats a stronger one."""
    pooled = (true + false) / 2
    z = np.abs(true - false) / (4 * error * np.sqrt(np.maximum(pooled * (1 - pooled), 1e-9)))
    chosen: list[CueWord] = []
    for index in np.argsort(-z, kind="stable")[: 10 * _WORDS_NAMED]:
        word = CueWord(str(names[index]), round(float(true[index]), 4), round(float(false[index]), 4))
        if (z[index] >= _MIN_Z or not chosen) and not any(_repeats(word, other) for other in chosen):
            chosen.append(word)
    return chosen[:_WORDS_NAMED]


def _repeats(word: CueWord, stronger: CueWord) -> bool:
    """Whether a pair of words adds nothing to a stronger word in it, as `find the` to a commoner `find`."""
    same_side = (word.true > word.false) == (stronger.true > stronger.false)
    rarer = abs(word.true - word.false) < 0.8 * abs(stronger.true - stronger.false)
    return same_side and rarer and stronger.word in word.word.split()
