"""Which checkpoint is the best, and which are no longer needed."""

import pyarrow.compute as pc
import pyarrow.parquet as pq

from cluster.recipes.schema import Recipe
from sampling.run.directory import RunDirectory
from sampling.run.looks import GuardLog


def tidy_checkpoints(recipe: Recipe, run: RunDirectory) -> None:
    """A checkpoint stays until it has been evaluated, and for as long as the guard may return to it."""
    steps = [checkpoint.step for checkpoint in run.checkpoints()]
    evaluated = [s for s in steps if all(run.samples_file(n, s).exists() for n in recipe.eval.benchmarks)]
    best = None
    if name := recipe.checkpoints.best:
        # Of equals, the later.
        best = max(reversed(evaluated), key=lambda step: _accuracy(run, name, step), default=None)
        run.update_info(best=best)
    if recipe.checkpoints.keep:
        for step in set(evaluated) - {*steps[-recipe.checkpoints.keep :], best, GuardLog(run).good()}:
            run.discard("checkpoints", step)


def _accuracy(run: RunDirectory, benchmark: str, step: int) -> float:
    return pc.mean(pq.read_table(run.samples_file(benchmark, step), columns=["correct"])["correct"]).as_py()
