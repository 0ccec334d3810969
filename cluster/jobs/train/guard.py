"""The regression guard: it tests the policy on its benchmarks while training waits, and says what to do."""

import asyncio
import logging
from dataclasses import asdict

from benchmarks.evaluation import Benchmark
from benchmarks.stats import guard as stats
from benchmarks.stats.evaluations import EvaluationSamples
from cluster.jobs.checkpoints import Digest
from cluster.jobs.run import Run
from cluster.jobs.train.evaluations import CheckpointEvaluations
from cluster.jobs.train.setup import TrainSetup
from sampling.run.guard_log import Action, GuardCheck, GuardLog
from sampling.run.manifest import Checkpoint

_log = logging.getLogger(__name__)


class RegressionGuard:
    """Compares the policy with the base model at each of its `steps`, and writes guard.jsonl."""

    def __init__(self, setup: TrainSetup, evaluations: CheckpointEvaluations, run: Run) -> None:
        assert setup.recipe.guard
        self._settings, self._benchmarks = setup.recipe.guard, setup.guarded
        self._evaluations, self._run, self._log = evaluations, run, GuardLog(run)
        self.steps = self._settings.steps(setup.steps)
        self._level = stats.level_per_check(len(self.steps) * len(self._benchmarks))

    async def measure_base(self, base: Checkpoint) -> None:
        """Sample the base model, which the engines must hold, and say how large a drop would be caught."""
        await self._evaluations.evaluate_for_guard(base.step, base.digest)
        for benchmark in self._benchmarks:
            sampled, is_sampled = self._samples(benchmark, 0), benchmark.sampling.temperature > 0
            rates, samples = sampled.scores(0).means, int(sampled.samples.min())
            drop = stats.detectable_drop(rates, samples, is_sampled, self._settings.tolerance, self._level)
            start = f"{benchmark.name} starts at {rates.mean():.1%}"
            if drop < rates.mean():
                about = "about" if is_sampled else "at best"
                _log.info(
                    f"Guard: {start}, and a check would catch a drop of {about} {100 * drop:.0f} points."
                )
            else:
                _log.warning(
                    f"The guard might miss even a total loss: {start}, and it takes a drop of about "
                    f"{100 * drop:.0f} points. Give it more problems or samples, or easier problems."
                )

    async def check(self, step: int, digest: Digest, newest_checkpoint: int) -> Action:
        """Test the weights that the engines hold. If they pass, `newest_checkpoint` becomes the good one."""
        attempt = self._log.rollbacks()
        for check in self._log.checks():
            if (check.step, check.attempt) == (step, attempt):  # made before the run was resumed
                return "warn" if self._settings.on_regression == "warn" else check.action
        await self._evaluations.evaluate_for_guard(step, digest)
        results = {benchmark.name: self._compare_with_base(benchmark, step) for benchmark in self._benchmarks}
        if (action := self._action(results)) == "rollback":
            # The log must not reach a URL before what it says to return to.
            await asyncio.to_thread(self._run.copy.flush)
        good = newest_checkpoint if action == "pass" else self._log.last_good_step()
        figures = {name: asdict(result) for name, result in results.items()}
        check = GuardCheck(step, attempt, action, good, self._level, figures)
        self._log.add(check)
        _log.log(logging.INFO if action == "pass" else logging.WARNING, check.sentence())
        return action

    def _action(self, results: dict[str, stats.GuardResult]) -> Action:
        if not any(result.regressed for result in results.values()):
            return "pass"
        wanted = self._settings.on_regression
        return (
            "stop" if wanted == "rollback" and self._log.rollbacks() >= self._settings.rollbacks else wanted
        )

    def _compare_with_base(self, benchmark: Benchmark, step: int) -> stats.GuardResult:
        base, now = self._samples(benchmark, 0), self._samples(benchmark, step)
        before, after = base.scores(0).means, now.scores(0).means
        return stats.check_for_drop(before, after, base.problems.group, self._settings.tolerance, self._level)

    def _samples(self, benchmark: Benchmark, step: int) -> EvaluationSamples:
        return stats.read_evaluation(self._run.samples_file(benchmark.name, step, "guard"))
