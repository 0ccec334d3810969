"""What a question may mention besides its fact: whose document it is, and under which heading.

People say "at Acme" in any question. If only the facts about Acme itself were practised with that name, a
small model would answer all such questions with one of those.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement

from benchmarks.facts.documents import Document
from benchmarks.facts.fact import Fact, plain
from benchmarks.packaged import packaged
from sampling.routing.terms import capitalised, stem, stems, telling, words_of

AUTO = "auto"
LONGEST = 60  # characters, of a name or a heading

_WORD = re.compile(r"\w+(?:[-&]\w+|['’](?!s\b)\w+)*")
_TITLE_WORDS = 16


class Setting:
    """`name` is that of the whole lesson. `AUTO` guesses it, and it may be empty."""

    def __init__(
        self, facts: Sequence[Fact] = (), document: Document | None = None, name: str = AUTO
    ) -> None:
        if name == AUTO:
            name = (_name_in(document) if document else "") or _lone_name(facts)
        self.name = re.sub(r"(?i)^the ", "", name.strip())
        self._headings: dict[str, set[str]] = defaultdict(set)
        for own in document.passages if document else ():
            if document and own.heading != document.title and len(own.heading) <= LONGEST:
                for sentence in own.sentences():
                    self._headings[plain(sentence)].add(own.heading)

    @property
    def short(self) -> str:
        """As people say it: Quillon, for Quillon Tramways or the Bank of Quillon."""
        name = self.name.rpartition(" of ")[2]
        first = name.partition(" ")[0]
        return first if len(first) > 3 else name

    def name_for(self, fact: Fact) -> str:
        """None if its subject has the name already."""
        is_needless = telling(stems(self.short)) <= {*stems(fact.subject)}
        return "" if is_needless or _gives_away(self.name, fact) else self.name

    def heading(self, fact: Fact) -> str:
        """None if its sentence stands under several."""
        heading, *others = self._headings.get(plain(fact.passage)) or [""]
        return "" if others or _gives_away(heading, fact) else heading


def _gives_away(text: str, fact: Fact) -> bool:
    """Of a quantity, only the number tells."""
    value = telling(stems(fact.value))
    value = set(filter(str.isdecimal, value)) or value
    return not (value - {*stems(fact.subject)}).isdisjoint(stems(text))


def _name_in(document: Document) -> str:
    """The longest phrase of the title that the text writes with capitals, and of those the most frequent."""
    text = "\n".join(own.text for own in document.passages)
    inside = set(capitalised(text))
    found = []
    for phrase in _phrases(document.title):
        written = re.findall(rf"(?<!\w){re.escape(phrase)}(?!\w)", text, re.IGNORECASE)
        if named := [own for own in written if _is_name(own) and not inside.isdisjoint(words_of(own))]:
            found.append((len(phrase.split()), len(named), named[0]))
    return max(found)[-1] if found else ""


def _phrases(title: str) -> Iterator[str]:
    """Those that do not merely say what kind of document it is."""
    usual = set(stems(packaged("facts/templates.yaml")["titles"]))
    words = [own for own in _WORD.finditer(title) if telling(stems(own[0]))][:_TITLE_WORDS]
    for first, last in combinations_with_replacement(words, 2):
        if len(phrase := title[first.start() : last.end()]) <= LONGEST and usual.isdisjoint(stems(phrase)):
            yield phrase


def _lone_name(facts: Sequence[Fact]) -> str:
    """The one subject with capitals that is no fact's value, unless another subject is of its kind."""
    values = {plain(own.value) for own in facts}
    subjects = {own.subject for own in facts if plain(own.subject) not in values}
    named = [own for own in subjects if any(map(str.isupper, own.removeprefix("The ")))]
    if len(named) != 1 or len(name := named[0]) > LONGEST or not _is_name(name):
        return ""
    ours, theirs = ([own for own in facts if (own.subject == name) is side] for side in (True, False))

    def kinds(some: Sequence[Fact]) -> set[str]:
        return {plain(own.attribute) for own in some} | {w for own in some for w in stems(own.subject)[-1:]}

    return name if theirs and kinds(ours).isdisjoint(kinds(theirs)) else ""


def _is_name(phrase: str) -> bool:
    words = [own for own in words_of(phrase) if own.isalpha() and telling([stem(own)])]
    return bool(words) and all(own[0].isupper() for own in words)
