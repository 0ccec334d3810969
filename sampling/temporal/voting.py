"""The majority vote, in which equivalent answers vote together."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

Equivalence = Callable[[str, str], bool]


def answer_classes(answers: Iterable[str | None], equivalent: Equivalence) -> dict[str, int]:
    """Number the classes of equivalent answers from 0, without looking at the gold.

    In sorted order, each answer joins the first class whose first member it matches. Equivalence of
    mathematics is not always transitive, and sorting keeps the result free of the samples' order.
    """
    founders: list[str] = []
    classes = {}
    for answer in sorted({answer for answer in answers if answer is not None}):
        matches = (number for number, founder in enumerate(founders) if equivalent(founder, answer))
        classes[answer] = next(matches, len(founders))
        if classes[answer] == len(founders):
            founders.append(answer)
    return classes


def vote(answers: Sequence[str | None], equivalent: Equivalence) -> int | None:
    """The index of the winning draw among `answers`, which are in round-robin order.

    The winner is the first draw that belongs to a largest class, so a tie goes to the answer drawn
    first. None is no answer and casts no vote; with no votes there is no winner.
    """
    classes = answer_classes(answers, equivalent)
    cast = {draw: classes[answer] for draw, answer in enumerate(answers) if answer is not None}
    votes = Counter(cast.values())
    return max(cast, key=lambda draw: votes[cast[draw]], default=None)
