"""The bridge from a problem to `rewards`, which lies below this package and does not know problems."""

from collections.abc import Sequence

from rewards.custom.mix import RewardCase
from sampling.records.problem import Problem


def reward_case(problem: Problem, completion: str, token_ids: Sequence[int]) -> RewardCase:
    """Return a problem and one completion of it as a user's reward function is given them."""
    prompt = (
        problem.prompt
        if isinstance(problem.prompt, str)
        else [message.as_dict() for message in problem.prompt]
    )
    columns = {"id": problem.id, **problem.meta}
    return RewardCase(f"problem {problem.id}", prompt, completion, problem.gold, columns, token_ids)
