"""Writing practice questions with no model, from the forms in templates.yaml.

A small model finds a fact by whichever words it met the fact with. So the questions vary what carries
meaning: the attribute's synonyms, the way one asks for such a value, and the passage's own words.
"""

import random
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

from benchmarks import packaged_yaml
from benchmarks.facts.fact import HELD_OUT, Fact, normal_phrase
from benchmarks.facts.questions import QuestionQuota
from benchmarks.facts.setting import Setting
from rewards.text import contains_words, folded
from sampling.routing.features import content_words, stem, stems, words_of
from sampling.seeds import derive_seed

_DRAFTS_PER_QUESTION = 4  # for each question that is wanted
_MAX_PASSAGE_LENGTH = 300
_QUANTITY = re.compile(r"[\d.,]*\d\s?(?P<unit>[^\W\d].*|%)")
_GENERIC_SECTIONS = (
    *("any", "panel", "typed", "keywords", "openings"),
    *("situations", "gaps", "settings", "headings", "descriptions"),
)


def _forms() -> dict[str, Any]:
    return packaged_yaml("facts/templates.yaml")


@cache
def filler_stems() -> frozenset[str]:
    """Return the stems that the templates put around any fact, and which so point to none."""
    forms = _forms()
    texts = [form for section in _GENERIC_SECTIONS for form in forms[section]]
    texts += [form for route in forms["links"].values() for form in route]
    return frozenset(content_words(stems(re.sub(r"\{\w+\}", "", " ".join(texts)))))


@cache
def _synonym_families() -> dict[str, list[dict[str, Any]]]:
    """Return the families of attribute words that may stand for each other, by each word's stem."""
    by_word: dict[str, list[dict[str, Any]]] = {}
    for family in _forms()["attributes"]:
        for word in family["words"]:
            by_word.setdefault(stem(word), []).append(family)
    return by_word


def related_stems(fact: Fact) -> set[str]:
    """Return the stems of every way in which the templates know to ask for this fact."""
    synonyms = [synonym for word in stems(fact.attribute) for synonym in _synonyms_of(word)]
    asks = [ask for family in _head_families(fact) for ask in _asks(family, fact)]
    text = " ".join([*synonyms, *asks, *_value_kind(fact)["which"], _unit(fact)])
    return set(stems(re.sub(r"\{\w+\}", "", text)))


def have_similar_attributes(one: Fact, other: Fact) -> bool:
    """Return whether one fact's attribute is part of the other's, or they differ only by a synonym."""
    ours, theirs = content_words(stems(one.attribute)), content_words(stems(other.attribute))
    synonyms = {stem(synonym) for word in ours for synonym in _synonyms_of(word)}
    return ours <= theirs or theirs <= ours | synonyms


def _head_families(fact: Fact) -> list[dict[str, Any]]:
    """Return the synonym families of the attribute's head word: a `head count` is a count."""
    head = stems(re.split(r" (?:of|for|per|in|on|to) ", _spaced(fact.attribute))[0])
    return _synonym_families().get(head[-1], []) if head else []


def _asks(family: dict[str, Any], fact: Fact) -> list[str]:
    """Return a family's idiomatic questions that suit the value. `How long` does not suit a time of day."""
    kind = _value_kind(fact)
    fitting = ("what", "which", *kind["which"], *kind.get("also", ()))
    return [ask for ask in family.get("asks", ()) if ask.lower().startswith(fitting)]


def _unit(fact: Fact) -> str:
    return match["unit"] if (match := _QUANTITY.fullmatch(fact.value)) else ""


def _value_kind(fact: Fact) -> dict[str, Any]:
    """Return the entry of `values` in templates.yaml that fits the fact, with its unit filled in."""
    kind = next(
        entry
        for entry in _forms()["values"]
        if re.fullmatch(entry["value"], folded(fact.value))
        and re.search(entry.get("attribute", ""), folded(fact.attribute))
    )
    unit = _unit(fact)
    which = [form.replace("{unit}", unit) for form in kind["which"] if unit or "{unit}" not in form]
    return kind | {"which": which}


class TemplateWriter:
    """A `DraftWriter` that fills in templates. `facts` are all of the lesson's. The seed fixes the drafts."""

    def __init__(self, facts: Sequence[Fact], seed: int, setting: Setting) -> None:
        self._facts, self._seed, self._setting = facts, seed, setting
        self._by_subject: dict[str, list[Fact]] = {}
        self._by_value: dict[str, list[Fact]] = {}
        for fact in facts:
            self._by_subject.setdefault(normal_phrase(fact.subject), []).append(fact)
            self._by_value.setdefault(normal_phrase(fact.value), []).append(fact)

    async def __call__(self, quota: QuestionQuota, round_: int) -> list[str]:
        """Return candidate questions for the quota's fact, filled in from the templates."""
        fact = quota.fact
        rng = random.Random(derive_seed(self._seed, fact.key, quota.kind, round_))
        siblings = [other for other in self._by_subject[normal_phrase(fact.subject)] if other != fact]
        phraser = _FactPhraser(fact, siblings, self._setting, rng)
        write = {
            "direct": phraser.direct,
            HELD_OUT: phraser.held_out,
            "situation": phraser.situated,
            "linked": self._linked_writer(fact, siblings, phraser, rng),
            "description": phraser.described,
        }[quota.kind]
        # A draft that has come before gets an opening, so the bare forms are used first.
        drafts: dict[str, None] = {}
        for _ in range(_DRAFTS_PER_QUESTION * (1 + round_) * quota.count):
            draft = phraser.with_context(_with_capital(write()), is_taught=quota.kind != HELD_OUT)
            if draft in drafts or round_:
                draft = rng.choice(_forms()["openings"]).format(question=draft)
            drafts[draft] = None
        return list(drafts)

    def _linked_writer(
        self, fact: Fact, siblings: Sequence[Fact], phraser: "_FactPhraser", rng: random.Random
    ) -> Callable[[], str]:
        """Return a function that writes a question which reaches the fact through another.

        The other fact identifies the same subject (`same`), has the subject as its value (`hop`), or is only
        mentioned (`beside`).
        """
        beside = _not_giving_away(fact, siblings)
        unique = [sibling for sibling in beside if len(self._by_value[normal_phrase(sibling.value)]) == 1]
        routes = {
            "same": unique,
            "hop": _not_giving_away(fact, self._by_value.get(normal_phrase(fact.subject), [])),
        }

        def linked() -> str:
            usable = {route: others for route, others in routes.items() if others}
            if not usable or rng.random() < 0.25:
                some = min(8, len(self._facts))
                nearby = beside if siblings else _not_giving_away(fact, rng.sample(self._facts, some))
                usable = {"beside": nearby} if nearby else usable
            if not usable:
                return phraser.situated()
            route = rng.choice(list(usable))
            other = rng.choice(usable[route])
            return rng.choice(_forms()["links"][route]).format(
                a=phraser.attribute(),
                question=_with_capital(phraser.direct()),
                other_a=_spaced(other.attribute),
                other_s=_with_article(other),
                other_v=other.value,
            )

        return linked


def _not_giving_away(fact: Fact, others: Iterable[Fact]) -> list[Fact]:
    """Return the other facts that can be mentioned without stating this one's value."""
    return [
        other
        for other in others
        if other != fact and not contains_words(f"{other} {other.value}", fact.value)
    ]


class _FactPhraser:
    """Draws random questions about one fact.

    It avoids any wording that would fit one of the `siblings`, the other facts of the same subject, as well.
    """

    def __init__(self, fact: Fact, siblings: Sequence[Fact], setting: Setting, rng: random.Random) -> None:
        self._fact, self._rng, self._setting = fact, rng, setting
        self._setting_name, self._heading = setting.name_for(fact), setting.heading(fact)
        self._kind = _value_kind(fact)
        self._only_of_its_kind = all(_value_kind(other)["value"] != self._kind["value"] for other in siblings)
        self._words = _spaced(fact.attribute).split()
        self._around = self._passage_around()

        taken = {word for sibling in siblings for word in stems(sibling.attribute)}
        self._distinctive = [word for word in self._words if content_words(stems(word)) - taken]
        self._synonyms = {
            word: [other for other in _synonyms_of(word) if stem(other) not in taken] for word in self._words
        }
        rivals = [family for word in taken for family in _synonym_families().get(word, ())]
        families = [family for family in _head_families(fact) if family not in rivals]
        self._asks = [ask for family in families for ask in _asks(family, fact)]

    def direct(self) -> str:
        """Ask for the attribute outright. A way of asking is listed as often as it should be chosen."""
        ways = [self._plain] * 3 + [self._typed] * 3
        if self._asks:
            ways += [self._idiomatic] * 2
        if self._around:
            ways += [self._in_the_passage, self._by_keywords] * 2
        return self._rng.choice(ways)()

    def situated(self) -> str:
        """Tell of a situation in which somebody needs the answer, and then ask."""
        form = self._rng.choice(_forms()["situations"])
        return form.format(s=self._subject(), question=_with_capital(self.direct()))

    def described(self) -> str:
        """Ask by the kind of thing that the value is, or as a gap in its passage."""
        if self._around and self._rng.random() < 0.4:
            return self._naming_the_subject(
                self._rng.choice(_forms()["gaps"]).format(passage="___".join(self._around))
            )
        forms = [form for form in _forms()["descriptions"] if self._only_of_its_kind or "{a}" in form]
        return self._filled(forms, category=self._rng.choice(self._kind["categories"]))

    def held_out(self) -> str:
        """Ask in one of the forms that are never taught."""
        return self._filled(_forms()["panel"], which=self._rng.choice(self._kind["which"]))

    def with_context(self, question: str, is_taught: bool) -> str:
        """Sometimes add the fact's heading or the setting's name to a question."""
        if is_taught and self._heading and self._rng.random() < 0.15:
            question = self._rng.choice(_forms()["headings"]).format(heading=self._heading, question=question)
        if self._setting_name and self._rng.random() < 0.4:
            forms = [form for form in _forms()["settings"] if question[-1] == "?" or "{begun}" not in form]
            return self._rng.choice(forms).format(name=self._name(), question=question, begun=question[:-1])
        return question

    def attribute(self) -> str:
        """Return the attribute as it is, shortened to one distinctive word, or with synonyms."""
        words, chance = list(self._words), self._rng.random()
        if chance < 0.2 and len(words) > 1 and self._distinctive:
            words = [self._rng.choice(self._distinctive)]
        if chance < 0.6:
            words = [self._rng.choice([word, *self._synonyms[word]]) for word in words]
        return " ".join(words)

    def _name(self) -> str:
        name = self._setting.name
        return self._rng.choice([self._setting.short, f"the {name}"]) if " " in name else name

    def _subject(self) -> str:
        if self._setting_name and self._rng.random() < 0.15:
            return f"{self._name()}'s {_spaced(self._fact.subject)}"
        return _with_article(self._fact) if self._rng.random() < 0.75 else _spaced(self._fact.subject)

    def _filled(self, forms: Sequence[str], **more: str) -> str:
        return self._rng.choice(forms).format(s=self._subject(), a=self.attribute(), **more)

    def _plain(self) -> str:
        return self._filled(_forms()["any"])

    def _typed(self) -> str:
        return self._filled(_forms()["typed"], which=self._rng.choice(self._kind["which"]))

    def _idiomatic(self) -> str:
        return self._filled(self._asks)

    def _in_the_passage(self) -> str:
        before, after = self._around
        return self._naming_the_subject(
            f"{before}{self._rng.choice(self._kind['which'])}{after.rstrip('.!? ')}?"
        )

    def _by_keywords(self) -> str:
        """Ask as one types a search: a word of the attribute, and the passage's words next to the value."""
        subject = set(stems(self._fact.subject))

        def keywords(text: str) -> list[str]:
            return [word for word in words_of(text) if content_words([stem(word)]) - subject]

        before, after = map(keywords, self._around)
        near = before[-self._rng.randint(1, 3) :] or after[:2]
        clues = [self._rng.choice([word, *_synonyms_of(word)[:3]]) for word in near]
        attribute_word = self._rng.choice(self._distinctive or self._words)
        if not self._only_of_its_kind or not clues:
            clues.append(attribute_word)
        which = self._rng.choice(self._kind["which"])
        return self._filled(_forms()["keywords"], which=which, clues=" ".join(dict.fromkeys(clues)))

    def _naming_the_subject(self, question: str) -> str:
        names_it = content_words(stems(self._fact.subject)) <= {*stems(question)}
        return question if names_it else f"About {self._subject()}: {question}"

    def _passage_around(self) -> tuple[str, ...]:
        """Return the passage before and after the value, or () unless it is short and has the value once."""
        fact = self._fact
        parts = re.split(rf"(?<!\w){re.escape(fact.value)}(?!\w)", fact.passage, flags=re.IGNORECASE)
        return tuple(parts) if len(parts) == 2 and len(fact.passage) <= _MAX_PASSAGE_LENGTH else ()


def _synonyms_of(word: str) -> list[str]:
    return [other for family in _synonym_families().get(stem(word), ()) for other in family["words"]]


def _spaced(phrase: str) -> str:
    """Return the phrase with spaces for underscores, and without a leading `the`."""
    return re.sub(r"(?i)^the ", "", phrase.replace("_", " "))


def _with_article(fact: Fact) -> str:
    """Return the fact's subject with `the` before it. A name gets one only if its passage gives it one."""
    words = fact.subject.replace("_", " ").split()
    has_capitals = not any(word[0].islower() for word in words)
    is_name = has_capitals and not contains_words(fact.passage, f"the {fact.subject}")
    return " ".join(words if is_name or words[0].casefold() in ("the", "a", "an") else ["the", *words])


def _with_capital(text: str) -> str:
    return text[:1].upper() + text[1:]
