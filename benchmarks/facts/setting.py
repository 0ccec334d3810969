"""What a question may mention besides its fact: whose document it is, and under which heading.

People say "at Acme" in any question. If only the facts about Acme itself were practised with that name, a
small model would answer all such questions with one of those.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement

from benchmarks import packaged_yaml
from benchmarks.facts.documents import LessonDocument
from benchmarks.facts.fact import Fact, normal_phrase
from sampling.routing.features import capitalised, content_words, stem, stems, words_of

AUTO = "auto"
_MAX_LENGTH = 60  # characters, of a name or a heading

_WORD = re.compile(r"\w+(?:[-&]\w+|['’](?!s\b)\w+)*")
_MAX_TITLE_WORDS = 16


class Setting:
    """The place or firm that a whole lesson is about, and the heading under which each fact stands.

    `name` is guessed from the document or the facts if it is `AUTO`. It is empty where there is no setting.
    """

    def __init__(
        self, facts: Sequence[Fact] = (), document: LessonDocument | None = None, name: str = AUTO
    ) -> None:
        if name == AUTO:
            name = (_name_in(document) if document else "") or _lone_name(facts)
        self.name = re.sub(r"(?i)^the ", "", name.strip())
        self._headings: dict[str, set[str]] = defaultdict(set)
        if document:
            for passage in document.passages:
                if passage.heading != document.title and len(passage.heading) <= _MAX_LENGTH:
                    for sentence in passage.sentences():
                        self._headings[normal_phrase(sentence)].add(passage.heading)

    @property
    def short(self) -> str:
        """The name as people say it: Quillon, for Quillon Tramways or the Bank of Quillon."""
        name = self.name.rpartition(" of ")[2]
        first = name.partition(" ")[0]
        return first if len(first) > 3 else name

    def name_for(self, fact: Fact) -> str:
        """Return the name for this fact's questions, or "" if its subject has it or it hints at the value."""
        is_needless = content_words(stems(self.short)) <= {*stems(fact.subject)}
        return "" if is_needless or _gives_away(self.name, fact) else self.name

    def heading(self, fact: Fact) -> str:
        """Return the fact's heading, or "" if its sentence stands under several or it hints at the value."""
        heading, *others = self._headings.get(normal_phrase(fact.passage)) or [""]
        return "" if others or _gives_away(heading, fact) else heading


def _gives_away(text: str, fact: Fact) -> bool:
    """Return whether the text holds a word of the fact's value. Of a quantity, only the number counts."""
    value = content_words(stems(fact.value))
    value = set(filter(str.isdecimal, value)) or value
    return not (value - {*stems(fact.subject)}).isdisjoint(stems(text))


def _name_in(document: LessonDocument) -> str:
    """Guess a document's setting: the longest phrase of its title that its text writes with capitals.

    Of phrases that are equally long, the most frequent wins.
    """
    text = "\n".join(passage.text for passage in document.passages)
    capitals = set(capitalised(text))
    found = []
    for phrase in _title_phrases(document.title):
        uses = re.findall(rf"(?<!\w){re.escape(phrase)}(?!\w)", text, re.IGNORECASE)
        if as_name := [use for use in uses if _is_name(use) and not capitals.isdisjoint(words_of(use))]:
            found.append((len(phrase.split()), len(as_name), as_name[0]))
    return max(found)[-1] if found else ""


def _title_phrases(title: str) -> Iterator[str]:
    """Yield the phrases of a title, but for those with a word for a kind of document, such as `handbook`."""
    generic = set(stems(packaged_yaml("facts/templates.yaml")["titles"]))
    words = [word for word in _WORD.finditer(title) if content_words(stems(word[0]))][:_MAX_TITLE_WORDS]
    for first, last in combinations_with_replacement(words, 2):
        phrase = title[first.start() : last.end()]
        if len(phrase) <= _MAX_LENGTH and generic.isdisjoint(stems(phrase)):
            yield phrase


def _lone_name(facts: Sequence[Fact]) -> str:
    """Guess a table's setting: its one subject that has capitals and is no fact's value.

    That is no setting if another subject is of its kind, by sharing an attribute or a last word with it.
    """
    values = {normal_phrase(fact.value) for fact in facts}
    subjects = {fact.subject for fact in facts if normal_phrase(fact.subject) not in values}
    named = [subject for subject in subjects if any(map(str.isupper, subject.removeprefix("The ")))]
    if len(named) != 1 or len(name := named[0]) > _MAX_LENGTH or not _is_name(name):
        return ""
    about_it = [fact for fact in facts if fact.subject == name]
    others = [fact for fact in facts if fact.subject != name]

    def kinds(some: Sequence[Fact]) -> set[str]:
        last_words = {word for fact in some for word in stems(fact.subject)[-1:]}
        return {normal_phrase(fact.attribute) for fact in some} | last_words

    return name if others and kinds(about_it).isdisjoint(kinds(others)) else ""


def _is_name(phrase: str) -> bool:
    """Return whether every content word of the phrase has a capital."""
    words = [word for word in words_of(phrase) if word.isalpha() and content_words([stem(word)])]
    return bool(words) and all(word[0].isupper() for word in words)
