"""The guard: it looks at its benchmarks while training waits, and says what to do."""

import logging
from collections.abc import Sequence
from dataclasses import asdict

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.evaluation import Benchmark
from benchmarks.stats import guard as test
from cluster.evaluating import follow
from cluster.launch import Actors
from cluster.progress import Progress
from cluster.recipes.evaluation import Guard
from sampling.records.checkpoint import Checkpoint
from sampling.records.looks import Action, GuardLog, Look
from sampling.records.run import RunDirectory

_log = logging.getLogger(__name__)


class Watch:
    def __init__(
        self,
        guard: Guard,
        benchmarks: Sequence[Benchmark],
        steps: int,
        actors: Actors,
        run: RunDirectory,
        progress: Progress,
    ) -> None:
        self.steps = guard.steps(steps)
        self._guard, self._benchmarks, self._actors, self._run = guard, benchmarks, actors, run
        self._progress, self._log = progress, GuardLog(run)
        self._level = test.look_level(len(self.steps) * len(benchmarks))

    def begin(self, base: Checkpoint) -> None:
        """The engines must hold the base model."""
        self._sample(base)
        for benchmark in self._benchmarks:
            rates, sampling = self._rates(benchmark, 0)["correct_mean"].to_numpy(), benchmark.sampling
            drop = test.detectable_drop(
                rates, sampling.samples, sampling.temperature > 0, self._guard.tolerance, self._level
            )
            start = f"{benchmark.name} starts at {rates.mean():.1%}"
            if drop < rates.mean():
                about = "about" if sampling.temperature else "at best"
                _log.info(
                    f"Guard: {start}, and a look would catch a drop of {about} {100 * drop:.0f} points."
                )
            else:
                _log.warning(
                    f"The guard might miss even a total loss: {start}, and it takes a drop of about "
                    f"{100 * drop:.0f} points. Give it more problems or samples, or easier problems."
                )

    def look(self, model: Checkpoint, newest: int) -> Look:
        """The engines must hold `model`. `newest` is the checkpoint that becomes good if it passes."""
        self._sample(model)
        readings = {benchmark.name: self._read(benchmark, model.step) for benchmark in self._benchmarks}
        attempt, action = self._log.rollbacks(), self._action(readings)
        good = newest if action == "pass" else self._log.good()
        figures = {name: asdict(own) for name, own in readings.items()}
        look = Look(model.step, attempt, action, good, self._level, figures)
        self._log.add(look)
        _log.log(logging.INFO if action == "pass" else logging.WARNING, look.sentence())
        return look

    def _action(self, readings: dict[str, test.Reading]) -> Action:
        if not any(own.regressed for own in readings.values()):
            return "pass"
        spent = self._guard.on_regression == "rollback" and self._log.rollbacks() >= self._guard.rollbacks
        return "stop" if spent else self._guard.on_regression

    def _read(self, benchmark: Benchmark, step: int) -> test.Reading:
        base, now = self._rates(benchmark, 0), self._rates(benchmark, step)
        before, after = (own["correct_mean"].to_numpy() for own in (base, now))
        return test.read(before, after, base["group"].to_numpy(), self._guard.tolerance, self._level)

    def _rates(self, benchmark: Benchmark, step: int) -> pa.Table:
        file = self._run.samples_file(benchmark.name, step, "guard")
        table = pq.read_table(file, columns=["problem_id", "group", "correct"])
        return table.group_by(["problem_id", "group"]).aggregate([("correct", "mean")]).sort_by("problem_id")

    def _sample(self, model: Checkpoint) -> None:
        run, lookout = self._run, self._actors.lookout
        if missing := [
            b for b in self._benchmarks if not run.samples_file(b.name, model.step, "guard").exists()
        ]:
            headways = lookout.evaluate.remote(model, missing, False, "guard")
            follow(headways, f"The guard is looking at step {model.step}", self._progress, "guard")
