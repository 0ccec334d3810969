"""The rollout recorder, which reads a step's rollouts so that their tokens need not visit the driver.

It lives beside the driver. It holds nothing, and each call may be made twice, so Ray can restart it.
"""

from itertools import chain
from pathlib import Path

from benchmarks.evaluation import completion_columns, grade_columns
from sampling.run.directory import RunDirectory
from sampling.run.metrics import RolloutMetrics
from sampling.types import TrajectoryGroup


class RolloutRecorder:
    """Sums up rollout groups for the metrics, and saves them as text in the run directory."""

    def __init__(self, path: Path) -> None:
        self._run = RunDirectory(path)

    def summarise(self, *batches: list[TrajectoryGroup]) -> RolloutMetrics:
        """Return the rewards and rates of all the batches together."""
        return RolloutMetrics.of(list(chain(*batches)))

    def write(self, step: int, *batches: list[TrajectoryGroup]) -> None:
        """Write the step's file in `rollouts/`, with a line for each episode."""
        rows = (
            {"id": group.prompt.problem.id, "prompt": group.prompt.text, "gold": group.prompt.problem.gold}
            | completion_columns(completion)
            | group.prompt.format_column(completion.text)
            | grade_columns(grade)
            for group in chain(*batches)
            for completion, grade in zip(group.completions, group.grades, strict=True)
        )
        self._run.write_rollouts(step, rows)
