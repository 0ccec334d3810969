"""The evaluator: turns graded rollouts into figures and tables, so that none has to visit the driver.

It lives beside the driver. It holds nothing, and each call may be made twice, so Ray can restart it.
"""

from itertools import chain
from pathlib import Path

import pyarrow as pa

from benchmarks.evaluation import Benchmark, completion_columns, grade_columns, sample_rows
from sampling.run.checkpoint import Checkpoint
from sampling.run.directory import RunDirectory, SampleDir
from sampling.run.metrics import RolloutMetrics
from sampling.types import TrajectoryGroup


class Evaluator:
    def __init__(self, path: Path) -> None:
        self._run = RunDirectory(path)

    def outcome(self, *shards: list[TrajectoryGroup]) -> RolloutMetrics:
        return RolloutMetrics.of(list(chain(*shards)))

    def tabulate(
        self, benchmark: Benchmark, checkpoint: Checkpoint, rollouts: list[TrajectoryGroup], part: slice
    ) -> tuple[pa.Table, int]:
        """Return the samples of this benchmark's `part` of the rollouts, and how many are right."""
        right = sum(grade.correct for rollout in rollouts[part] for grade in rollout.grades)
        return sample_rows(benchmark, self._run.name(), checkpoint, rollouts[part]), right

    def write_samples(self, benchmark: str, step: int, shelf: SampleDir, *tables: pa.Table) -> None:
        self._run.write_samples(benchmark, step, pa.concat_tables(tables), shelf)

    def write_rollouts(self, step: int, *shards: list[TrajectoryGroup]) -> None:
        rows = (
            {
                "id": rollout.prompt.problem.id,
                "prompt": rollout.prompt.text,
                "gold": rollout.prompt.problem.gold,
            }
            | completion_columns(completion)
            | rollout.prompt.format_column(completion.text)
            | grade_columns(grade)
            for rollout in chain(*shards)
            for completion, grade in zip(rollout.completions, rollout.grades, strict=True)
        )
        self._run.write_rollouts(step, rows)
