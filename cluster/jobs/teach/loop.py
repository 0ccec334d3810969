"""The teaching loop."""

import logging
import time
from dataclasses import asdict
from statistics import fmean

from actors.supervisor import Replaced, Seat
from benchmarks.data.sources import SENTINEL
from cluster.jobs.progress import counting
from cluster.jobs.resuming import base_model
from cluster.jobs.shutdown import GracefulShutdown
from cluster.jobs.teach.course import Curriculum
from cluster.jobs.teach.crossing import read_cross
from cluster.jobs.teach.lessons import example_of, panels
from cluster.jobs.teach.reading import Reader
from cluster.jobs.teach.saving import Saves
from sampling.run.checkpoint import Checkpoint
from sampling.run.directory import RunDirectory
from sampling.run.remote.copy import WorkingCopy

_log = logging.getLogger(__name__)

_WATCHED_ROWS = 8


class Loop:
    def __init__(
        self, course: Curriculum, learner: Seat, copy: WorkingCopy, device: str, stop: GracefulShutdown
    ) -> None:
        self._course, self._learner, self._stop = course, learner, stop
        self._run = RunDirectory(copy.path)
        self._reader = Reader(self._run, learner.call, device)
        self._saves = Saves(course.recipe.checkpoints, learner, copy)

    async def run(self) -> None:
        while True:
            try:
                return await self._go_on()
            except Replaced:
                continue

    async def _go_on(self) -> None:
        """With a new learner, from the last saved state to the end of the last lesson."""
        run, learner = self._run, self._learner
        with self._stop.allowed():
            base = base_model(run, (await learner.call("base")).digest)
            await self._saves.go_back()
            for name, panel in self._course.panels.items():
                if not run.samples_file(name, 0).exists():
                    self._tell("Before teaching", name, await self._reader.read(panel, base))
            saved, latest = run.saved_step(), self._saves.latest() or base
            if latest.step == saved:
                await self._measure(latest)

        for lesson, start, end in self._course.spans:
            quarters = {start + (end - start) * quarter // 4 for quarter in (1, 2, 3, 4)}
            steps = range(max(start, saved) + 1, end + 1)
            with counting(f"updates of {lesson.name}", len(steps)) as updated:
                for step in steps:
                    began = time.perf_counter()
                    topic = lesson.topic if step == start + 1 else None
                    learned = await learner.call("learn", lesson.examples[step - start - 1], topic)
                    run.append_metrics(
                        {"step": step, **asdict(learned), "seconds": time.perf_counter() - began}
                    )
                    updated(1)
                    if (step - start) % self._course.recipe.teach.loss_every == 0 and step not in quarters:
                        await self._watch(step, lesson.name)
                    if step in quarters:
                        latest = await self._saves.checkpoint(step, latest)
                        with self._stop.allowed():
                            await self._measure(latest)
                    elif self._stop.signals or self._saves.state_is_due(step):
                        await self._saves.state(step)
                    if self._stop.signals:
                        raise KeyboardInterrupt
        with self._stop.allowed():
            await read_cross(self._course, run, learner.call, latest)

    async def _measure(self, at: Checkpoint) -> None:
        """Whatever the run lacks of this checkpoint, which the learner holds."""
        watched = {line["lesson"] for line in self._run.metrics("panel-losses") if line["step"] == at.step}
        spans, everything = self._course.spans, self._course.recipe.teach.read == "all"
        ended = next((lesson.name for lesson, _, end in spans if end == at.step), None)
        is_last = at.step == spans[-1][2]
        current = {lesson.name for lesson, start, end in spans if start <= at.step <= end}
        for name in panels(self._course.lessons):
            if name not in watched and (everything or at.step == 0 or is_last or name in current):
                await self._watch(at.step, name)
        for name, panel in self._course.panels.items():
            due = everything and (ended or name == SENTINEL)
            if (due or is_last or name == ended) and not self._run.samples_file(name, at.step).exists():
                rows = await self._reader.read(panel, at, anew=is_last and name != SENTINEL)
                if is_last or name == ended:
                    self._tell(f"After {ended}", name, rows)

    async def _watch(self, step: int, name: str) -> None:
        rows = panels(self._course.lessons)[name][:_WATCHED_ROWS]
        loss = fmean(await self._learner.call("losses", list(map(example_of, rows))))
        self._run.append_metrics({"step": step, "lesson": name, "loss": loss}, "panel-losses")

    def _tell(self, when: str, name: str, rows: list[dict[str, object]]) -> None:
        self._learner.made_progress()
        _log.info(
            "%s: %s has %d of %d right.", when, name, sum(bool(row["correct"]) for row in rows), len(rows)
        )
