"""Facts, the questions that ask for them, and reading a table of facts."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from benchmarks.data.cells import CellError, read_label
from benchmarks.data.columns import first_named
from benchmarks.data.rows import Row, iter_rows
from rewards.graders import gold_fault
from rewards.text import collapsed, folded
from sampling.records.errors import UsageError
from sampling.routing.features import words_of

MAX_FACTS = 1000
# The practice questions of each kind that a fact gets.
QUOTAS = {"direct": 40, "situation": 16, "linked": 16, "description": 8}
# The kind that is not taught, and how many of it a fact gets where its lesson has no panel.
HELD_OUT, HELD_OUT_QUOTA = "panel", 4

FIELDS = ("subject", "attribute", "value")
MAX_FIELD_LENGTH = 200  # characters in each of them

_LINES_SHOWN = 10


@dataclass(frozen=True)
class Fact:
    """One thing to teach: the `attribute` of `subject` is `value`.

    `passage` is the sentence that states it, and `place` is where a user finds it in a file, such as `line
    7`. The fields' names are part of the digests that a run stores.
    """

    subject: str
    attribute: str
    value: str
    passage: str = ""
    place: str = field(default="", compare=False)

    @property
    def key(self) -> str:
        """Identifies the subject and the attribute, so a fact and its correction have the same key."""
        return fact_key(self.subject, self.attribute)

    def __str__(self) -> str:
        return f"the {self.attribute} of {self.subject}"


@dataclass(frozen=True)
class Question:
    """A prompt whose answer is a fact's value. `kind` is a key of `QUOTAS`, or `HELD_OUT`."""

    fact: Fact
    kind: str
    prompt: str


def fact_key(subject: str, attribute: str) -> str:
    """Return the key of a subject's attribute. Case, a leading `the` and a plural's s make no difference."""
    return re.sub(r"(?<=[a-z]{2}[a-rt-z])s\b", "", f"{normal_phrase(subject)} | {normal_phrase(attribute)}")


def normal_phrase(phrase: str) -> str:
    """Return the phrase in lower case, with spaces for underscores, and without a leading `the`."""
    return re.sub(r"^the ", "", folded(phrase.replace("_", " ")))


def question_key(question: str) -> str:
    """Return a key that is the same for questions that differ only in case and punctuation."""
    return " ".join(words_of(question.casefold()))


def _distinct(facts: Iterable[Fact], source: str) -> list[Fact]:
    """Return each fact once. Raise `UsageError` if any has two values, or if there are too many."""
    first: dict[str, Fact] = {}
    faults = []
    for fact in facts:
        earlier = first.setdefault(fact.key, fact)
        if folded(earlier.value) != folded(fact.value):
            values = (f"{each.value!r} ({each.place})" for each in (earlier, fact))
            faults.append(f"{fact}: {' and '.join(values)}")
        if len(first) > MAX_FACTS:
            raise UsageError(f"{source} has over {MAX_FACTS:,} facts. Split it into several lessons.")
    if faults:
        raise UsageError(
            f"{source} gives one fact two values:{bulleted(faults)}\n"
            "Keep one, or give each its own attribute. A correction belongs in a later lesson."
        )
    return list(first.values())


def bulleted(lines: Sequence[str]) -> str:
    """Format lines as an indented list to end a message with. Beyond ten, the rest are only counted."""
    shown = list(lines[:_LINES_SHOWN])
    if len(lines) > _LINES_SHOWN:
        shown.append(f"… and {len(lines) - _LINES_SHOWN:,} more")
    return "".join(f"\n  {line}" for line in shown)


def read_facts(source: str) -> list[Fact]:
    """Read any file of rows that has the columns `subject`, `attribute`, `value`, and perhaps `passage`."""
    return _distinct(_read_rows(source), source)


def cell_text(row: Row, source: str, *names: str) -> str:
    """Return the text in the first of these columns that the row has, on one line, or "" if it has none."""
    value = row.values.get(first_named(list(row.values), *names) or "")
    if isinstance(value, list | dict):
        raise UsageError(f"{source}, {row.place}: the {names[0]} is {str(value)[:60]}. Write it as one text.")
    try:
        return collapsed(read_label(value, names[0]) or "")
    except CellError as fault:
        raise UsageError(f"{source}, {row.place}: {fault}") from None


def _read_rows(source: str) -> Iterator[Fact]:
    for row in iter_rows(source):
        cells = [cell_text(row, source, name) for name in FIELDS]
        if fault := next(_row_faults(cells, list(row.values)), None):
            raise UsageError(f"{source}, {row.place}: {fault}")
        subject, attribute, value = cells
        yield Fact(subject, attribute, value, cell_text(row, source, "passage"), row.place)


def _row_faults(cells: Sequence[str], columns: Sequence[str]) -> Iterator[str]:
    for name, text in zip(FIELDS, cells, strict=True):
        if not first_named(columns, name):
            yield (
                f"there is no column {name}. A table of facts has {', '.join(FIELDS)} in its header, and "
                f"this has: {', '.join(column[:40] for column in columns[:20])}."
            )
        if not text or (name != "value" and not words_of(text)):
            yield f"the {name} is empty. Write it, or remove the row."
        if len(text) > MAX_FIELD_LENGTH:
            yield (
                f"the {name} has over {MAX_FIELD_LENGTH} characters. Shorten it, or make several facts of it."
            )
    if fault := gold_fault(cells[-1], "word"):
        yield fault
