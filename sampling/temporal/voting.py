"""The majority vote, in which equivalent answers vote together."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial

from rewards import grading

Equivalence = Callable[[str, str], bool]


def answer_classes(
    answers: Iterable[str | None],
    equivalent: Equivalence,
    key: Callable[[str], Hashable | None] = lambda answer: None,
) -> dict[str, int]:
    """Number the classes of equivalent answers from 0, without looking at the gold.

    In sorted order, each answer joins the first class whose first member it matches. Equivalence of
    mathematics is not always transitive, and sorting keeps the result free of the samples' order.

    `key` only saves time: two answers that both have one must be equivalent exactly when the keys are
    equal, and are never compared.
    """
    founders: list[str] = []
    keyed: dict[Hashable, int] = {}
    keyless: list[int] = []
    classes = {}
    for answer in sorted({answer for answer in answers if answer is not None}):
        own = key(answer)
        latest = keyed.get(own, len(founders))
        rivals = range(latest) if own is None else (number for number in keyless if number < latest)
        classes[answer] = next((number for number in rivals if equivalent(founders[number], answer)), latest)
        if classes[answer] == len(founders):
            founders.append(answer)
            if own is None:
                keyless.append(latest)
            else:
                keyed[own] = latest
    return classes


def graded_classes(answers: Iterable[str | None], grader: str) -> dict[str, int]:
    """`answer_classes` under a grader's own equivalence."""
    same, key = partial(grading.equivalent, grader=grader), partial(grading.vote_key, grader=grader)
    return answer_classes(answers, same, key)


def vote(answers: Sequence[str | None], equivalent: Equivalence) -> int | None:
    """The index of the winning draw among `answers`, which are in round-robin order.

    The winner is the first draw that belongs to a largest class, so a tie goes to the answer drawn
    first. None is no answer and casts no vote; with no votes there is no winner.
    """
    classes = answer_classes(answers, equivalent)
    cast = {draw: classes[answer] for draw, answer in enumerate(answers) if answer is not None}
    votes = Counter(cast.values())
    return max(cast, key=lambda draw: votes[cast[draw]], default=None)
