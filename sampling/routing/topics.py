"""Which lesson of facts a question is about, if any."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sampling.records.topic import Heading, Topic
from sampling.routing.terms import capitalised, stem, stems, telling

# What a word of a fact's subject, and one of its attribute, counts for beside a cue.
_SUBJECT, _ATTRIBUTE = 4, 2


@dataclass(frozen=True)
class _Question:
    terms: frozenset[str]
    line: str
    content: set[str]
    names: set[str]

    def says(self, phrase: Sequence[str]) -> bool:
        return f" {' '.join(phrase)} " in self.line


class Topics:
    """A fact that a later lesson states again is found as it was before, and answered by that lesson."""

    def __init__(self, by_adapter: Mapping[int, Topic]) -> None:
        self.by_adapter = dict(by_adapter)
        self._newest = {own.key: number for number, topic in by_adapter.items() for own in topic.headings}
        self._first: dict[str, tuple[int, Heading]] = {}
        self._known: dict[int, set[str]] = {}
        counts = Counter[str]()
        for number, topic in by_adapter.items():
            self._known[number] = {*topic.names, *topic.mentions}
            for own in topic.headings:
                self._known[number] |= (terms := {*own.subject, *own.attribute, *own.cues})
                if own.key not in self._first:
                    self._first[own.key] = number, own
                    counts.update(terms)
        self._weights = {term: math.log1p(len(self._first) / count) for term, count in counts.items()}

    def route(self, text: str) -> int | None:
        if not self._first:
            return None
        terms = stems(text)
        names = set(map(stem, capitalised(text)))
        asked = _Question(frozenset(terms), f" {' '.join(terms)} ", telling(terms), names)
        familiar = {number: self._familiar(asked, number) for number in self.by_adapter}
        fits = [
            # Of two that fit alike, the later may be a correction only if the question names its attribute.
            (self._fit(asked, own), number if asked.content & {*own.attribute} else -number, own.key)
            for number, own in self._first.values()
            if self._is_about(asked, own, number, familiar[number])
        ]
        return self._newest[max(fits)[-1]] if fits else None

    def _familiar(self, asked: _Question, number: int) -> float:
        content = asked.content.difference(self.by_adapter[number].filler)
        return len(content & self._known[number]) / len(content) if content else 1

    def _is_about(self, asked: _Question, own: Heading, number: int, familiar: float) -> bool:
        """The model knows nothing of a rare name, so that is enough. Of common words it has beliefs."""
        topic, subject = self.by_adapter[number], telling(own.subject) or set(own.subject)
        said = subject & asked.terms
        clues = len(asked.content & {*own.attribute, *own.cues} - subject)
        if asked.terms & {*own.rare} & {*own.named} or (own.rare and said == subject):
            return True
        if (said or clues) and not asked.terms.isdisjoint(topic.names):
            return True
        if not asked.terms.issuperset(telling(own.attribute).intersection(topic.names)):
            return False
        if len(own.subject) > 1 and asked.says(own.subject):
            return familiar >= (0.3 if clues or own.named else 0.5)
        if asked.names - self._known[number] - {*topic.filler} or familiar < 0.5:
            return False
        if asked.says(own.attribute) and clues > 1 and asked.content & {*topic.mentions} and familiar > 0.6:
            return True  # through another fact
        if said == subject or len(said) > max(1, len(subject) / 2):
            return clues > 0
        return not own.named and 2 * len(said) >= len(subject) and clues > 1 and familiar > 0.6

    def _fit(self, asked: _Question, own: Heading) -> float:
        def weight(terms: Sequence[str]) -> float:
            return math.fsum(self._weights[term] for term in asked.terms.intersection(terms))

        def match(phrase: Sequence[str]) -> float:
            terms = telling(phrase) or set(phrase)
            share = len(terms & asked.terms) / max(1, len(terms))
            return weight(list(terms)) * (1 + share) / 2 + asked.says(phrase)

        return _SUBJECT * match(own.subject) + _ATTRIBUTE * match(own.attribute) + weight(own.cues)
