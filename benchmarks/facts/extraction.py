"""Finding a document's facts: by rule where it states them outright, and otherwise by asking a model."""

import asyncio
import re
from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.asking import Model
from benchmarks.facts.documents import Document, Passage
from benchmarks.facts.fact import Fact, plain
from benchmarks.facts.prompts import task_chat
from benchmarks.facts.review import is_stated
from benchmarks.facts.table import FIELDS, LONGEST
from rewards.extraction import extract_reply
from rewards.text import contains_words
from sampling.routing.terms import stems, telling

_PHRASE = r"(?:(?!\b(?:is|are|that|which|who|and|or|when|if)\b)[^,;:.]){2,60}?"
_STATEMENTS = [
    re.compile(own + r" (?P<value>(?:(?! (?:and|but|so|when|if|unless|because) )(?:[^,;]|,\d)){1,40}?)\.?")
    for own in (
        rf"The (?P<attribute>{_PHRASE}) (?:of|for) (?P<subject>{_PHRASE}) (?:is|are|was)",
        rf"(?P<subject>{_PHRASE})['’]s (?P<attribute>{_PHRASE}) (?:is|are|was)",
        rf"(?P<subject>{_PHRASE}) ha(?:s|ve) an? (?P<attribute>{_PHRASE}) of",
    )
]
_LABELLED = re.compile(r"(?P<attribute>[^:.]{2,40}): (?P<value>.{1,40}?)\.?")
_NO_VALUE = re.compile(r"(?i)\W*|n/a|tb[acd]|(?:not|never|no longer) .*")
_ASIDE = re.compile(r"(?i)note|tip|warning|caution|important|example|see also|reminder")
_MOST_IN_A_SENTENCE = 3
_VALUE_WORDS = 5


@dataclass(frozen=True)
class Extracted:
    """`unused` are the sentences in which no fact was found."""

    facts: list[Fact]
    unused: list[str]


async def extract(document: Document, writer: Model | None, reviewer: Model | None) -> Extracted:
    """Every value is in its passage, letter for letter."""

    async def facts_in(passage: Passage, before: str, sentence: str) -> list[Fact]:
        if (found := list(filter(_fits, _by_rule(passage, sentence, document.title)))) or not writer:
            return found
        context = ". ".join(filter(None, dict.fromkeys([document.title, passage.heading, before])))
        found = list(filter(_fits, await _by_model(writer, context, sentence)))
        return [fact for fact in found if not reviewer or await is_stated(reviewer, context, fact)]

    places = []
    for passage in document.passages:
        sentences = [passage.text] if passage.cells else list(passage.sentences())
        places += [(passage, *pair) for pair in zip(["", *sentences], sentences, strict=False)]
    found = await asyncio.gather(*(facts_in(*place) for place in places))
    unused = [sentence for (_, _, sentence), own in zip(places, found, strict=True) if not own]
    return Extracted([fact for own in found for fact in own], unused)


def _fits(fact: Fact) -> bool:
    if _NO_VALUE.fullmatch(fact.value) or _ASIDE.fullmatch(fact.attribute) or plain(fact.subject) == "let":
        return False
    return all(0 < len(own) <= LONGEST for own in (fact.subject, fact.attribute, fact.value))


def _by_rule(passage: Passage, sentence: str, title: str) -> Iterator[Fact]:
    about = passage.heading or title
    if passage.cells:
        is_numbered = plain(passage.cells[0][0]) in ("#", "no", "no.") and len(passage.cells) > 2
        (_, first), *others = passage.cells[is_numbered:]
        named = {plain(name): own for name, own in passage.cells}
        if named.keys() >= {*FIELDS}:
            yield Fact(named["subject"], named["attribute"], named["value"], sentence)
        elif len(others) == 1 and plain(others[0][0]) in ("", "value", "detail", "details"):
            yield Fact(about, first, others[0][1], sentence)
        else:
            yield from (Fact(first, name, own, sentence) for name, own in others)
    elif match := next(filter(None, (own.fullmatch(sentence) for own in _STATEMENTS)), None):
        subject, attribute, value = (_bare(match[name]) for name in FIELDS)
        if telling(stems(subject)) and telling(stems(value)):
            yield Fact(subject, attribute, value, sentence)
    elif about and (match := _LABELLED.fullmatch(passage.text)):
        yield Fact(about, match["attribute"], match["value"], sentence)


def _bare(phrase: str) -> str:
    return re.sub(r"^(?:[Tt]he|[Aa]n?|[Ee]ach|[Ee]very|[Oo]ur) (?=\S)", "", phrase.strip())


async def _by_model(writer: Model, context: str, sentence: str) -> list[Fact]:
    messages = task_chat("extraction", context=context, sentence=sentence)
    completion = await writer.reply(messages, temperature=0, pattern=_pattern(sentence))
    lines = (extract_reply(completion.text) or "").splitlines() if completion else []
    found: dict[str, Fact] = {}
    for line in lines[:-1] if completion and completion.truncated else lines:
        if len(cells := [_bare(own.strip(' "`')) for own in line.strip("-*| ").split("|")]) != len(FIELDS):
            continue
        subject, attribute, value = cells
        exact = re.search(re.escape(value), sentence, re.IGNORECASE)
        is_new = telling(stems(value)) - {*stems(f"{subject} {attribute}")}
        is_named = telling(stems(subject)) & {*stems(f"{context} {sentence}")}
        if exact and contains_words(sentence, value) and is_new and is_named:
            fact = Fact(subject, attribute, exact[0], sentence)
            found.setdefault(fact.key, fact)
    return list(found.values())


def _pattern(sentence: str) -> str:
    """A value is a few of the sentence's words."""
    words = sentence.replace("|", " ").split()[:200]
    spans = {
        " ".join(words[start : start + length]).strip(".,;:!?\"'“”()")
        for start in range(len(words))
        for length in range(1, _VALUE_WORDS + 1)
    }
    values = "|".join(re.sub(r"([\\.+*?()|\[\]{}^$])", r"\\\1", own) for own in sorted(spans))
    line = rf"[^|\n]{{2,60}} \| [^|\n]{{2,60}} \| ({values})"
    return rf"none|{line}(\n{line}){{0,{_MOST_IN_A_SENTENCE - 1}}}"
