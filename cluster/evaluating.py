"""Sampling checkpoints on the benchmarks, into the samples table."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from queue import SimpleQueue

import ray

from actors.failures import again_if_lost
from actors.teams.samplers import Samplers
from benchmarks.evaluation import Benchmark
from cluster.launch import Actors
from cluster.progress import Headway, Progress
from sampling.records.checkpoint import Checkpoint
from sampling.records.run import RunDirectory, Shelf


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
            for benchmark in self._missing(model, benchmarks, "guard"):
                again_if_lost(partial(self._sample, self._actors.samplers, model, benchmark, "guard"))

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
            for benchmark in self._missing(checkpoint, self._benchmarks, "samples"):
                again_if_lost(partial(self._sample, team, checkpoint, benchmark, "samples"))

    def _missing(self, model: Checkpoint, benchmarks: Sequence[Benchmark], shelf: Shelf) -> list[Benchmark]:
        return [own for own in benchmarks if not self._run.samples_file(own.name, model.step, shelf).exists()]

    def _sample(self, team: Samplers, model: Checkpoint, benchmark: Benchmark, shelf: Shelf) -> None:
        evaluator, total = self._actors.evaluator, len(benchmark.prompts)
        seeds = [benchmark.seed_for(prompt, model.step) for prompt in benchmark.prompts]
        shards, heading = (
            team.sample(benchmark.prompts, seeds, benchmark.sampling),
            replace(benchmark, prompts=()),
        )
        tables, done, right = [], 0, 0
        while shards:
            shard = shards.pop(0).result()
            tables.append(evaluator.tabulate.remote(heading, model, shard.rollouts))
            done, right = done + shard.prompts, right + shard.right
            if done == total:
                ray.get(evaluator.write_samples.remote(benchmark.name, model.step, shelf, *tables))
            if len(shards) % len(team.crew.members) == 0:
                accuracy = right / (done * benchmark.sampling.samples)
                self._progress.evaluated(Headway(benchmark.name, model.step, done, total, accuracy), shelf)
