"""Handing checkpoints to the evaluators."""

from collections.abc import Sequence
from itertools import cycle

import ray

from benchmarks.evaluation import Benchmark
from cluster.launch import Actors
from cluster.progress import Progress
from sampling.records.checkpoint import Checkpoint
from sampling.records.run import RunDirectory, Shelf


class Evaluations:
    """Training waits for an evaluator that borrows its engines, and not for those that have their own."""

    def __init__(
        self, actors: Actors, benchmarks: Sequence[Benchmark], run: RunDirectory, progress: Progress
    ) -> None:
        self._evaluators, self._borrowing = cycle(actors.evaluators), actors.borrowing
        self._benchmarks, self._run, self._progress = benchmarks, run, progress
        self._pending: list[tuple[Checkpoint, ray.ObjectRefGenerator]] = []

    def submit(self, checkpoint: Checkpoint, in_rollout_engines: bool) -> None:
        """Sample whatever the samples table lacks for this checkpoint. Step 0 must come first."""
        missing = [
            b for b in self._benchmarks if not self._run.samples_file(b.name, checkpoint.step).exists()
        ]
        if missing:
            load = not in_rollout_engines if self._borrowing else checkpoint.step > 0
            self._pending.append(
                (checkpoint, next(self._evaluators).evaluate.remote(checkpoint, missing, load))
            )
        while self._pending and (
            self._borrowing or ray.wait([self._pending[0][1].completed()], timeout=0)[0]
        ):
            self._follow(*self._pending.pop(0))

    def finish(self) -> None:
        while self._pending:
            self._follow(*self._pending.pop(0))

    def _follow(self, checkpoint: Checkpoint, headways: ray.ObjectRefGenerator) -> None:
        follow(headways, f"Evaluating step {checkpoint.step}", self._progress)


def follow(headways: ray.ObjectRefGenerator, what: str, progress: Progress, shelf: Shelf = "samples") -> None:
    with progress.doing(what, announce=False):
        for headway in headways:
            progress.evaluated(ray.get(headway), shelf)
