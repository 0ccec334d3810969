"""Finding benchmark problems that training would see: by text, by id and by the paper's title."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from benchmarks.data.checks.neighbours import LONGEST, Neighbours, find_neighbours
from benchmarks.data.checks.wording import Wording, wordings
from benchmarks.data.papers import arxiv_id, title
from sampling.records.problem import Problem

_MOST_LISTED = 100  # matches of one problem
_GRAM = 6
_ALIKE, _VERY_ALIKE = 0.65, 0.85  # the share of the shorter text's runs of characters that the other has
_FRAGMENT, _LONG = 25, 100  # characters, spaces and styling aside
_OWN_SUFFIX = re.compile(r":(?:original|perturbed|pos|neg)$")
_ROW_NUMBER = re.compile(r"(?:(?:id|pair|group):)*\d{1,6}(?:\.0)?")
_COUNTED = re.compile(r"(\D*)(\d{1,9})")


@dataclass(frozen=True)
class Match:
    """A benchmark's problem, the positions of its matches in the other set, and what they share.

    `by` lists some of `text`, `near text`, `id` and `title`.
    """

    problem: Problem
    indices: Sequence[int]
    by: Sequence[str]


def find_overlap(problems: Sequence[Problem], benchmarks: Sequence[Sequence[Problem]]) -> list[list[Match]]:
    """For each benchmark, its problems that `problems` also has, in their order."""
    if not problems or not any(benchmarks):
        return [[] for _ in benchmarks]
    ours, *each = wordings(problems, *benchmarks)
    by_text = _positions([text] for text in ours)
    by_id = _positions(_ids(problem) for problem in problems)
    by_title = _positions([title(problem)] for problem in problems)
    distinct, theirs = list(by_text), [text for texts in each for text in texts]
    our_counters = _counters(problems)
    counters = [our_counters & _counters(benchmark) for benchmark in benchmarks]
    numbered = ((number, problem) for number, benchmark in enumerate(benchmarks) for problem in benchmark)
    matches: list[list[Match]] = [[] for _ in benchmarks]
    for (number, problem), text, near in zip(
        numbered, theirs, find_neighbours(theirs, distinct), strict=True
    ):
        is_near = _nearness(problem, text, near)
        others = [distinct[index] for index in near.indices if distinct[index] != text]
        found = {
            "text": by_text.get(text, []),
            "near text": [i for o in others if is_near(problems[by_text[o][0]], o) for i in by_text[o]],
            "id": [i for name in _ids(problem, counters[number]) for i in by_id.get(name, [])[:_MOST_LISTED]],
            "title": by_title.get(title(problem), []),
        }
        if by := [kind for kind, indices in found.items() if indices]:
            indices = dict.fromkeys(i for own in found.values() for i in own[:_MOST_LISTED])
            matches[number].append(Match(problem, list(indices)[:_MOST_LISTED], by))
    return matches


def _positions(keys: Iterable[Iterable[Any]]) -> dict[Any, list[int]]:
    positions: dict[Any, list[int]] = {}
    for index, own in enumerate(keys):
        for key in own:
            if key is not None:
                positions.setdefault(key, []).append(index)
    return positions


def _labels(problem: Problem) -> set[str]:
    return {_OWN_SUFFIX.sub("", problem.id), problem.group}


def _ids(problem: Problem, counters: Collection[str] = ()) -> Iterator[str]:
    """Those of its labels that say where it came from. Unrelated files share such ids as 7 and q7."""
    if paper := arxiv_id(problem):
        yield f"arXiv:{paper}"
    for label in sorted(_labels(problem)):
        counted = _COUNTED.fullmatch(label) if counters else None
        if not (_ROW_NUMBER.fullmatch(label) or (counted and counted[1] in counters)):
            yield label


def _counters(problems: Sequence[Problem]) -> set[str]:
    """The stems of labels that only count the rows, such as `q` for q1, q2, q3 and so on."""
    numbers: dict[str, set[int]] = {}
    for problem in problems:
        for label in _labels(problem):
            if counted := _COUNTED.fullmatch(label):
                numbers.setdefault(counted[1], set()).add(int(counted[2]))
    return {s for s, own in numbers.items() if len(own) > 1 and min(own) <= 1 and max(own) <= len(own)}


def _nearness(problem: Problem, text: Wording, near: Neighbours) -> Callable[[Problem, Wording], bool]:
    """Whether another problem is a near copy of this one. The less its words say, the more must agree."""
    grams = _grams(text) if near.indices else set()

    def is_near(other: Problem, wording: Wording) -> bool:
        short, long = sorted((text, wording), key=lambda own: len(own.letters))
        same_gold = _same_gold(problem, other)
        if near.templated and (text.numbers != wording.numbers or same_gold is False):
            return False
        if len(short.letters) < _FRAGMENT:
            return False
        own = _grams(wording)
        alike = len(grams & own) / min(len(grams), len(own))
        if near.templated:
            return short.letters in long.letters or (alike >= _VERY_ALIKE and not near.usual_numbers)
        is_long = len(short.letters) >= _LONG
        if not _within(*sorted((text.numbers, wording.numbers), key=len)):
            changed = (Counter(short.numbers) - Counter(long.numbers)).total()
            return is_long and alike >= _VERY_ALIKE and changed <= 1
        if same_gold is False:
            return is_long and alike >= _VERY_ALIKE
        return alike >= (_ALIKE if is_long or same_gold else _VERY_ALIKE)

    return is_near


def _grams(text: Wording) -> set[bytes]:
    letters = text.letters[:LONGEST]
    return {letters[start : start + _GRAM] for start in range(len(letters) - _GRAM + 1)}


def _within(some: Sequence[str], numbers: Sequence[str]) -> bool:
    rest = iter(numbers)
    return all(number in rest for number in some)


def _same_gold(a: Problem, b: Problem) -> bool | None:
    """None where the golds say nothing, as verdicts and options' letters do not."""
    if a.gold is None or b.gold is None or {a.grader, b.grader} & {"verdict", "choice"}:
        return None
    first, second = (
        re.sub(r"[\s$,{}]|\\[dt]?(?=frac)|\.0+$|^0+(?=\d)", "", gold) for gold in (a.gold, b.gold)
    )
    return first == second
