"""What the router is told of a lesson of facts."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from benchmarks.facts.documents import Document
from benchmarks.facts.fact import HELD_OUT, Fact, Question, plain
from benchmarks.facts.setting import Setting
from benchmarks.facts.templates import filler, related
from sampling.routing.terms import capitalised, stem, stems, telling, words_of
from sampling.run.topic import Heading, Topic

# These say what kind of value is wanted.
_ASKING = {"who", "whom", "whose", "where", "when", "many", "much"}


def topic_of(
    lesson: str,
    questions: Sequence[Question],
    updates: int,
    document: Document | None,
    setting: Setting,
    is_token: Callable[[str], bool],
) -> Topic:
    """A word is rare if the model has no token for it in either case."""

    def rare(words: Iterable[str]) -> set[str]:
        whole = (own for own in set(words) if own.isalpha() and len(own) > 2)
        return telling(stem(own) for own in whole if not (is_token(own.lower()) or is_token(own.title())))

    cues: dict[Fact, Counter[str]] = {}
    for question in questions:
        own = cues.setdefault(question.fact, Counter())
        own.update(() if question.kind in ("linked", HELD_OUT) else {*stems(question.prompt)})
    headings, names = [], rare(capitalised(document.text if document else ""))
    for fact, counts in cues.items():
        words = words_of(fact.subject)
        named = [own for own in words if own[0].isupper()]
        usual = {term for term, count in counts.items() if count > 1} - filler()
        usual -= {*stems(f"{setting.name_for(fact)} {setting.heading(fact)}")}
        usual |= {*stems(fact.passage)} - {*stems(fact.value)} | related(fact)
        headings.append(
            Heading(
                fact.key,
                subject=tuple(stems(plain(fact.subject))),
                named=_sorted(telling(map(stem, named))),
                rare=_sorted(rare(words)),
                attribute=tuple(stems(plain(fact.attribute))),
                cues=_sorted(telling(usual) - {_mention(fact)} | usual & _ASKING),
            )
        )
        names |= rare(named + capitalised(fact.passage) + list(filter(str.istitle, words_of(fact.value))))
        names |= rare(filter(str.istitle, capitalised(fact.attribute)))
    mentions = set(map(_mention, cues))
    mentions -= {"", *(own for heading in headings for own in (*heading.attribute, *heading.cues))}
    names |= rare(words_of(setting.name))
    return Topic(
        lesson,
        updates,
        tuple(headings),
        _sorted(names),
        _sorted(mentions),
        _sorted(filler()),
        tuple(stems(setting.name)),
    )


def _mention(fact: Fact) -> str:
    """The word of its value that tells most. The rest is often a unit, which a question may well have."""
    return next((own for own in stems(fact.value) if telling([own])), "")


def _sorted(terms: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(terms))
