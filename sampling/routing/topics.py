"""Finding the lesson of facts that a question is about, if any, by matching stems.

Each lesson gives the router a `Topic`, with a `Heading` for each fact. A question goes to the lesson of the
fact that it fits best, among the facts that it could be about at all.
"""

import calendar
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from sampling.records.teaching import Heading, Topic
from sampling.routing.features import capitalised, content_words, stem, stems

# What a word of a fact's subject, and one of its attribute, counts for beside a cue.
_SUBJECT_WEIGHT, _ATTRIBUTE_WEIGHT = 4, 2
_SETTING_WEIGHT = 2
_CALENDAR = {*calendar.day_name, *calendar.month_name}


@dataclass(frozen=True)
class _StemmedQuestion:
    """A question's stems: as a set, and in order as a `line` with a space on both sides of each.

    `content` leaves out the function words. `names` and `dates` are the words with a capital inside a
    sentence.
    """

    terms: frozenset[str]
    line: str
    content: set[str]
    names: set[str]
    dates: set[str]

    def says(self, phrase: Sequence[str]) -> bool:
        """Return whether the question holds these stems, in order and side by side."""
        return f" {' '.join(phrase)} " in self.line

    def has_name(self, name: Sequence[str]) -> bool:
        """Return whether the question holds the name. A name of one word needs its capital."""
        return self.says(name) if len(name) > 1 else not self.names.isdisjoint(name)

    def without(self, phrases: Iterable[Sequence[str]]) -> "_StemmedQuestion":
        """Return the question with these phrases taken out of `terms` and `line`."""
        line = self.line
        for phrase in sorted(phrases, key=len, reverse=True):
            line = line.replace(f" {' '.join(phrase)} ", " ")
        return replace(self, terms=frozenset(line.split()), line=line)

    def is_elsewhere(self, said: set[str], known: set[str]) -> bool:
        """Return whether a name unknown to the lesson makes it another thing: water on Mars, Mount Kenya."""
        return any(
            any(self.says([word, name]) for word in ("on", "in", "of", *said))
            or any(self.says([name, word]) for word in said)
            for name in self.names - known
        )

    def has_codes_of(self, subject: Sequence[str]) -> bool:
        """Return whether each number or lone letter of the subject is beside its neighbour, as in Plan A."""
        pairs = [pair for pair in pairwise(subject) if self.says(pair)]
        codes = (
            word
            for word in subject
            if word.isdecimal() or (word.isascii() and len(word) == 1 and word != "s")
        )
        return len(subject) == 1 or all(any(code in pair for pair in pairs) for code in codes)


def _is_named(question: _StemmedQuestion, fact: Heading, topic: Topic) -> bool:
    """Return whether the question has a name of the lesson's.

    A rare word of the setting or of a named subject needs no capital.
    """
    names = {*topic.names}
    return question.has_name(topic.setting) or bool(
        question.names & {*names, *fact.named} or question.terms & names & {*topic.setting, *fact.named}
    )


class TopicIndex:
    """The topics of all the lessons of facts, by adapter number, indexed for routing.

    A fact that a later lesson states again is found by its first lesson's words, and answered by the newest.
    """

    def __init__(self, by_adapter: Mapping[int, Topic]) -> None:
        self.by_adapter = dict(by_adapter)
        self._newest_adapter = {
            fact.key: number for number, topic in by_adapter.items() for fact in topic.headings
        }
        self._first_stated: dict[str, tuple[int, Heading]] = {}
        self._vocabulary: dict[int, set[str]] = {}
        counts = Counter[str]()
        for number, topic in by_adapter.items():
            self._vocabulary[number] = {*topic.names, *topic.mentions, *topic.setting}
            for fact in topic.headings:
                terms = {*fact.subject, *fact.attribute, *fact.cues}
                self._vocabulary[number] |= terms
                if fact.key not in self._first_stated:
                    self._first_stated[fact.key] = number, fact
                    counts.update(terms)
        self._idf = {term: math.log1p(len(self._first_stated) / count) for term, count in counts.items()}

    def route(self, text: str) -> int | None:
        """Return the adapter of the lesson that should answer the question, or None if it is about none."""
        if not self._first_stated:
            return None
        terms, capitals = stems(text), set(capitalised(text))
        names, dates = set(map(stem, capitals - _CALENDAR)), set(map(stem, capitals & _CALENDAR))
        question = _StemmedQuestion(
            frozenset(terms), f" {' '.join(terms)} ", content_words(terms), names, dates
        )
        # Any question may name its setting, so that says little of which fact it asks for.
        settings = {topic.setting for topic in self.by_adapter.values() if question.has_name(topic.setting)}
        rest = question.without(settings)

        ranked = []
        for number, fact in self._candidates(question):
            fit = self._fit(rest, fact) + (_SETTING_WEIGHT if fact.subject in settings else 0)
            # Of two that fit alike, the later may be a correction only if the question names its attribute.
            precedence = number if question.content & {*fact.attribute} else -number
            ranked.append((fit, precedence, fact.key))
        return self._newest_adapter[max(ranked)[-1]] if ranked else None

    def _candidates(self, question: _StemmedQuestion) -> list[tuple[int, Heading]]:
        """Return the facts that the question could be about, each with its adapter's number.

        A name outweighs another lesson's common words: a ferry's ticket is not the theatre's. But a lesson
        with no setting may add to any other, so its facts stay if their whole subject is there.
        """
        familiar = {number: self._familiar_share(question, number) for number in self.by_adapter}
        found = [
            (number, fact, _is_named(question, fact, self.by_adapter[number]))
            for number, fact in self._first_stated.values()
            if self._is_about(question, fact, number, familiar[number])
        ]
        has_name = any(is_named for *_, is_named in found)
        return [
            (number, fact)
            for number, fact, is_named in found
            if is_named
            or not has_name
            or (not self.by_adapter[number].setting and content_words(fact.subject) <= question.terms)
        ]

    def _familiar_share(self, question: _StemmedQuestion, number: int) -> float:
        """Return the share of the question's content words that a lesson knows, filler and names aside."""
        strangers = (question.names - self._vocabulary[number]) | question.dates
        content = question.content.difference(self.by_adapter[number].filler, strangers)
        return len(content & self._vocabulary[number]) / len(content) if content else 1

    def _is_about(self, question: _StemmedQuestion, fact: Heading, number: int, familiar: float) -> bool:
        """Return whether the question could be asking for this fact. `familiar` is its `_familiar_share`.

        A rare name is enough, since the base model knows little of it. Common words need more evidence, since
        the base model may have its own answer.
        """
        topic, vocabulary = self.by_adapter[number], self._vocabulary[number]
        attribute = content_words(fact.attribute)
        subject = content_words(fact.subject) or set(fact.subject)
        subject_said = subject & question.terms
        has_attribute = bool(attribute) and attribute <= question.terms
        clues = question.content & ({*attribute, *fact.cues} - subject)

        # It has a rare name of the subject's, or a name of the lesson's and some sign of this fact.
        if question.terms & {*fact.rare} & {*fact.named} or (fact.rare and subject_said == subject):
            return True
        names_the_lesson = question.terms & {*topic.names} or question.has_name(topic.setting)
        if names_the_lesson and (subject_said or has_attribute or len(clues) > 1):
            return True
        if attribute.intersection(topic.names) - question.terms:  # it lacks a name that the attribute has
            return False

        # From here on there are only common words to go by.
        if len(fact.subject) > 1 and question.says(fact.subject):
            return familiar >= (0.3 if clues or fact.named else 0.5)
        if familiar < 0.5 or question.is_elsewhere(subject_said, vocabulary):
            return False
        if has_attribute and question.content & {*topic.mentions} and len(question.content & vocabulary) > 2:
            return True  # it reaches this fact through another
        has_subject = subject_said & {*fact.named} if fact.named else subject_said
        if not has_subject or not question.has_codes_of(fact.subject):
            return False
        unexplained = question.content - clues - subject - question.names - question.dates - {*topic.filler}
        has_only_cues = not unexplained and not question.terms.isdisjoint({*fact.cues} - subject)
        return has_attribute or has_only_cues or len(clues) > len(unexplained)

    def _fit(self, question: _StemmedQuestion, fact: Heading) -> float:
        """Score how well the question fits a fact, with each shared stem weighted by its rarity."""

        def weight(terms: Sequence[str]) -> float:
            return math.fsum(self._idf[term] for term in question.terms.intersection(terms))

        def match(phrase: Sequence[str]) -> float:
            terms = content_words(phrase) or set(phrase)
            share = len(terms & question.terms) / max(1, len(terms))
            return weight(list(terms)) * (1 + share) / 2 + question.says(phrase)

        return (
            _SUBJECT_WEIGHT * match(fact.subject)
            + _ATTRIBUTE_WEIGHT * match(fact.attribute)
            + weight(fact.cues)
        )
