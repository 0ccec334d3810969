"""What a taught run records beside its samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from sampling.run.directory import RunDirectory

Line = dict[str, Any]

_STRETCHES = 500


@dataclass(frozen=True)
class Lesson:
    """Its updates are the steps from `start + 1` to `end`. `skill` is the name of a built-in one.

    `facts` describes a lesson of facts.
    """

    name: str
    skill: str | None
    start: int
    end: int
    facts: Line | None = None


@dataclass(frozen=True)
class Taught:
    """`lessons` has those not yet reached too. `adapters` is the size of the bank, if there is one."""

    method: str
    adapters: int | None
    trainable: int | None
    lessons: list[Lesson]
    lineage: list[Line]
    updates: list[Line]
    heldout: list[Line]
    cross: Sequence[Line] = ()

    @classmethod
    def of(cls, run: RunDirectory) -> "Taught":
        info = run.info() or {}
        lessons = [
            Lesson(own["name"], own["skill"], own["start"], own["end"], own.get("facts"))
            for own in info["lessons"]
        ]
        method = info["method"], info.get("adapters"), info.get("trainable")
        logs = run.metrics(), run.metrics("panel-losses"), run.metrics("cross-lesson")
        return cls(*method, lessons, run.lineage(), *logs)

    def corrected(self, panel: str, step: int) -> dict[str, str]:
        """The panel's rows whose facts have been corrected by this step, each with its newest value."""
        return {
            own["problem_id"]: own["value"]
            for lesson in self.lessons
            if lesson.facts and lesson.start < step
            for own in lesson.facts["corrects"]
            if own["panel"] == panel
        }

    @property
    def panels(self) -> dict[str, Lesson]:
        """The first lesson of each name, so that what is lost before a skill returns still counts."""
        first: dict[str, Lesson] = {}
        for lesson in self.lessons:
            first.setdefault(lesson.name, lesson)
        return first

    def curve(self) -> list[Line]:
        """Means over stretches of updates, since a line for each would swamp a report."""
        length = -(-len(self.updates) // _STRETCHES) or 1
        stretches = [self.updates[start : start + length] for start in range(0, len(self.updates), length)]
        return [
            {"step": own[-1]["step"], "averaged": len(own)}
            | {key: _mean(own, key) for key in ("loss", "grad_norm")}
            for own in stretches
        ]


def _mean(lines: list[Line], key: str) -> float | None:
    values = [line[key] for line in lines if line.get(key) is not None]
    return fmean(values) if values else None
