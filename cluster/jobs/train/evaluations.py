"""Sampling checkpoints on the benchmarks, into the samples table."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from queue import SimpleQueue

import ray

from actors.failures import again_if_lost
from actors.teams.samplers import Samplers, Shard
from benchmarks.evaluation import Benchmark
from cluster.jobs.train.actors import Actors
from cluster.jobs.train.step_log import Headway, Progress
from sampling.run.checkpoint import Checkpoint
from sampling.run.directory import RunDirectory, SampleDir


class Evaluations:
    """Training waits for an evaluation that borrows its engines, and not for one that has its own."""

    def __init__(
        self, actors: Actors, benchmarks: Sequence[Benchmark], run: RunDirectory, progress: Progress
    ) -> None:
        self.borrowing = bool(benchmarks) and not actors.evaluators
        self._actors, self._benchmarks, self._run, self._progress = actors, benchmarks, run, progress
        self._threads = actors.threads(len(actors.evaluators) or 1)
        self._pending: dict[Checkpoint, Future[None]] = {}
        self._free: SimpleQueue[Samplers] = SimpleQueue()
        for team in actors.evaluators:
            self._free.put(team)

    def submit(self, checkpoint: Checkpoint, in_rollout_engines: bool = False) -> None:
        """Sample whatever the samples table lacks for this checkpoint. Step 0 must come first.

        One that is not `in_rollout_engines` must have been committed, unless it is step 0.
        """
        if checkpoint in self._pending or not self._missing(checkpoint, self._benchmarks, "samples"):
            return
        if self.borrowing:
            self._evaluate(self._actors.samplers, checkpoint, load=not in_rollout_engines)
        else:
            self._pending[checkpoint] = self._threads.submit(self._on_own_engine, checkpoint)

    def check(self, wait: bool = False) -> None:
        """Raise what has gone wrong with an evaluation on its own engine."""
        for team in self._actors.evaluators:
            team.crew.is_needed = wait and bool(self._pending)
        for checkpoint, evaluation in list(self._pending.items()):
            if wait or evaluation.done():
                self._pending.pop(checkpoint).result()

    def look(self, model: Checkpoint, benchmarks: Sequence[Benchmark]) -> None:
        """For the guard. The rollout engines must hold `model`."""
        with self._progress.doing(f"The guard is looking at step {model.step}", announce=False):
            again_if_lost(partial(self._sample, self._actors.samplers, model, benchmarks, "guard"))

    def _on_own_engine(self, checkpoint: Checkpoint) -> None:
        team = self._free.get()
        try:
            self._evaluate(team, checkpoint, load=True)
        finally:
            self._free.put(team)

    def _evaluate(self, team: Samplers, checkpoint: Checkpoint, load: bool) -> None:
        with self._progress.doing(f"Evaluating step {checkpoint.step}", announce=False):
            if load and checkpoint.step:
                team.load_checkpoint(self._actors.store, checkpoint.step)
            again_if_lost(partial(self._sample, team, checkpoint, self._benchmarks, "samples"))

    def _missing(
        self, model: Checkpoint, benchmarks: Sequence[Benchmark], shelf: SampleDir
    ) -> list[Benchmark]:
        return [own for own in benchmarks if not self._run.samples_file(own.name, model.step, shelf).exists()]

    def _sample(
        self, team: Samplers, model: Checkpoint, benchmarks: Sequence[Benchmark], shelf: SampleDir
    ) -> None:
        """Sample the missing benchmarks side by side, so that engines do not idle as each one ends.

        Those that are sampled alike share the engines' batches, and the others queue right behind them.
        """
        alike: dict[object, list[Benchmark]] = {}
        for benchmark in self._missing(model, benchmarks, shelf):
            alike.setdefault((benchmark.sampling, bool(benchmark.prompts[0].options)), []).append(benchmark)
        asked = []
        for group in alike.values():
            prompts = [prompt for benchmark in group for prompt in benchmark.prompts]
            seeds = [benchmark.seed_for(p, model.step) for benchmark in group for p in benchmark.prompts]
            asked.append((group, team.sample(prompts, seeds, group[0].sampling)))
        for group, shards in asked:
            self._collect(group, shards, model, shelf, len(team.crew.members))

    def _collect(
        self,
        group: Sequence[Benchmark],
        shards: list[Future[Shard]],
        model: Checkpoint,
        shelf: SampleDir,
        engines: int,
    ) -> None:
        """Write each benchmark's samples as its last shard arrives.

        The shards hold the group's prompts in order, so one shard may end a benchmark and begin the next.
        """
        evaluator = self._actors.evaluator
        shard, used = shards.pop(0).result(), 0
        for benchmark in group:
            heading, total = replace(benchmark, prompts=()), len(benchmark.prompts)
            tables, done, right = [], 0, 0
            while done < total:
                if used == shard.prompts:
                    shard, used = shards.pop(0).result(), 0
                taken = min(shard.prompts - used, total - done)
                table, correct = evaluator.tabulate.options(num_returns=2).remote(
                    heading, model, shard.rollouts, slice(used, used + taken)
                )
                tables.append(table)
                used, done, right = used + taken, done + taken, right + ray.get(correct)
                if done == total:
                    ray.get(evaluator.write_samples.remote(benchmark.name, model.step, shelf, *tables))
                if done == total or len(shards) % engines == 0:
                    accuracy = right / (done * benchmark.sampling.samples)
                    self._progress.evaluated(
                        Headway(benchmark.name, model.step, done, total, accuracy), shelf
                    )
