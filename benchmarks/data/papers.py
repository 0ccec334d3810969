"""The paper that a problem came from: its arXiv id and its title."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from benchmarks.data.columns import letters
from sampling.records.problem import Problem

_MONTH = r"\d\d(?:0[1-9]|1[0-2])"
ARXIV_ID = re.compile(
    rf"(?<![\d.])(?P<new>{_MONTH})\.\d{{4,5}}(?!\d)|[a-z-]{{2,20}}(?:\.[A-Z]{{2}})?/(?P<old>{_MONTH})\d{{3}}(?!\d)"
)
_ID_COLUMNS = frozenset({"arxivid", "arxiv", "paperid", "paper", "source", "sourceid", "url", "arxivurl"})
_TITLE_COLUMNS = frozenset({"title", "papertitle", "sourcetitle"})
_letters = lru_cache(maxsize=1024)(letters)


def arxiv_id(problem: Problem) -> str | None:
    """Such as `2504.01234` or `math/0601001`, with no version, from a column, the group or the id."""
    match = _find_id(problem)
    return match[0] if match else None


def arxiv_id_in(columns: Mapping[str, Any], *names: str) -> str | None:
    """The same for a row that is no problem, from its columns or else from these names."""
    match = _search(columns, *names)
    return match[0] if match else None


def arxiv_month(problem: Problem) -> int | None:
    """The month in the arXiv id, as `full_month` gives it."""
    match = _find_id(problem)
    return full_month(match["new"] or match["old"]) if match else None


def full_month(yymm: str) -> int | None:
    """202504 for `2504` and 199912 for `9912`. None where it is not a month."""
    if not re.fullmatch(_MONTH, yymm):
        return None
    return int(yymm) + (190_000 if yymm >= "91" else 200_000)  # arXiv opened in 1991


def title(problem: Problem) -> str | None:
    """Less case and punctuation. A short one, such as "Problem 3", names no paper."""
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
    """An id that was once read as a number has lost them."""
    if not (short := re.fullmatch(r"(\d{3,4})\.(\d{1,5})", str(value))):
        return str(value)
    month = short[1].zfill(4)
    return f"{month}.{short[2].ljust(5 if month >= '1501' else 4, '0')}"


def _values(meta: Any, columns: frozenset[str]) -> Iterator[Any]:
    for name, value in meta.items():
        if isinstance(value, dict):
            yield from _values(value, columns)
        elif value is not None and _letters(name) in columns:
            yield value
