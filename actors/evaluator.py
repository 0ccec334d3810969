"""The evaluator: samples a checkpoint on the benchmarks, into the samples table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import ray

from actors.teams import Samplers
from benchmarks.evaluation import Benchmark, sample_rows
from sampling.records.checkpoint import Checkpoint
from sampling.records.run import Shelf

# Samples that each engine gets at a time: enough to keep it busy, and few enough to show progress.
_BATCH_SAMPLES = {"cpu": 256, "cuda": 4096}


@dataclass(frozen=True)
class Headway:
    """How far one benchmark has got on one checkpoint, in problems. `accuracy` is of those done."""

    benchmark: str
    step: int
    done: int
    total: int
    accuracy: float


class Evaluator:
    """It drives engines that are either its own or borrowed from training."""

    def __init__(self, samplers: Samplers, store: ray.actor.ActorHandle, run: str, device: str) -> None:
        self._samplers, self._store, self._run = samplers, store, run
        self._batch_samples = _BATCH_SAMPLES[device] * len(samplers.workers)

    def evaluate(
        self, checkpoint: Checkpoint, benchmarks: Sequence[Benchmark], load: bool, shelf: Shelf = "samples"
    ) -> Iterator[Headway]:
        """`load` is false where the engines already hold this checkpoint."""
        if load:
            self._samplers.load_checkpoint(self._store, checkpoint.step)
        for benchmark in benchmarks:
            yield from self._sample(checkpoint, benchmark, shelf)

    def _sample(self, checkpoint: Checkpoint, benchmark: Benchmark, shelf: Shelf) -> Iterator[Headway]:
        size, total = max(1, self._batch_samples // benchmark.sampling.samples), len(benchmark.prompts)
        tables = []
        for start in range(0, total, size):
            prompts = benchmark.prompts[start : start + size]
            seeds = [benchmark.seed_for(prompt, checkpoint.step) for prompt in prompts]
            for rollouts in ray.get(self._samplers.sample(prompts, seeds, benchmark.sampling)):
                tables.append(sample_rows(benchmark, self._run, checkpoint, rollouts))
            table, done = pa.concat_tables(tables), start + len(prompts)
            if done == total:
                ray.get(self._store.write_samples.remote(benchmark.name, checkpoint.step, table, shelf))
            yield Headway(benchmark.name, checkpoint.step, done, total, pc.mean(table["correct"]).as_py())
