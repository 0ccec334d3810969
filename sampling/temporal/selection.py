"""Choosing one answer from a problem's draws: by majority, by best score, or by a score-weighted vote."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from sampling.temporal.voting import graded_classes

Selection = Literal["maj", "best", "weighted"]


@dataclass(frozen=True)
class Choice:
    """The chosen draw and its answer, which are None where a vote had no votes.

    `votes` counts each class of equivalent answers, largest first, under the spelling drawn first or,
    for the chosen class, under `answer`. `agreement` is the share of all draws that are in that class.
    """

    index: int | None
    answer: str | None
    votes: dict[str, int]
    agreement: float


def choose(
    answers: Sequence[str | None], scores: Sequence[float] | None, select: Selection, grader: str
) -> Choice:
    """Choose among draws that are given in the order drawn. Every tie ends with the one drawn first.

    - `maj`: the first draw of the largest class. This is the vote that Maj@k|t estimates.
    - `best`: the draw with the highest score, even if it holds no answer, as in Best@k|t.
    - `weighted`: the best-scored draw of the class with most `vote_weights`, and then with most votes.
    """
    classes = graded_classes(answers, grader)
    by_class: dict[int, list[int]] = {}
    for draw, answer in enumerate(answers):
        if answer is not None:
            by_class.setdefault(classes[answer], []).append(draw)
    piles = sorted(by_class.values(), key=len, reverse=True)  # stable, so ties stay in the order drawn

    if select == "maj":
        index = piles[0][0] if piles else None
    elif scores is None or len(scores) != len(answers) or not all(map(math.isfinite, scores)):
        raise ValueError(f"Selection by {select} needs a finite score for each draw, not {scores}")
    elif select == "best":
        index = max(range(len(scores)), key=scores.__getitem__, default=None)
    else:
        voters = [draw for pile in piles for draw in pile]
        weights = dict(zip(voters, vote_weights([scores[draw] for draw in voters]), strict=True))
        heaviest = max(piles, key=lambda pile: math.fsum(weights[draw] for draw in pile), default=[])
        index = max(heaviest, key=scores.__getitem__, default=None)

    spellings = [answers[index if index is not None and index in pile else pile[0]] for pile in piles]
    votes = {str(spelling): len(pile) for spelling, pile in zip(spellings, piles, strict=True)}
    answer = None if index is None else answers[index]
    return Choice(index, answer, votes, 0.0 if answer is None else votes[answer] / len(answers))


def vote_weights(scores: Sequence[float]) -> list[float]:
    """Scores that all lie from 0 to 1 are probabilities, and weigh as they are. Others weigh `exp(score)`.

    That is a reward model's Bradley-Terry strength, and a mean log-probability's probability per token.
    No vote then counts against its own answer, and a constant added to every score changes nothing.
    """
    if all(0 <= score <= 1 for score in scores):
        return list(scores)
    highest = max(scores)
    return [math.exp(score - highest) for score in scores]
