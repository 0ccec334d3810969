"""The maths grader: plain cases are settled here, and the rest by math-verify in a child process."""

import re
from decimal import Decimal
from functools import lru_cache

from rewards.symbolic_process import SymbolicProcess
from rewards.verdict import plain_text

MAX_ANSWER_CHARACTERS = 1000

_WHOLE_NUMBER = re.compile(r"-?[0-9]+(?:\.0+)?")
# Shorter runs of letters are more often products, such as xyz.
_WORDS = re.compile(r"[a-z]{4,}(?: [a-z]+)*")
_PROCESS = SymbolicProcess()


def same_maths(answer: str, gold: str) -> bool | None:
    """Whether the answer equals the gold as mathematics, or None if that took too long to decide."""
    if answer == gold:
        return True
    if len(answer) > MAX_ANSWER_CHARACTERS:
        return False
    if _WHOLE_NUMBER.fullmatch(answer) and _WHOLE_NUMBER.fullmatch(gold):
        return Decimal(answer) == Decimal(gold)
    texts = plain_text(answer), plain_text(gold)
    if all(_WORDS.fullmatch(text) for text in texts):
        return texts[0] == texts[1]  # as products of letters, anagrams would be equal
    return _compare(answer, gold)


@lru_cache(maxsize=65_536)
def _compare(answer: str, gold: str) -> bool | None:
    return _PROCESS.compare(answer, gold)


def vote_key(answer: str) -> Decimal | None:
    return Decimal(answer) if _WHOLE_NUMBER.fullmatch(answer) else None


def vote_together(a: str, b: str) -> bool:
    return bool(same_maths(a, b) and same_maths(b, a))
