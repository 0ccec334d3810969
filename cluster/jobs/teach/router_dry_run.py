"""A dry run of the router over the lessons, to find routing problems before anything is taught.

The router needs no model, so this predicts exactly which adapter each example will train.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from cluster.jobs.teach.lessons import LoadedLesson
from sampling.records.errors import UsageError
from sampling.records.problem import Problem
from sampling.routing.router import Router

_SHUFFLE_REMEDY = "If its rows are sorted or grouped, and not several skills, give it shuffle: true."
_SKILL_REMEDY = "Give all of a lesson's prompts one instruction, which no other lesson has."
_FACTS_REMEDY = "A question finds its lesson by naming a subject, so give each subject a name of its own."
_MIN_PANEL_SHARE = 0.9  # of a panel, that should reach its lesson's adapter
_MAX_CONTROL_SHARE = 0.01  # of a control set, that may reach any adapter


def router_dry_run(
    lessons: Sequence[LoadedLesson], bank_size: int, controls: Mapping[str, Sequence[Problem]]
) -> list[str]:
    """Return warnings about how the lessons will share the bank. Raise `UsageError` if it is too small.

    `controls` are sets of problems, by name, that the base model should go on answering.
    """
    router = Router()
    trained: list[int] = []  # the adapter that each example trains, over all the lessons
    first_routes: dict[str, list[int | None]] = {}  # where each panel's rows went when its lesson ended
    for lesson in lessons:
        opened_before = len(router.profiles)
        for place, row in enumerate(lesson.rows):
            change = router.observe(row.prompt, lesson.topic if place == 0 else None)
            trained.append(router.live)
            if change:
                trained[-change.prompts :] = [change.adapter] * change.prompts
            if len(router.profiles) > bank_size:
                raise _bank_full(bank_size, lesson, row, taken=bank_size - opened_before)
        first_routes.setdefault(lesson.name, [router.route(row.prompt) for row in lesson.panel])

    warnings = list(dict.fromkeys(_routing_warnings(lessons, trained, first_routes, router)))
    for name, rows in controls.items():
        strays = [adapter for row in rows if (adapter := router.route(row.prompt)) is not None]
        if len(strays) > _MAX_CONTROL_SHARE * len(rows):
            remedy = _FACTS_REMEDY if strays[0] in router.topics.by_adapter else _SKILL_REMEDY
            warnings.append(
                f"{len(strays)} of the {name}'s {len(rows)} items would go to an adapter. {remedy}"
            )
    return warnings


def _bank_full(bank_size: int, lesson: LoadedLesson, row: Problem, taken: int) -> UsageError:
    """Return the error for a row that needs one adapter too many, when its lesson has `taken` some."""
    message = (
        f"The bank is too small: its {bank_size} adapters are full when the lesson {lesson.name} "
        f"calls for another, at the row with id {row.id}. Nothing has been changed. Teach it in "
        "a new run with a larger teach.adapters."
    )
    if taken > 0:
        message += f"\nThat lesson has taken {taken} by then. {_SHUFFLE_REMEDY}"
    return UsageError(message)


def _routing_warnings(
    lessons: Sequence[LoadedLesson],
    trained: Sequence[int],
    first_routes: Mapping[str, Sequence[int | None]],
    router: Router,
) -> Iterator[str]:
    """Warn of each lesson that is split over adapters or shares one, or whose panel is routed elsewhere."""
    corrected = {(fix.panel, fix.problem_id) for lesson in lessons for fix in lesson.corrects}
    owners: dict[int, str] = {}
    end = 0
    for lesson in lessons:
        start, end = end, end + len(lesson.rows)
        adapters = Counter(trained[start:end])
        if len(adapters) > 1:
            yield f"{lesson.name}: Its examples train {len(adapters)} adapters. {_SHUFFLE_REMEDY}"
        for adapter, count in adapters.items():
            if (owner := owners.setdefault(adapter, lesson.name)) != lesson.name:
                yield (
                    f"{lesson.name}: {count:,} of its examples train the adapter of {owner}, as they are too "
                    "few or too alike to tell apart. That lesson's answers may change."
                )
        routes = [
            (first, router.route(row.prompt))
            for first, row in zip(first_routes[lesson.name], lesson.panel, strict=True)
            if (lesson.name, row.id) not in corrected
        ]
        moved = sum(first != final for first, final in routes)
        missed = sum(final not in adapters for _, final in routes)
        remedy = _FACTS_REMEDY if lesson.topic else _SKILL_REMEDY
        if moved:
            yield f"{lesson.name}: Later lessons change where {moved} of its panel rows go. {remedy}"
        elif missed > (1 - _MIN_PANEL_SHARE) * len(routes):
            yield f"{lesson.name}: {missed} of its {len(routes)} panel rows miss its adapter. {remedy}"
