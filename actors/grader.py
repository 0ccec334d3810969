"""The grader actor."""

from dataclasses import replace

from rewards.grading import grade
from sampling.records.metrics import Outcome
from sampling.records.rollout import Rollout


class Grader:
    def grade(self, rollouts: list[Rollout]) -> list[Rollout]:
        return [graded(rollout) for rollout in rollouts]

    def outcome(self, *shards: list[Rollout]) -> Outcome:
        """The step's figures, worked out here so that no rollout has to visit the driver."""
        return Outcome.of([rollout for shard in shards for rollout in shard])


def graded(rollout: Rollout) -> Rollout:
    problem = rollout.prompt.problem
    if problem.gold is None:
        raise ValueError(f"Problem {problem.id} has no gold to grade against")
    # Some chat templates open the reasoning themselves. A box inside it is still no answer.
    opening = "<think>" if rollout.prompt.text.rstrip().endswith("<think>") else ""
    grades = (
        grade(opening + completion.text, problem.gold, problem.grader) for completion in rollout.completions
    )
    return replace(rollout, grades=tuple(grades))
