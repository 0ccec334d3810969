"""A problem and one completion, as a user's reward function sees them."""

from collections.abc import Sequence

from rewards.custom import Case
from sampling.records.problem import Problem


def reward_case(problem: Problem, completion: str, token_ids: Sequence[int]) -> Case:
    prompt = (
        problem.prompt
        if isinstance(problem.prompt, str)
        else [message.as_dict() for message in problem.prompt]
    )
    columns = {"id": problem.id, **problem.meta}
    return Case(f"problem {problem.id}", prompt, completion, problem.gold, columns, token_ids)
