"""The router needs no model, so what it will make of the lessons is known before anything is taught."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from cluster.jobs.teach.lessons import Material
from sampling.records.errors import UsageError
from sampling.records.problem import Problem
from sampling.routing.router import Router

_SORTED = "If its rows are sorted or grouped, and not several skills, give it shuffle: true."
_INSTRUCT = "Give all of a lesson's prompts one instruction, which no other lesson has."
_NAME = "A question finds its lesson by naming a subject, so give each subject a name of its own."
_ANSWERED = 0.9
_STRAYED = 0.01


def foresee(lessons: Sequence[Material], size: int, controls: Mapping[str, Sequence[Problem]]) -> list[str]:
    """Warnings about how the lessons will share the bank. Raises `UsageError` if they need a larger one."""
    router, trained, at_own_end = Router(), list[int](), dict[str, list[int | None]]()
    for lesson in lessons:
        first = len(router.profiles)
        for place, row in enumerate(lesson.rows):
            turn = router.observe(row.prompt, None if place else lesson.topic)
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
        at_own_end.setdefault(lesson.name, [router.route(row.prompt) for row in lesson.panel])
    warnings = list(dict.fromkeys(_warnings(lessons, trained, at_own_end, router)))
    for name, rows in controls.items():
        strays = [own for row in rows if (own := router.route(row.prompt)) is not None]
        if len(strays) > _STRAYED * len(rows):
            remedy = _NAME if strays[0] in router.topics.by_adapter else _INSTRUCT
            warnings.append(
                f"{len(strays)} of the {name}'s {len(rows)} items would go to an adapter. {remedy}"
            )
    return warnings


def _warnings(
    lessons: Sequence[Material],
    trained: Sequence[int],
    at_own_end: Mapping[str, Sequence[int | None]],
    router: Router,
) -> Iterator[str]:
    owners: dict[int, str] = {}
    start, corrected = 0, {(own.panel, own.problem_id) for lesson in lessons for own in lesson.corrects}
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
        routes = [
            (then, router.route(row.prompt))
            for then, row in zip(at_own_end[lesson.name], lesson.panel, strict=True)
            if (lesson.name, row.id) not in corrected
        ]
        remedy = _NAME if lesson.topic else _INSTRUCT
        if moved := sum(then != now for then, now in routes):
            yield f"{lesson.name}: Later lessons change where {moved} of its panel rows go. {remedy}"
        elif (missed := sum(now not in own for _, now in routes)) > (1 - _ANSWERED) * len(routes):
            yield f"{lesson.name}: {missed} of its {len(routes)} panel rows miss its adapter. {remedy}"
