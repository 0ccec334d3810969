"""The grader actor, which rewards rollouts on the node that sampled them."""

from collections.abc import Iterable
from functools import cached_property
from itertools import islice

from actors.heartbeat import waiting_for_others
from rewards.custom.mix import RewardManager, RewardMix
from rewards.custom.user_code import UserCodeError
from rewards.graders import Grade, grade_all, read_answer
from sampling.records.cases import reward_case
from sampling.records.errors import UsageError
from sampling.types import TrajectoryGroup


class Grader:
    """Rewards each episode by its problem's built-in grader, mixed with the user's functions."""

    def __init__(self, mix: RewardMix | None = None) -> None:
        self._mix = mix or RewardMix()

    def reward(self, groups: list[TrajectoryGroup]) -> list[TrajectoryGroup]:
        """Return the groups with their training rewards."""
        with waiting_for_others():  # graders and reward functions run in processes that have deadlines
            groups = self.grade(groups)
            return self._with_functions(groups) if self._mix.functions else groups

    def grade(self, groups: list[TrajectoryGroup]) -> list[TrajectoryGroup]:
        """Grade with the built-in graders alone. With no gold, a grade holds the answer and is wrong."""
        replies = [
            (group.prompt.reply(trajectory.text), group.prompt.problem, group.prompt.text)
            for group in groups
            for trajectory in group.trajectories
        ]
        graded = iter(
            grade_all(
                (reply, problem.gold, problem.grader, prompt)
                for reply, problem, prompt in replies
                if problem.gold is not None
            )
        )
        grades = (
            Grade(read_answer(reply, problem.grader, prompt), False, 0.0, "ok")
            if problem.gold is None
            else next(graded)
            for reply, problem, prompt in replies
        )
        return _with_grades(groups, grades)

    def _with_functions(self, groups: list[TrajectoryGroup]) -> list[TrajectoryGroup]:
        cases = [
            reward_case(group.prompt.problem, group.prompt.plain_reply(reply.text), reply.token_ids.tolist())
            for group in groups
            for reply in group.completions
        ]
        try:
            grades = self._manager.apply_to_grades(
                cases, [grade for group in groups for grade in group.grades]
            )
        except UserCodeError as error:
            raise UsageError(str(error)) from None
        return _with_grades(groups, grades)

    @cached_property
    def _manager(self) -> RewardManager:
        return RewardManager(self._mix)


def _with_grades(groups: list[TrajectoryGroup], grades: Iterable[Grade]) -> list[TrajectoryGroup]:
    rest = iter(grades)
    return [group.with_grades(islice(rest, len(group.trajectories))) for group in groups]
