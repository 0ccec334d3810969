"""The teaching loop: one update for each example, with checkpoints and panels at each quarter of a lesson."""

import logging
import time
from contextlib import suppress
from dataclasses import asdict
from statistics import fmean

from ray.exceptions import RayError

from actors.engine_pool import EnginePool
from actors.learner_group import LearnerGroup
from actors.supervisor import ActorReplaced
from benchmarks.data.sources import SENTINEL
from cluster.jobs.checkpoints import CheckpointManager
from cluster.jobs.progress import counting
from cluster.jobs.resuming import base_model
from cluster.jobs.run import Run
from cluster.jobs.shutdown import GracefulShutdown
from cluster.jobs.teach.curriculum import Curriculum
from cluster.jobs.teach.lessons import LoadedLesson, example_of, panels
from cluster.jobs.teach.panels import PanelReader
from sampling.run.manifest import Checkpoint, read_manifest

_log = logging.getLogger(__name__)

# The loss is followed on so many of a panel's rows.
_LOSS_ROWS = 8


class TeachingLoop:
    """Teaches a curriculum from the run's last saved state. The `engine` lives in the learner's actor."""

    def __init__(
        self, curriculum: Curriculum, learner: LearnerGroup, engine: EnginePool, run: Run, device: str
    ) -> None:
        self._curriculum, self._learner, self._run = curriculum, learner, run
        self._shutdown = GracefulShutdown()
        self._reader = PanelReader(curriculum, learner, engine, run, device)
        self._checkpoints = CheckpointManager(curriculum.recipe.checkpoints, learner, run, self._commit)

    async def run(self) -> None:
        """Teach to the end of the last lesson, going back to the last saved state if the learner fails."""
        with self._shutdown.listening():
            while True:
                try:
                    with suppress(ActorReplaced):  # the pool met the failure first, and has seen to it
                        return await self._teach()
                except RayError as error:
                    self._learner.ranks.retire(error)

    async def _teach(self) -> None:
        with self._shutdown.interruptible():
            await self._learner.start()
            base = base_model(self._run, (await self._learner.call("base")).digest)
            saved, latest = await self._go_back(base)
            for name in self._curriculum.panels:
                if not self._run.samples_file(name, 0).exists():
                    await self._read_panel(name, base, "Before teaching")
            if latest.step == saved:
                await self._measure(latest)
        for lesson, start, end in self._curriculum.spans:
            latest = await self._teach_lesson(lesson, start, range(max(start, saved) + 1, end + 1)) or latest
        with self._shutdown.interruptible():
            await self._reader.read_cross_panel(latest)

    async def _teach_lesson(self, lesson: LoadedLesson, start: int, steps: range) -> Checkpoint | None:
        """Take these steps of a lesson that begins after step `start`, and return its last checkpoint."""
        quarters, checkpoint = {start + len(lesson.rows) * quarter // 4 for quarter in (1, 2, 3, 4)}, None
        with counting(f"updates of {lesson.name}", len(steps)) as on_progress:
            for step in steps:
                began, topic = time.perf_counter(), lesson.topic if step == start + 1 else None
                learned = await self._learner.call("learn", lesson.examples[step - start - 1], topic)
                self._run.append_metrics(
                    {"step": step, **asdict(learned), "seconds": time.perf_counter() - began}
                )
                on_progress(1)
                if step in quarters:
                    checkpoint = Checkpoint(step, await self._learner.call("digest"))
                    await self._checkpoints.save_checkpoint(step, checkpoint.digest)
                    await self._checkpoints.wait()
                    with self._shutdown.interruptible():
                        await self._measure(checkpoint)
                    continue
                if (step - start) % self._curriculum.recipe.teach.loss_every == 0:
                    await self._log_panel_loss(step, lesson.name)
                if (is_stopping := self._shutdown.signals) or self._checkpoints.state_is_due(step):
                    await self._checkpoints.save_state(step)
                    await self._checkpoints.wait()
                if is_stopping:
                    raise KeyboardInterrupt
        return checkpoint

    async def _measure(self, checkpoint: Checkpoint) -> None:
        """Read the losses and panels that are still due at the checkpoint that the learner holds."""
        step, spans = checkpoint.step, self._curriculum.spans
        reads_all, is_last = self._curriculum.recipe.teach.read == "all", step == spans[-1][2]
        ended = next((lesson.name for lesson, _, end in spans if end == step), None)
        current = {lesson.name for lesson, start, end in spans if start <= step <= end}
        logged = {line["lesson"] for line in self._run.metrics("panel-losses") if line["step"] == step}
        for name in panels(self._curriculum.lessons):
            if name not in logged and (reads_all or step == 0 or is_last or name in current):
                await self._log_panel_loss(step, name)
        for name in self._curriculum.panels:
            is_headline = is_last or name == ended
            is_due = is_headline or (reads_all and (ended or name == SENTINEL))
            if is_due and not self._run.samples_file(name, step).exists():
                when = f"After {ended}" if is_headline else None
                await self._read_panel(name, checkpoint, when, reuse=not is_last or name == SENTINEL)

    async def _read_panel(
        self, name: str, checkpoint: Checkpoint, when: str | None, reuse: bool = True
    ) -> None:
        correct = await self._reader.read(name, checkpoint, reuse)
        if when:
            _log.info("%s: %s has %d of %d right.", when, name, sum(correct), len(correct))

    async def _log_panel_loss(self, step: int, name: str) -> None:
        rows = panels(self._curriculum.lessons)[name][:_LOSS_ROWS]
        loss = fmean(await self._learner.call("losses", list(map(example_of, rows))))
        self._run.append_metrics({"step": step, "lesson": name, "loss": loss}, "panel-losses")

    async def _go_back(self, base: Checkpoint) -> tuple[int, Checkpoint]:
        """Drop all since the last saved state and restore that. Returns its step, and the last checkpoint."""
        run = self._run
        run.rewind()
        step = run.saved_step()
        run.keep_metrics(lambda line: step > 0 and line["step"] <= step, "panel-losses")
        run.drop_samples(lambda _, sampled_step: sampled_step > step)
        if step:
            await self._learner.restore(step)
        _, trainable = await self._learner.call("describe")
        lineage = [entry for entry in run.lineage() if entry["step"] <= step]
        run.update_info(lineage=lineage, trainable=trainable)
        # It counts even if its folder has been deleted.
        latest = Checkpoint(lineage[-1]["step"], lineage[-1]["digest"]) if lineage else base
        self._checkpoints.go_on_from(latest)
        return step, latest

    async def _commit(self, step: int, checkpoint: Checkpoint | None) -> None:
        """Record a save that has arrived. The loop waits for this, so the learner still holds that step."""
        run, keep = self._run, self._curriculum.recipe.checkpoints.keep
        if checkpoint:
            lineage = run.lineage()
            _link_unchanged_adapters(run, step, lineage[-1]["step"] if lineage else 0)
            experts, trainable = await self._learner.call("describe")
            adapters = {expert.adapter: expert.digest for expert in experts}
            run.update_info(
                lineage=[*lineage, asdict(checkpoint) | {"trainable": trainable, "adapters": adapters}]
            )
        run.commit(step)
        self._learner.ranks.made_progress()
        for old in run.checkpoints()[:-keep] if checkpoint and keep else ():
            run.discard("checkpoints", old.step)


def _link_unchanged_adapters(run: Run, step: int, earlier: int) -> None:
    """Make a checkpoint's idle adapters take no more room, where the disk has hard links."""
    if run.copy.url:
        return
    new, old = run.folder("checkpoints", step), run.folder("checkpoints", earlier)
    old_files = read_manifest(old).get("files", {})
    for name, file in read_manifest(new)["files"].items():
        if name.endswith(".safetensors") and old_files.get(name) == file:
            with suppress(OSError):
                (link := new / ".link.partial").hardlink_to(old / name)
                link.replace(new / name)
