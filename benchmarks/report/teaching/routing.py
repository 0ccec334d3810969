"""How often a bank's router sent a prompt where it belongs."""

from collections.abc import Mapping

from benchmarks.report.teaching.readings import Readings
from benchmarks.report.wording import Json
from benchmarks.samples.taught import Taught

KINDS = ("taught", "untaught", "controls")


def router_accuracy(
    benchmarks: Mapping[str, Readings], taught: Taught, kept: Mapping[int, str | None], final: int
) -> Json:
    """Over `all` the readings after step 0, and over those at the step `final`.

    A taught panel's row belongs to an adapter that a lesson of its name had trained by then. A row of a
    panel that is still untaught, or of a control, belongs to the base model. A corrected row is left out.
    """
    lessons = taught.lessons
    since: dict[str, dict[str, int]] = {lesson.name: {} for lesson in lessons}
    begun = {lesson.name: lesson.start for lesson in reversed(lessons)}
    for lesson in lessons:
        for step in range(lesson.start + 1, lesson.end + 1):
            if adapter := kept.get(step):
                since[lesson.name].setdefault(adapter, step)

    counts = {when: {kind: {"rows": 0, "right": 0} for kind in KINDS} for when in ("all", "final")}
    for name, readings in benchmarks.items():
        for step in readings.keys() - {0}:
            kind = "controls" if name not in begun else "taught" if begun[name] < step else "untaught"
            wanted = {own for own, at in since[name].items() if at <= step} if kind == "taught" else {None}
            adapters = readings[step].adapter[~readings[step].among(taught.corrected(name, step))]
            for when in ("all", "final") if step == final else ("all",):
                counts[when][kind]["rows"] += len(adapters)
                counts[when][kind]["right"] += sum(adapter in wanted for adapter in adapters)
    return {
        when: {
            kind: own | {"accuracy": own["right"] / own["rows"] if own["rows"] else None}
            for kind, own in kinds.items()
        }
        for when, kinds in counts.items()
    }
