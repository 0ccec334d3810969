"""Finding a document's facts: by rule where it states them outright, and otherwise by asking a model."""

import asyncio
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from benchmarks.chat_model import ChatModel
from benchmarks.facts.documents import LessonDocument, Passage
from benchmarks.facts.fact import FIELDS, MAX_FIELD_LENGTH, Fact, normal_phrase
from benchmarks.facts.prompts import is_stated, task_chat
from rewards.extraction import extract_reply
from rewards.text import contains_words
from sampling.routing.features import content_words, stems

_PHRASE = r"(?:(?!\b(?:is|are|that|which|who|and|or|when|if)\b)[^,;:.]){2,60}?"
_STATEMENTS = [
    re.compile(start + r" (?P<value>(?:(?! (?:and|but|so|when|if|unless|because) )(?:[^,;]|,\d)){1,40}?)\.?")
    for start in (
        rf"The (?P<attribute>{_PHRASE}) (?:of|for) (?P<subject>{_PHRASE}) (?:is|are|was)",
        rf"(?P<subject>{_PHRASE})['’]s (?P<attribute>{_PHRASE}) (?:is|are|was)",
        rf"(?P<subject>{_PHRASE}) ha(?:s|ve) an? (?P<attribute>{_PHRASE}) of",
    )
]
_LABELLED = re.compile(r"(?P<attribute>[^:.]{2,40}): (?P<value>.{1,40}?)\.?")
_NO_VALUE = re.compile(r"(?i)\W*|n/a|tb[acd]|(?:not|never|no longer) .*")
_ASIDE = re.compile(r"(?i)note|tip|warning|caution|important|example|see also|reminder")
_MAX_FACTS_PER_SENTENCE = 3
_MAX_VALUE_WORDS = 5


@dataclass(frozen=True)
class ExtractedFacts:
    """The facts that were found in a document, and the `unused` sentences in which none was."""

    facts: list[Fact]
    unused: list[str]


async def extract_facts(
    document: LessonDocument, writer: ChatModel | None, reviewer: ChatModel | None
) -> ExtractedFacts:
    """Find the facts in each sentence and table row. Every value is in its passage, letter for letter.

    The writer is asked only where the rules find nothing, and the reviewer checks only what the writer finds.
    """

    async def facts_in(passage: Passage, previous: str, sentence: str) -> list[Fact]:
        found = list(filter(_is_usable, _by_rule(passage, sentence, document.title)))
        if found or not writer:
            return found
        context = ". ".join(filter(None, dict.fromkeys([document.title, passage.heading, previous])))
        found = list(filter(_is_usable, await _by_model(writer, context, sentence)))
        return [fact for fact in found if not reviewer or await is_stated(reviewer, context, fact)]

    places = []
    for passage in document.passages:
        sentences = [passage.text] if passage.cells else list(passage.sentences())
        places += [(passage, previous, sentence) for previous, sentence in pairwise(["", *sentences])]
    by_sentence = await asyncio.gather(*(facts_in(*place) for place in places))
    unused = [sentence for (_, _, sentence), facts in zip(places, by_sentence, strict=True) if not facts]
    return ExtractedFacts([fact for facts in by_sentence for fact in facts], unused)


def _is_usable(fact: Fact) -> bool:
    """Return whether this is a real fact, and not a placeholder, a `Note: …` or a `Let's …`."""
    if _NO_VALUE.fullmatch(fact.value) or _ASIDE.fullmatch(fact.attribute):
        return False
    if normal_phrase(fact.subject) == "let":
        return False
    return all(0 < len(text) <= MAX_FIELD_LENGTH for text in (fact.subject, fact.attribute, fact.value))


def _by_rule(passage: Passage, sentence: str, title: str) -> Iterator[Fact]:
    """Yield the facts of a table's row, of `The X of Y is Z` and the like, or of a line `Label: value`."""
    about = passage.heading or title
    if passage.cells:
        is_numbered = normal_phrase(passage.cells[0][0]) in ("#", "no", "no.") and len(passage.cells) > 2
        (_, first), *others = passage.cells[1:] if is_numbered else passage.cells
        named = {normal_phrase(name): cell for name, cell in passage.cells}
        if named.keys() >= {*FIELDS}:
            yield Fact(named["subject"], named["attribute"], named["value"], sentence)
        elif len(others) == 1 and normal_phrase(others[0][0]) in ("", "value", "detail", "details"):
            yield Fact(about, first, others[0][1], sentence)
        else:
            yield from (Fact(first, name, cell, sentence) for name, cell in others)
    elif match := next(filter(None, (form.fullmatch(sentence) for form in _STATEMENTS)), None):
        subject, attribute, value = (_without_article(match[name]) for name in FIELDS)
        if content_words(stems(subject)) and content_words(stems(value)):
            yield Fact(subject, attribute, value, sentence)
    elif about and (match := _LABELLED.fullmatch(passage.text)):
        yield Fact(about, match["attribute"], match["value"], sentence)


def _without_article(phrase: str) -> str:
    return re.sub(r"^(?:[Tt]he|[Aa]n?|[Ee]ach|[Ee]very|[Oo]ur) (?=\S)", "", phrase.strip())


async def _by_model(writer: ChatModel, context: str, sentence: str) -> list[Fact]:
    """Ask the writer for a sentence's facts, and keep those whose subject and value are really there."""
    messages = task_chat("extraction", context=context, sentence=sentence)
    completion = await writer.reply(messages, temperature=0, pattern=_reply_pattern(sentence))
    lines = (extract_reply(completion.text) or "").splitlines() if completion else []
    found: dict[str, Fact] = {}
    if completion and completion.truncated:
        lines = lines[:-1]
    for line in lines:
        cells = [_without_article(cell.strip(' "`')) for cell in line.strip("-*| ").split("|")]
        if len(cells) != len(FIELDS):
            continue
        subject, attribute, value = cells
        exact = re.search(re.escape(value), sentence, re.IGNORECASE)
        is_new = content_words(stems(value)) - {*stems(f"{subject} {attribute}")}
        is_named = content_words(stems(subject)) & {*stems(f"{context} {sentence}")}
        if exact and contains_words(sentence, value) and is_new and is_named:
            fact = Fact(subject, attribute, exact[0], sentence)
            found.setdefault(fact.key, fact)
    return list(found.values())


def _reply_pattern(sentence: str) -> str:
    """Return the regular expression that constrains the writer, so that a value is a span of the sentence."""
    words = sentence.replace("|", " ").split()[:200]
    spans = {
        " ".join(words[start : start + length]).strip(".,;:!?\"'“”()")
        for start in range(len(words))
        for length in range(1, _MAX_VALUE_WORDS + 1)
    }
    values = "|".join(re.sub(r"([\\.+*?()|\[\]{}^$])", r"\\\1", span) for span in sorted(spans))
    line = rf"[^|\n]{{2,60}} \| [^|\n]{{2,60}} \| ({values})"
    return rf"none|{line}(\n{line}){{0,{_MAX_FACTS_PER_SENTENCE - 1}}}"
