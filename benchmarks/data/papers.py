"""Finding the paper that a problem came from: its arXiv id and its title."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from benchmarks.data.columns import name_key
from sampling.records.problem import Problem

_MONTH = r"\d\d(?:0[1-9]|1[0-2])"
ARXIV_ID = re.compile(
    rf"(?<![\d.])(?P<new>{_MONTH})\.\d{{4,5}}(?!\d)|[a-z-]{{2,20}}(?:\.[A-Z]{{2}})?/(?P<old>{_MONTH})\d{{3}}(?!\d)"
)
_ID_COLUMNS = frozenset({"arxivid", "arxiv", "paperid", "paper", "source", "sourceid", "url", "arxivurl"})
_TITLE_COLUMNS = frozenset({"title", "papertitle", "sourcetitle"})


def arxiv_id(problem: Problem) -> str | None:
    """Return an id such as `2504.01234` or `math/0601001`, with no version, or None.

    It is looked for in the problem's other columns, then in its group, and then in its id.
    """
    match = _find_id(problem)
    return match[0] if match else None


def arxiv_id_in(columns: Mapping[str, Any], *names: str) -> str | None:
    """Return the arXiv id in the columns of a row that is no problem, or else in one of `names`, or None."""
    match = _search(columns, *names)
    return match[0] if match else None


def arxiv_month(problem: Problem) -> int | None:
    """Return the month in the problem's arXiv id, as YYYYMM, or None if it has no such id."""
    match = _find_id(problem)
    return full_month(match["new"] or match["old"]) if match else None


def full_month(yymm: str) -> int | None:
    """Return 202504 for `2504` and 199912 for `9912`, or None for a text that is not a month."""
    if not re.fullmatch(_MONTH, yymm):
        return None
    return int(yymm) + (190_000 if yymm >= "91" else 200_000)  # arXiv opened in 1991


def paper_title(problem: Problem) -> str | None:
    """Return the title of the problem's paper, without case or punctuation, or None.

    A short one, such as "Problem 3", names no paper.
    """
    for value in _values(problem.meta, _TITLE_COLUMNS):
        words = re.findall(r"\w+", str(value).casefold())
        if sum(word.isalpha() for word in words) >= 3 or sum(map(len, words)) >= 16:
            return " ".join(words)
    return None


def _find_id(problem: Problem) -> re.Match[str] | None:
    return _search(problem.meta, problem.group, problem.id)


def _search(columns: Mapping[str, Any], *names: str) -> re.Match[str] | None:
    for text in (*map(_with_zeros, _values(columns, _ID_COLUMNS)), *names):
        if ("." in text or "/" in text) and (match := ARXIV_ID.search(text)):
            return match
    return None


def _with_zeros(value: Any) -> str:
    """Return the value as text, with the zeros that an arXiv id loses when it is read as a number."""
    if not (short := re.fullmatch(r"(\d{3,4})\.(\d{1,5})", str(value))):
        return str(value)
    month = short[1].zfill(4)
    return f"{month}.{short[2].ljust(5 if month >= '1501' else 4, '0')}"


def _values(meta: Any, columns: frozenset[str]) -> Iterator[Any]:
    """Yield the values, at any depth, whose column's `name_key` is one of `columns`."""
    for name, value in meta.items():
        if isinstance(value, dict):
            yield from _values(value, columns)
        elif value is not None and name_key(name) in columns:
            yield value
