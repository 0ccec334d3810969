"""The grader actor."""

from collections.abc import Iterable
from functools import cached_property
from itertools import islice

from rewards.custom import Rewarder, RewardMix
from rewards.grading import Grade, grade_all, read_answer
from rewards.user_code import RewardError
from sampling.records.errors import UsageError
from sampling.run.cases import reward_case
from sampling.types import TrajectoryGroup


class Grader:
    def __init__(self, mix: RewardMix | None = None) -> None:
        self._mix = mix or RewardMix()

    def grade(self, rollouts: list[TrajectoryGroup]) -> list[TrajectoryGroup]:
        """Grades with each problem's built-in grader. With no gold, a grade holds the answer and is wrong."""
        replies = [
            (r.prompt.reply(c.text), r.prompt.problem, r.prompt.text) for r in rollouts for c in r.completions
        ]
        graded = iter(
            grade_all((text, p.gold, p.grader, asked) for text, p, asked in replies if p.gold is not None)
        )
        grades = (
            Grade(read_answer(text, p.grader, asked), False, 0.0, "ok") if p.gold is None else next(graded)
            for text, p, asked in replies
        )
        return _with_grades(rollouts, grades)

    def reward(self, rollouts: list[TrajectoryGroup]) -> list[TrajectoryGroup]:
        """Grades for training, with the recipe's own rewards mixed in."""
        rollouts = self.grade(rollouts)
        if not self._mix.functions:
            return rollouts
        cases = [
            reward_case(r.prompt.problem, r.prompt.plain_reply(c.text), c.token_ids.tolist())
            for r in rollouts
            for c in r.completions
        ]
        try:
            grades = self._rewarder.rewarded(cases, [grade for r in rollouts for grade in r.grades])
        except RewardError as error:
            raise UsageError(str(error)) from None
        return _with_grades(rollouts, grades)

    @cached_property
    def _rewarder(self) -> Rewarder:
        return Rewarder(self._mix)


def _with_grades(rollouts: list[TrajectoryGroup], grades: Iterable[Grade]) -> list[TrajectoryGroup]:
    rest = iter(grades)
    return [rollout.with_grades(islice(rest, len(rollout.trajectories))) for rollout in rollouts]
