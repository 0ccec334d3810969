"""Verdicts: answers that are a word, such as True, False, Yes or No."""

import re
from functools import lru_cache

_TYPOGRAPHY = re.compile(
    r"""
      \\(?:text(?:bf|it|rm|sf|tt|sc|normal)?|math(?:bf|it|rm|sf|tt)|mbox|emph|underline|operatorname
          |boldsymbol|bm|bf|it|rm|displaystyle|q?quad)(?![a-zA-Z])
    | \\[,;:!\ ()\[\]]
    | [{}$*`~]
    """,
    re.VERBOSE,
)
# An exclamation mark is stripped only at the end: before a word it can mean "not".
_LEADING = " _\"'“‘"
_TRAILING = " _\"'”’.!"


def unstyled(text: str) -> str:
    """The text less LaTeX and Markdown styling, quotes, a full stop and extra spaces."""
    words = _TYPOGRAPHY.sub(" ", text).split()
    return " ".join(words).lstrip(_LEADING).rstrip(_TRAILING)


def plain_text(text: str) -> str:
    """The text unstyled and casefolded."""
    return _remembered(text) if len(text) < 100 else unstyled(text).casefold()


@lru_cache(maxsize=4096)
def _remembered(text: str) -> str:
    return unstyled(text).casefold()


def read_verdict(answer: str | None) -> bool | None:
    """True or False where the answer is that word and nothing else, and otherwise None."""
    return None if answer is None else {"true": True, "false": False}.get(plain_text(answer))


def same_verdict(answer: str, gold: str) -> bool:
    """Whether the two are the same words, less typography."""
    words = plain_text(answer)
    return bool(words) and words == plain_text(gold)
