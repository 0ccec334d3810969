"""What a question may mention besides its fact: whose document it is, and under which heading.

People say "at Acme" in any question. If only the facts about Acme itself were practised with that name, a
small model would answer all such questions with one of those.
"""

import re
from collections.abc import Sequence

from benchmarks.facts.documents import Document
from benchmarks.facts.fact import Fact, plain
from sampling.routing.terms import capitalised, stems, telling, words_of

_MOST_NAMES = 8
_LONGEST = 60  # characters, of a name or a heading


class Setting:
    def __init__(self, facts: Sequence[Fact] = (), document: Document | None = None) -> None:
        self._title = _name_in(document) if document else ""
        named = dict.fromkeys(own.subject for own in facts if _is_name(own.subject))
        self._subjects = [own for own in named if len(own) <= _LONGEST][:_MOST_NAMES]
        self._headings = {
            plain(sentence): own.heading
            for own in (document.passages if document else ())
            if document and own.heading != document.title and len(own.heading) <= _LONGEST
            for sentence in own.sentences()
        }

    def names(self, fact: Fact) -> list[str]:
        """The title's. Failing that, a subject with no name of its own may belong to any that has one."""
        names = [self._title] if self._title else [] if _is_name(fact.subject) else self._subjects
        own = telling(stems(f"{fact.subject} {fact.value}"))
        return [name for name in names if own.isdisjoint(stems(name)[:1])]

    def heading(self, fact: Fact) -> str:
        return self._headings.get(plain(fact.passage), "")


def _is_name(subject: str) -> bool:
    return any(word[0].isupper() for word in words_of(re.sub(r"^The ", "", subject)))


def _name_in(document: Document) -> str:
    """The title's first run of words that keep their capitals within the text's sentences."""
    kept = {word for own in document.passages for word in capitalised(own.text)}
    marked = re.sub(r"\w+|[^\w\s]", lambda word: word[0] if word[0] in kept else "\0", document.title)
    runs = (own.strip() for own in marked.split("\0"))
    return next((own for own in runs if 0 < len(own) <= _LONGEST), "")
