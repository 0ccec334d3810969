"""Finding benchmark problems that training would see: by text, by id and by the paper's title."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from benchmarks.data.checks.near_copies import (
    MAX_CHARACTERS,
    Neighbours,
    NormalizedText,
    find_neighbours,
    make_normalizer,
)
from benchmarks.data.papers import arxiv_id, paper_title
from sampling.records.problem import Problem

_MAX_LISTED = 100  # matches of one problem
_MAX_TEXTS_KEPT = 150_000
_GRAM = 6
_ALIKE, _VERY_ALIKE = 0.65, 0.85  # the share of the shorter text's runs of characters that the other has
_FRAGMENT, _LONG = 25, 100  # characters, spaces and styling aside
_SIDE_SUFFIX = re.compile(r":(?:original|perturbed|pos|neg)$")
_ROW_NUMBER = re.compile(r"(?:(?:id|pair|group):)*\d{1,6}(?:\.0)?")
_COUNTED = re.compile(r"(\D*)(\d{1,9})")


@dataclass(frozen=True)
class OverlapMatch:
    """A benchmark's problem, the indices of its matches in the other set, and what they share.

    `by` lists some of `text`, `near text`, `id` and `title`.
    """

    problem: Problem
    indices: Sequence[int]
    by: Sequence[str]


def find_overlap(
    problems: Sequence[Problem], benchmarks: Sequence[Sequence[Problem]]
) -> list[list[OverlapMatch]]:
    """Return, for each benchmark, those of its problems that `problems` also has, in their order."""
    if not problems or not any(benchmarks):
        return [[] for _ in benchmarks]
    wanted = [problem for benchmark in benchmarks for problem in benchmark]
    text_matches = _text_matches(problems, wanted, make_normalizer(problems, *benchmarks))
    by_id = _positions(problems, wanted, _ids)
    by_title = _positions(problems, wanted, _titles)
    training_counters = _counters(problems)
    matches: list[list[OverlapMatch]] = []
    for benchmark in benchmarks:
        counters = training_counters & _counters(benchmark)
        matches.append([])
        for problem in benchmark:
            same, near = next(text_matches)
            found = {
                "text": same,
                "near text": near,
                "id": [index for name in _ids(problem, counters) for index in by_id[name][:_MAX_LISTED]],
                "title": [index for title in _titles(problem) for index in by_title[title][:_MAX_LISTED]],
            }
            if by := [kind for kind, indices in found.items() if indices]:
                listed = dict.fromkeys(index for indices in found.values() for index in indices[:_MAX_LISTED])
                matches[-1].append(OverlapMatch(problem, list(listed)[:_MAX_LISTED], by))
    return matches


def _text_matches(
    problems: Sequence[Problem], wanted: Sequence[Problem], normalize: Callable[[Problem], NormalizedText]
) -> Iterator[tuple[list[int], list[int]]]:
    """Yield, for each wanted problem, the indices of the `problems` with its text, and of its near copies."""
    # The texts of a large set would double its memory, so the few that are needed again are made again.
    cache = lru_cache(None if len(problems) <= _MAX_TEXTS_KEPT else 0)
    text_at = cache(lambda index: normalize(problems[index]))
    first_with: dict[bytes, int] = {}  # by digest, the first problem with each text
    later_copies: dict[int, list[int]] = {}

    def distinct_texts() -> Iterator[NormalizedText]:
        for index in range(len(problems)):
            text = text_at(index)
            first = first_with.setdefault(text.digest(), index)
            if first == index:
                yield text
            else:
                later_copies.setdefault(first, []).append(index)

    def with_copies(firsts: Iterable[int]) -> list[int]:
        return [index for first in firsts for index in (first, *later_copies.get(first, [])[:_MAX_LISTED])]

    texts = [normalize(problem) for problem in wanted]
    all_neighbours = list(find_neighbours(texts, distinct_texts()))
    distinct = list(first_with.values())
    for problem, text, neighbours in zip(wanted, texts, all_neighbours, strict=True):
        same = first_with.get(text.digest())
        is_near = _near_copy_test(problem, text, neighbours)
        candidates = (distinct[number] for number in neighbours.indices)
        near = [index for index in candidates if index != same and is_near(problems[index], text_at(index))]
        yield with_copies([] if same is None else [same]), with_copies(near)


def _positions(
    problems: Sequence[Problem], wanted: Sequence[Problem], keys_of: Callable[[Problem], Iterable[str]]
) -> dict[str, list[int]]:
    """Return, for each key of a wanted problem, the indices of the `problems` that have it."""
    positions: dict[str, list[int]] = {key: [] for problem in wanted for key in keys_of(problem)}
    for index, problem in enumerate(problems if positions else ()):
        for key in keys_of(problem):
            if key in positions:
                positions[key].append(index)
    return positions


def _titles(problem: Problem) -> list[str]:
    title = paper_title(problem)
    return [title] if title else []


def _labels(problem: Problem) -> set[str]:
    return {_SIDE_SUFFIX.sub("", problem.id), problem.group}


def _ids(problem: Problem, counters: Collection[str] = ()) -> Iterator[str]:
    """Yield those of a problem's labels that say where it came from.

    Unrelated files share ids such as 7, and such as q7 if `q` is one of `counters`.
    """
    if paper := arxiv_id(problem):
        yield f"arXiv:{paper}"
    for label in sorted(_labels(problem)):
        counted = _COUNTED.fullmatch(label) if counters else None
        if not (_ROW_NUMBER.fullmatch(label) or (counted and counted[1] in counters)):
            yield label


def _counters(problems: Sequence[Problem]) -> set[str]:
    """Return the stems of labels that only count the rows, such as `q` for q1, q2, q3 and so on."""
    numbers: dict[str, set[int]] = {}
    for problem in problems:
        for label in _labels(problem):
            if counted := _COUNTED.fullmatch(label):
                numbers.setdefault(counted[1], set()).add(int(counted[2]))
    return {
        stem for stem, seen in numbers.items() if len(seen) > 1 and min(seen) <= 1 and max(seen) <= len(seen)
    }


def _near_copy_test(
    problem: Problem, text: NormalizedText, near: Neighbours
) -> Callable[[Problem, NormalizedText], bool]:
    """Return a test of whether another problem is a near copy of this one.

    The less that its words say, the more else must agree.
    """
    grams = _grams(text) if near.indices else set()

    def is_near(other: Problem, other_text: NormalizedText) -> bool:
        short, long = sorted((text, other_text), key=lambda side: len(side.letters))
        same_gold = _same_gold(problem, other)
        if near.templated and (text.numbers != other_text.numbers or same_gold is False):
            return False
        if len(short.letters) < _FRAGMENT:
            return False
        other_grams = _grams(other_text)
        alike = len(grams & other_grams) / min(len(grams), len(other_grams))
        if near.templated:
            return short.letters in long.letters or (alike >= _VERY_ALIKE and not near.usual_numbers)
        is_long = len(short.letters) >= _LONG
        if not _is_subsequence(*sorted((text.numbers, other_text.numbers), key=len)):
            changed = (Counter(short.numbers) - Counter(long.numbers)).total()
            return is_long and alike >= _VERY_ALIKE and changed <= 1
        if same_gold is False:
            return is_long and alike >= _VERY_ALIKE
        return alike >= (_ALIKE if is_long or same_gold else _VERY_ALIKE)

    return is_near


def _grams(text: NormalizedText) -> set[bytes]:
    letters = text.letters[:MAX_CHARACTERS]
    return {letters[start : start + _GRAM] for start in range(len(letters) - _GRAM + 1)}


def _is_subsequence(some: Sequence[str], numbers: Sequence[str]) -> bool:
    rest = iter(numbers)
    return all(number in rest for number in some)


def _same_gold(a: Problem, b: Problem) -> bool | None:
    """Whether two golds are written alike, or None if they say nothing, as verdicts and letters do not."""
    if a.gold is None or b.gold is None or {a.grader, b.grader} & {"verdict", "choice"}:
        return None
    first, second = (
        re.sub(r"[\s$,{}]|\\[dt]?(?=frac)|\.0+$|^0+(?=\d)", "", gold) for gold in (a.gold, b.gold)
    )
    return first == second
