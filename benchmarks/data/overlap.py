"""Finding benchmark problems that training would see."""

from collections.abc import Iterable

from sampling.records.problem import Problem


def shared_prompts(train: Iterable[Problem], benchmark: Iterable[Problem]) -> list[Problem]:
    """The benchmark's problems whose prompt is also a training prompt, whitespace aside.

    A chat is compared by its messages less the system's, so it matches the same question given as text.
    """
    seen = {_wording(problem) for problem in train}
    return [problem for problem in benchmark if _wording(problem) in seen]


def _wording(problem: Problem) -> str:
    prompt = problem.prompt
    text = prompt if isinstance(prompt, str) else " ".join(m.content for m in prompt if m.role != "system")
    return " ".join(text.split())
