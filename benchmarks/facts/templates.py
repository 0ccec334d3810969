"""Writing practice questions with no model, from the forms in templates.yaml.

A small model finds a fact by whichever words it met the fact with. So the questions vary what carries
meaning: the attribute's synonyms, the way one asks for such a value, and the passage's own words.
"""

import random
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

from benchmarks.facts.fact import HELD_OUT, Fact, plain
from benchmarks.facts.setting import Setting
from benchmarks.facts.writing import Order
from benchmarks.packaged import packaged
from rewards.text import contains_words, folded
from sampling.routing.terms import stem, stems, telling, words_of
from sampling.seeds import derive_seed

_DRAFTS = 4  # for each question that is wanted
_LONGEST_PASSAGE = 300
_QUANTITY = re.compile(r"[\d.,]*\d\s?(?P<unit>[^\W\d].*|%)")


def _forms() -> dict[str, Any]:
    return packaged("facts/templates.yaml")


@cache
def filler() -> frozenset[str]:
    """The stems that the templates put around any fact."""
    forms = _forms()
    texts = [
        own
        for key in (
            "any",
            "panel",
            "typed",
            "keywords",
            "openings",
            "situations",
            "gaps",
            "settings",
            "headings",
        )
        for own in forms[key]
    ]
    texts += [form for own in forms["links"].values() for form in own] + forms["descriptions"]
    return frozenset(telling(stems(re.sub(r"\{\w+\}", "", " ".join(texts)))))


@cache
def _families() -> dict[str, list[dict[str, Any]]]:
    by_word: dict[str, list[dict[str, Any]]] = {}
    for family in _forms()["attributes"]:
        for word in family["words"]:
            by_word.setdefault(stem(word), []).append(family)
    return by_word


def related(fact: Fact) -> set[str]:
    """The stems of every way in which the templates know to ask for it."""
    words = [word for own in stems(fact.attribute) for word in _synonyms_of(own)]
    asks = [ask for own in _head_families(fact) for ask in _asks(own, fact)]
    return {*stems(re.sub(r"\{\w+\}", "", " ".join([*words, *asks, *_kind_of(fact)["which"], _unit(fact)])))}


def are_akin(one: Fact, other: Fact) -> bool:
    """Whether one attribute is part of the other, or they differ only by a synonym."""
    ours, theirs = (telling(stems(own.attribute)) for own in (one, other))
    synonyms = {stem(word) for own in ours for word in _synonyms_of(own)}
    return ours <= theirs or theirs <= ours | synonyms


def _head_families(fact: Fact) -> list[dict[str, Any]]:
    """Those of the word that says what the attribute is: a head count is a count."""
    head = stems(re.split(r" (?:of|for|per|in|on|to) ", _spaced(fact.attribute))[0])
    return _families().get(head[-1], []) if head else []


def _asks(family: dict[str, Any], fact: Fact) -> list[str]:
    """Without those that ask for another kind of value, as "how long" does of a time of day."""
    kind = _kind_of(fact)
    fitting = ("what", "which", *kind["which"], *kind.get("also", ()))
    return [own for own in family.get("asks", ()) if own.lower().startswith(fitting)]


def _unit(fact: Fact) -> str:
    return match["unit"] if (match := _QUANTITY.fullmatch(fact.value)) else ""


def _kind_of(fact: Fact) -> dict[str, Any]:
    """Of its value, with the unit filled in."""
    kind = next(
        own
        for own in _forms()["values"]
        if re.fullmatch(own["value"], folded(fact.value))
        and re.search(own.get("attribute", ""), folded(fact.attribute))
    )
    unit = _unit(fact)
    which = [own.replace("{unit}", unit) for own in kind["which"] if unit or "{unit}" not in own]
    return kind | {"which": which}


class TemplateWriter:
    def __init__(self, facts: Sequence[Fact], seed: int, setting: Setting) -> None:
        self._facts, self._seed, self._setting = facts, seed, setting
        self._about: dict[str, list[Fact]] = {}
        self._giving: dict[str, list[Fact]] = {}
        for fact in facts:
            self._about.setdefault(plain(fact.subject), []).append(fact)
            self._giving.setdefault(plain(fact.value), []).append(fact)

    async def __call__(self, order: Order, round_: int) -> list[str]:
        fact = order.fact
        draw = random.Random(derive_seed(self._seed, fact.key, order.kind, round_))
        siblings = [own for own in self._about[plain(fact.subject)] if own != fact]
        asker = _Asker(fact, siblings, self._setting, draw)
        write = {
            "direct": asker.direct,
            HELD_OUT: asker.held_out,
            "situation": asker.situated,
            "linked": self._linker(fact, siblings, asker, draw),
            "description": asker.described,
        }[order.kind]
        # A draft that has come before gets an opening, so the bare forms are used first.
        drafts: dict[str, None] = {}
        for _ in range(_DRAFTS * (1 + round_) * order.count):
            draft = asker.placed(_capital(write()), is_taught=order.kind != HELD_OUT)
            is_stale = draft in drafts or round_
            drafts[draw.choice(_forms()["openings"]).format(question=draft) if is_stale else draft] = None
        return list(drafts)

    def _linker(
        self, fact: Fact, siblings: Sequence[Fact], asker: "_Asker", draw: random.Random
    ) -> Callable[[], str]:
        beside = _without(fact, siblings)
        unique = [own for own in beside if len(self._giving[plain(own.value)]) == 1]
        routes = {"same": unique, "hop": _without(fact, self._giving.get(plain(fact.subject), []))}

        def linked() -> str:
            usable = {name: own for name, own in routes.items() if own}
            if not usable or draw.random() < 0.25:
                some = min(8, len(self._facts))
                nearby = beside if siblings else _without(fact, draw.sample(self._facts, some))
                usable = {"beside": nearby} if nearby else usable
            if not usable:
                return asker.situated()
            other = draw.choice(usable[route := draw.choice(list(usable))])
            return draw.choice(_forms()["links"][route]).format(
                a=asker.attribute(),
                question=_capital(asker.direct()),
                other_a=_spaced(other.attribute),
                other_s=_with_article(other),
                other_v=other.value,
            )

        return linked


def _without(fact: Fact, others: Iterable[Fact]) -> list[Fact]:
    return [own for own in others if own != fact and not contains_words(f"{own} {own.value}", fact.value)]


class _Asker:
    """The ways to ask for one fact, but for those that would fit another fact of its subject as well."""

    def __init__(self, fact: Fact, siblings: Sequence[Fact], setting: Setting, draw: random.Random) -> None:
        self._fact, self._draw, self._kind = fact, draw, _kind_of(fact)
        self._setting, self._is_named, self._heading = setting, setting.name_for(fact), setting.heading(fact)
        self._words = _spaced(fact.attribute).split()
        theirs = {word for own in siblings for word in stems(own.attribute)}
        rivals = [family for word in theirs for family in _families().get(word, ())]
        self._own = [word for word in self._words if telling(stems(word)) - theirs]
        self._synonyms = {
            word: [own for own in _synonyms_of(word) if stem(own) not in theirs] for word in self._words
        }
        self._asks = [ask for own in _head_families(fact) if own not in rivals for ask in _asks(own, fact)]
        self._is_alone = all(_kind_of(own)["value"] != self._kind["value"] for own in siblings)
        self._around = self._passage_around()

    def direct(self) -> str:
        ways = [self._plain] * 3 + [self._typed] * 3 + [self._verbal] * 2 * bool(self._asks)
        return self._draw.choice(ways + [self._in_the_passage, self._by_keywords] * 2 * bool(self._around))()

    def situated(self) -> str:
        form = self._draw.choice(_forms()["situations"])
        return form.format(s=self._subject(), question=_capital(self.direct()))

    def described(self) -> str:
        if self._around and self._draw.random() < 0.4:
            return self._about(self._draw.choice(_forms()["gaps"]).format(passage="___".join(self._around)))
        forms = [own for own in _forms()["descriptions"] if self._is_alone or "{a}" in own]
        return self._filled(forms, category=self._draw.choice(self._kind["categories"]))

    def held_out(self) -> str:
        return self._filled(_forms()["panel"], which=self._draw.choice(self._kind["which"]))

    def placed(self, question: str, is_taught: bool) -> str:
        if is_taught and self._heading and self._draw.random() < 0.15:
            question = self._draw.choice(_forms()["headings"]).format(
                heading=self._heading, question=question
            )
        if self._is_named and self._draw.random() < 0.4:
            forms = [own for own in _forms()["settings"] if question[-1] == "?" or "{begun}" not in own]
            return self._draw.choice(forms).format(name=self._name(), question=question, begun=question[:-1])
        return question

    def attribute(self) -> str:
        words, chance = list(self._words), self._draw.random()
        if chance < 0.2 and len(words) > 1 and self._own:
            words = [self._draw.choice(self._own)]
        if chance < 0.6:
            words = [self._draw.choice([own, *self._synonyms[own]]) for own in words]
        return " ".join(words)

    def _name(self) -> str:
        name = self._setting.name
        return self._draw.choice([self._setting.short, f"the {name}"]) if " " in name else name

    def _subject(self) -> str:
        if self._is_named and self._draw.random() < 0.15:
            return f"{self._name()}'s {_spaced(self._fact.subject)}"
        return _with_article(self._fact) if self._draw.random() < 0.75 else _spaced(self._fact.subject)

    def _filled(self, forms: Sequence[str], **more: str) -> str:
        return self._draw.choice(forms).format(s=self._subject(), a=self.attribute(), **more)

    def _plain(self) -> str:
        return self._filled(_forms()["any"])

    def _typed(self) -> str:
        return self._filled(_forms()["typed"], which=self._draw.choice(self._kind["which"]))

    def _verbal(self) -> str:
        return self._filled(self._asks)

    def _in_the_passage(self) -> str:
        before, after = self._around
        return self._about(f"{before}{self._draw.choice(self._kind['which'])}{after.rstrip('.!? ')}?")

    def _by_keywords(self) -> str:
        """As one types a search: a word of the attribute, and those of the passage next to the value."""
        subject = set(stems(self._fact.subject))
        before, after = ([w for w in words_of(own) if telling([stem(w)]) - subject] for own in self._around)
        near = before[-self._draw.randint(1, 3) :] or after[:2]
        near = [self._draw.choice([own, *_synonyms_of(own)[:3]]) for own in near]
        clue = [self._draw.choice(self._own or self._words)] * (not self._is_alone or not near)
        which = self._draw.choice(self._kind["which"])
        return self._filled(_forms()["keywords"], which=which, clues=" ".join(dict.fromkeys(near + clue)))

    def _about(self, question: str) -> str:
        names_it = telling(stems(self._fact.subject)) <= {*stems(question)}
        return question if names_it else f"About {self._subject()}: {question}"

    def _passage_around(self) -> tuple[str, ...]:
        """What comes before and after the value."""
        fact = self._fact
        parts = re.split(rf"(?<!\w){re.escape(fact.value)}(?!\w)", fact.passage, flags=re.IGNORECASE)
        return tuple(parts) if len(parts) == 2 and len(fact.passage) <= _LONGEST_PASSAGE else ()


def _synonyms_of(word: str) -> list[str]:
    return [other for own in _families().get(stem(word), ()) for other in own["words"]]


def _spaced(phrase: str) -> str:
    return re.sub(r"(?i)^the ", "", phrase.replace("_", " "))


def _with_article(fact: Fact) -> str:
    """A name gets one only if its passage gives it one."""
    words = fact.subject.replace("_", " ").split()
    is_name = not any(own[0].islower() for own in words) and not contains_words(
        fact.passage, f"the {fact.subject}"
    )
    return " ".join(words if is_name or words[0].casefold() in ("the", "a", "an") else ["the", *words])


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]
