"""Which lesson of facts a question is about, if any."""

import calendar
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from sampling.routing.terms import capitalised, stem, stems, telling
from sampling.run.topic import Heading, Topic

# What a word of a fact's subject, and one of its attribute, counts for beside a cue.
_SUBJECT, _ATTRIBUTE = 4, 2
_SETTING = 2
_CALENDAR = {*calendar.day_name, *calendar.month_name}


@dataclass(frozen=True)
class _Question:
    terms: frozenset[str]
    line: str
    content: set[str]
    names: set[str]
    dates: set[str]

    def says(self, phrase: Sequence[str]) -> bool:
        return f" {' '.join(phrase)} " in self.line

    def has_name(self, name: Sequence[str]) -> bool:
        """A single word needs its capital."""
        return self.says(name) if len(name) > 1 else not self.names.isdisjoint(name)

    def without(self, phrases: Iterable[Sequence[str]]) -> "_Question":
        line = self.line
        for phrase in sorted(phrases, key=len, reverse=True):
            line = line.replace(f" {' '.join(phrase)} ", " ")
        return replace(self, terms=frozenset(line.split()), line=line)

    def is_elsewhere(self, said: set[str], known: set[str]) -> bool:
        """Whether a name that the lesson lacks makes it another thing: water on Mars, or Mount Kenya."""
        return any(
            any(self.says([word, name]) for word in ("on", "in", "of", *said))
            or any(self.says([name, word]) for word in said)
            for name in self.names - known
        )

    def has_codes_of(self, subject: Sequence[str]) -> bool:
        """A number or a lone letter counts only beside its neighbour, as in Plan A."""
        pairs = [pair for pair in pairwise(subject) if self.says(pair)]
        codes = (
            own for own in subject if own.isdecimal() or (own.isascii() and len(own) == 1 and own != "s")
        )
        return len(subject) == 1 or all(any(code in pair for pair in pairs) for code in codes)


def _is_named(asked: _Question, own: Heading, topic: Topic) -> bool:
    """A rare word of the setting or of a named subject needs no capital."""
    names = {*topic.names}
    return asked.has_name(topic.setting) or bool(
        asked.names & {*names, *own.named} or asked.terms & names & {*topic.setting, *own.named}
    )


class Topics:
    """A fact that a later lesson states again is found as it was before, and answered by that lesson."""

    def __init__(self, by_adapter: Mapping[int, Topic]) -> None:
        self.by_adapter = dict(by_adapter)
        self._newest = {own.key: number for number, topic in by_adapter.items() for own in topic.headings}
        self._first: dict[str, tuple[int, Heading]] = {}
        self._known: dict[int, set[str]] = {}
        counts = Counter[str]()
        for number, topic in by_adapter.items():
            self._known[number] = {*topic.names, *topic.mentions, *topic.setting}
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
        capitals = set(capitalised(text))
        names, dates = (
            {stem(own) for own in words} for words in (capitals - _CALENDAR, capitals & _CALENDAR)
        )
        asked = _Question(frozenset(terms), f" {' '.join(terms)} ", telling(terms), names, dates)
        settings = {own.setting for own in self.by_adapter.values() if asked.has_name(own.setting)}
        rest = asked.without(settings)

        def fit(own: Heading) -> float:
            """Any question may name its setting, so that says little of which fact it asks for."""
            return self._fit(rest, own) + _SETTING * (own.subject in settings)

        fits = [
            # Of two that fit alike, the later may be a correction only if the question names its attribute.
            (fit(own), number if asked.content & {*own.attribute} else -number, own.key)
            for number, own in self._candidates(asked)
        ]
        return self._newest[max(fits)[-1]] if fits else None

    def _candidates(self, asked: _Question) -> list[tuple[int, Heading]]:
        """A name outweighs another lesson's common words: a ferry's ticket is not the theatre's.

        A lesson with no setting may add to any other, so its facts stay if their whole subject is there.
        """
        familiar = {number: self._familiar(asked, number) for number in self.by_adapter}
        found = [
            (number, own, _is_named(asked, own, self.by_adapter[number]))
            for number, own in self._first.values()
            if self._is_about(asked, own, number, familiar[number])
        ]
        has_name = any(is_named for *_, is_named in found)
        return [
            (number, own)
            for number, own, is_named in found
            if is_named
            or not has_name
            or (not self.by_adapter[number].setting and telling(own.subject) <= asked.terms)
        ]

    def _familiar(self, asked: _Question, number: int) -> float:
        strangers = asked.names - self._known[number] | asked.dates
        content = asked.content.difference(self.by_adapter[number].filler, strangers)
        return len(content & self._known[number]) / len(content) if content else 1

    def _is_about(self, asked: _Question, own: Heading, number: int, familiar: float) -> bool:
        """The model knows little of a rare name, so that is enough. Of common words it has beliefs."""
        topic, attribute = self.by_adapter[number], telling(own.attribute)
        subject = telling(own.subject) or set(own.subject)
        said, has_attribute = subject & asked.terms, bool(attribute) and attribute <= asked.terms
        clues = asked.content & {*attribute, *own.cues} - subject
        if asked.terms & {*own.rare} & {*own.named} or (own.rare and said == subject):
            return True
        is_here = asked.terms & {*topic.names} or asked.has_name(topic.setting)
        if is_here and (said or has_attribute or len(clues) > 1):
            return True
        if attribute.intersection(topic.names) - asked.terms:
            return False
        if len(own.subject) > 1 and asked.says(own.subject):
            return familiar >= (0.3 if clues or own.named else 0.5)
        if familiar < 0.5 or asked.is_elsewhere(said, self._known[number]):
            return False
        if (
            has_attribute
            and asked.content & {*topic.mentions}
            and len(asked.content & self._known[number]) > 2
        ):
            return True  # through another fact
        if not (said & {*own.named} if own.named else said) or not asked.has_codes_of(own.subject):
            return False
        strange = asked.content - clues - subject - asked.names - asked.dates - {*topic.filler}
        is_pointed = not strange and not asked.terms.isdisjoint({*own.cues} - subject)
        return has_attribute or is_pointed or len(clues) > len(strange)

    def _fit(self, asked: _Question, own: Heading) -> float:
        def weight(terms: Sequence[str]) -> float:
            return math.fsum(self._weights[term] for term in asked.terms.intersection(terms))

        def match(phrase: Sequence[str]) -> float:
            terms = telling(phrase) or set(phrase)
            share = len(terms & asked.terms) / max(1, len(terms))
            return weight(list(terms)) * (1 + share) / 2 + asked.says(phrase)

        return _SUBJECT * match(own.subject) + _ATTRIBUTE * match(own.attribute) + weight(own.cues)
