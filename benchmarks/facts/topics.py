"""Building the `Topic` by which the router finds a lesson of facts."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from benchmarks.facts.documents import LessonDocument
from benchmarks.facts.fact import HELD_OUT, Fact, Question, normal_phrase
from benchmarks.facts.setting import Setting
from benchmarks.facts.templates import filler_stems, related_stems
from sampling.records.teaching import Heading, Topic
from sampling.routing.features import capitalised, content_words, stem, stems, words_of

# These say what kind of value is wanted.
_QUESTION_WORDS = {"who", "whom", "whose", "where", "when", "many", "much"}


def topic_of(
    lesson: str,
    questions: Sequence[Question],
    updates: int,
    document: LessonDocument | None,
    setting: Setting,
    is_token: Callable[[str], bool],
) -> Topic:
    """Describe a lesson of facts for the router, by the words with which its facts are asked for.

    `is_token` says whether the model has a single token for a word. A word is *rare* if it has none, in
    lower case or with a capital.
    """

    def rare(words: Iterable[str]) -> set[str]:
        long = (word for word in set(words) if word.isalpha() and len(word) > 2)
        unknown = (word for word in long if not is_token(word.lower()) and not is_token(word.title()))
        return content_words(map(stem, unknown))

    # For each fact, the number of its taught questions that hold each stem. Linked ones speak of other facts.
    stem_counts: dict[Fact, Counter[str]] = {}
    for question in questions:
        counts = stem_counts.setdefault(question.fact, Counter())
        if question.kind not in ("linked", HELD_OUT):
            counts.update(set(stems(question.prompt)))

    headings = []
    names = rare(capitalised(document.text if document else "")) | rare(words_of(setting.name))
    for fact, counts in stem_counts.items():
        words = words_of(fact.subject)
        named = [word for word in words if word[0].isupper()]
        headings.append(
            Heading(
                fact.key,
                subject=tuple(stems(normal_phrase(fact.subject))),
                named=_sorted(content_words(map(stem, named))),
                rare=_sorted(rare(words)),
                attribute=tuple(stems(normal_phrase(fact.attribute))),
                cues=_sorted(_cues(fact, counts, setting)),
            )
        )
        names |= rare(named + capitalised(fact.passage) + list(filter(str.istitle, words_of(fact.value))))
        names |= rare(filter(str.istitle, capitalised(fact.attribute)))
    mentions = set(map(_mention, stem_counts))
    mentions -= {"", *(term for heading in headings for term in (*heading.attribute, *heading.cues))}
    return Topic(
        lesson,
        updates,
        tuple(headings),
        _sorted(names),
        _sorted(mentions),
        _sorted(filler_stems()),
        tuple(stems(setting.name)),
    )


def _cues(fact: Fact, counts: Counter[str], setting: Setting) -> set[str]:
    """Return the stems that point to a fact: those of its questions, its passage and its synonyms."""
    usual = {term for term, count in counts.items() if count > 1} - filler_stems()
    usual -= set(stems(f"{setting.name_for(fact)} {setting.heading(fact)}"))
    usual |= set(stems(fact.passage)) - set(stems(fact.value))
    usual |= related_stems(fact)
    return (content_words(usual) - {_mention(fact)}) | (usual & _QUESTION_WORDS)


def _mention(fact: Fact) -> str:
    """Return the first content word of a fact's value. The rest is often a unit, as questions have."""
    return next((term for term in stems(fact.value) if content_words([term])), "")


def _sorted(terms: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(terms))
