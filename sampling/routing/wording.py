"""A prompt as the router reads it."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from sampling.records.problem import Message
from sampling.seeds import derive_seed

# Scripts that put no spaces between words are read a character at a time: Thai to Khmer, kana and Han.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W\d_{_UNSPACED}]+|\d+|\S")
_LONGEST = 10
ANY_NUMBER = "#0"


@dataclass(frozen=True)
class Wording:
    """`marks` weighs its distinct words, each two that follow one another, and its `size`.

    In `words`, any number is as good as another. `identity` is the same for a prompt that comes again.
    """

    words: frozenset[str]
    size: str
    identity: str
    marks: Mapping[str, int]

    @classmethod
    def of(cls, text: str) -> "Wording":
        written = _WORD.findall(unicodedata.normalize("NFKC", text).casefold())
        words = [ANY_NUMBER if word.isdecimal() else word for word in written]
        size = f"<{2 ** len(words).bit_length()}"
        marks = [*words, *written, *map(" ".join, pairwise(["", *written, ""])), size]
        identity = f"={derive_seed(*written):x}"
        return cls(frozenset(words), size, identity, {mark: weight(mark) for mark in dict.fromkeys(marks)})

    @cached_property
    def weight(self) -> int:
        return sum(self.marks.values())


def split(text: str) -> list[str]:
    """Its words, numbers and marks."""
    return _WORD.findall(unicodedata.normalize("NFKC", text))


def weight(mark: str) -> int:
    """How much it tells of a prompt. A word's length stands for its rarity."""
    return sum(1 if word.isdecimal() else min(len(word), _LONGEST) for word in mark.split())


def asked(prompt: str | Iterable[Message]) -> str:
    """Of a chat, the system message and the last question."""
    if isinstance(prompt, str):
        return prompt
    last = {message.role: message.content for message in prompt}
    return "\n".join(last[role] for role in ("system", "user") if role in last)
