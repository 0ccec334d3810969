"""The grader actor."""

from dataclasses import replace

from rewards.grading import Grade, grade_all, read_answer
from sampling.records.metrics import Outcome
from sampling.records.rollout import Rollout


class Grader:
    def grade(self, rollouts: list[Rollout]) -> list[Rollout]:
        """Grades with each problem's built-in grader. With no gold, a grade holds the answer and is wrong."""
        grades = iter(
            grade_all(
                (text, problem.gold, problem.grader)
                for rollout in rollouts
                if (problem := rollout.prompt.problem).gold is not None
                for text in _texts(rollout)
            )
        )

        def next_grade(rollout: Rollout, text: str) -> Grade:
            problem = rollout.prompt.problem
            if problem.gold is None:
                return Grade(read_answer(text, problem.grader), False, 0.0, "ok")
            return next(grades)

        return [replace(r, grades=tuple(next_grade(r, text) for text in _texts(r))) for r in rollouts]

    def outcome(self, *shards: list[Rollout]) -> Outcome:
        """The step's figures, worked out here so that no rollout has to visit the driver."""
        return Outcome.of([rollout for shard in shards for rollout in shard])


def _texts(rollout: Rollout) -> list[str]:
    # Some chat templates open the reasoning themselves. A box inside it is still no answer.
    opening = "<think>" if rollout.prompt.text.rstrip().endswith("<think>") else ""
    return [opening + completion.text for completion in rollout.completions]
