"""A fact, and a question that has its value as the answer."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from rewards.text import folded
from sampling.records.errors import UsageError
from sampling.routing.terms import words_of

MOST_FACTS = 1000
# The practice questions of each kind that a fact gets.
QUOTAS = {"direct": 40, "situation": 16, "linked": 16, "description": 8}
# The kind that is not taught, and how many of it a fact gets where its lesson has no panel.
HELD_OUT, HELD_OUT_QUOTA = "panel", 4

_SHOWN = 10


@dataclass(frozen=True)
class Fact:
    """`place` is where a user finds it, such as `line 7`."""

    subject: str
    attribute: str
    value: str
    passage: str = ""
    place: str = field(default="", compare=False)

    @property
    def key(self) -> str:
        """The same for a fact and its correction."""
        return key_of(self.subject, self.attribute)

    def __str__(self) -> str:
        return f"the {self.attribute} of {self.subject}"


@dataclass(frozen=True)
class Question:
    fact: Fact
    kind: str
    prompt: str


def key_of(subject: str, attribute: str) -> str:
    """Case, a leading article and a plural's s make no difference."""
    return re.sub(r"(?<=[a-z]{2}[a-rt-z])s\b", "", f"{plain(subject)} | {plain(attribute)}")


def plain(phrase: str) -> str:
    return re.sub(r"^the ", "", folded(phrase.replace("_", " ")))


def gist(question: str) -> str:
    """The same for questions that differ only in case and punctuation."""
    return " ".join(words_of(question.casefold()))


def distinct(facts: Iterable[Fact], source: str) -> list[Fact]:
    """Each fact once. Raises `UsageError` for any that has two values."""
    first: dict[str, Fact] = {}
    faults = []
    for fact in facts:
        if folded((earlier := first.setdefault(fact.key, fact)).value) != folded(fact.value):
            values = (f"{own.value!r} ({own.place})" for own in (earlier, fact))
            faults.append(f"{fact}: {' and '.join(values)}")
        if len(first) > MOST_FACTS:
            raise UsageError(f"{source} has over {MOST_FACTS:,} facts. Split it into several lessons.")
    if faults:
        raise UsageError(
            f"{source} gives one fact two values:{bulleted(faults)}\n"
            "Keep one, or give each its own attribute. A correction belongs in a later lesson."
        )
    return list(first.values())


def bulleted(lines: Sequence[str]) -> str:
    more = [f"… and {len(lines) - _SHOWN:,} more"] * (len(lines) > _SHOWN)
    return "".join(f"\n  {line}" for line in [*lines[:_SHOWN], *more])
