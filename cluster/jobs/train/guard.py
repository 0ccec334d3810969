"""The guard: it looks at its benchmarks while training waits, and says what to do."""

import logging
from dataclasses import asdict

from benchmarks.evaluation import Benchmark
from benchmarks.stats import guard as test
from benchmarks.stats.evaluations import Evaluation
from cluster.jobs.shutdown import GracefulShutdown
from cluster.jobs.train.evaluations import Evaluations
from cluster.jobs.train.setup import TrainSetup
from sampling.run.checkpoint import Checkpoint
from sampling.run.directory import RunDirectory
from sampling.run.looks import Action, GuardCheck, GuardLog
from sampling.run.remote.copy import WorkingCopy

_log = logging.getLogger(__name__)


class Watch:
    def __init__(
        self, prepared: TrainSetup, evaluations: Evaluations, copy: WorkingCopy, stop: GracefulShutdown
    ) -> None:
        assert prepared.recipe.guard
        self._guard, self._benchmarks = prepared.recipe.guard, prepared.guarded
        self._evaluations, self._copy, self._stop = evaluations, copy, stop
        self._run = RunDirectory(copy.path)
        self._log = GuardLog(self._run)
        self.steps = self._guard.steps(prepared.steps)
        self._level = test.look_level(len(self.steps) * len(self._benchmarks))

    def begin(self, base: Checkpoint) -> None:
        """The engines must hold the base model."""
        self._evaluations.look(base, self._benchmarks)
        for benchmark in self._benchmarks:
            sampled, sampling = self._evaluation(benchmark, 0), benchmark.sampling
            rates, samples = sampled.scores(0).means, int(sampled.samples.min())
            drop = test.detectable_drop(
                rates, samples, sampling.temperature > 0, self._guard.tolerance, self._level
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

    def look(self, model: Checkpoint, newest: int) -> Action:
        """The engines must hold `model`. `newest` is the checkpoint that becomes good if it passes."""
        attempt = self._log.rollbacks()
        for look in self._log.looks():
            if (look.step, look.attempt) == (model.step, attempt):  # taken before the run was resumed
                return "warn" if self._guard.on_regression == "warn" else look.action
        with self._stop.allowed():
            self._evaluations.look(model, self._benchmarks)
        readings = {benchmark.name: self._read(benchmark, model.step) for benchmark in self._benchmarks}
        if (action := self._action(readings)) == "rollback":
            self._copy.flush()  # the log must not reach a URL before what it says to return to
        good = newest if action == "pass" else self._log.good()
        figures = {name: asdict(own) for name, own in readings.items()}
        look = GuardCheck(model.step, attempt, action, good, self._level, figures)
        self._log.add(look)
        _log.log(logging.INFO if action == "pass" else logging.WARNING, look.sentence())
        return action

    def _action(self, readings: dict[str, test.GuardResult]) -> Action:
        if not any(own.regressed for own in readings.values()):
            return "pass"
        spent = self._guard.on_regression == "rollback" and self._log.rollbacks() >= self._guard.rollbacks
        return "stop" if spent else self._guard.on_regression

    def _read(self, benchmark: Benchmark, step: int) -> test.GuardResult:
        base, now = self._evaluation(benchmark, 0), self._evaluation(benchmark, step)
        before, after = base.scores(0).means, now.scores(0).means
        return test.read(before, after, base.problems.group, self._guard.tolerance, self._level)

    def _evaluation(self, benchmark: Benchmark, step: int) -> Evaluation:
        return test.read_evaluation(self._run.samples_file(benchmark.name, step, "guard"))
