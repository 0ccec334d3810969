"""The router needs no model, so what it will make of the lessons is known before anything is taught."""

from collections import Counter
from collections.abc import Iterator, Sequence

from cluster.teaching.lessons import Material
from sampling.records.errors import UsageError
from sampling.routing.router import Router
from sampling.routing.wording import asked

_SORTED = "If its rows are sorted, and not several skills, give it shuffle: true."
_ANSWERED = 0.9


def foresee(lessons: Sequence[Material], size: int) -> list[str]:
    """Warnings about how the lessons will share the bank. Raises `UsageError` if they need a larger one."""
    router, trained = Router(), list[int]()
    for lesson in lessons:
        first = len(router.profiles)
        for row in lesson.rows:
            turn = router.observe(asked(row.prompt))
            trained.append(router.live)
            if turn:
                trained[-turn.prompts :] = [turn.adapter] * turn.prompts
            if len(router.profiles) > size:
                raise UsageError(
                    f"The bank is too small: its {size} adapters are full when the lesson {lesson.name} "
                    f"calls for another, at the row with id {row.id}. Nothing has been changed. Teach it in "
                    "a new run with a larger teach.adapters."
                    + f"\nThat lesson has taken {size - first} by then. {_SORTED}"
                    * (size > first)
                )
    return list(_warnings(lessons, trained, router))


def _warnings(lessons: Sequence[Material], trained: Sequence[int], router: Router) -> Iterator[str]:
    owners: dict[int, str] = {}
    start = 0
    for lesson in lessons:
        own = Counter(trained[start : (start := start + len(lesson.rows))])
        if len(own) > 1:
            yield f"{lesson.name}: Its examples train {len(own)} adapters. {_SORTED}"
        for adapter, count in own.items():
            if (owner := owners.setdefault(adapter, lesson.name)) != lesson.name:
                yield (
                    f"{lesson.name}: {count:,} of its examples train the adapter of {owner}, as they are too "
                    "few or too alike to tell apart. That lesson's answers may change."
                )
        answered = sum(router.route(asked(row.prompt)) in own for row in lesson.panel)
        if answered < _ANSWERED * len(lesson.panel):
            yield (
                f"{lesson.name}: Only {answered} of its {len(lesson.panel)} panel rows go to an adapter that "
                "it trains. Give its examples and its panel one instruction, which no other lesson has."
            )
