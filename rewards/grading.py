"""Grading a completion against a gold, and comparing two answers with each other."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from rewards.boxed import extract_answer
from rewards.maths import same_maths
from rewards.symbolic_process import ComparisonError
from rewards.verdict import plain_text, same_verdict

Status = Literal["ok", "timeout", "error"]
# Takes an answer and a gold, and returns None where it ran out of time.
Grader = Callable[[str, str], bool | None]

GRADERS: Mapping[str, Grader] = {"verdict": same_verdict, "math": same_maths}


@dataclass(frozen=True)
class Grade:
    """What a completion answered, and its worth. Any status but `ok` is wrong, with reward 0."""

    answer: str | None
    correct: bool
    reward: float
    status: Status


def choose_grader(gold: str) -> str:
    """The grader that `auto` means for this gold: `verdict` for True, False, Yes or No, else `math`."""
    return "verdict" if plain_text(gold) in {"true", "false", "yes", "no"} else "math"


def grade(completion: str, gold: str, grader: str = "auto") -> Grade:
    """Grades the completion's boxed answer. No completion makes this raise or hang, on any thread."""
    same = _grader_named(grader, gold)
    answer = extract_answer(completion)
    if answer is None:
        return Grade(None, False, 0.0, "ok")
    correct, status = _judge(same, answer, gold)
    return Grade(answer, correct, float(correct), status)


def equivalent(a: str, b: str, grader: str) -> bool:
    """Whether two extracted answers vote together. Neither is the gold, so each must accept the other."""
    return a == b or all(_judge(_grader_named(grader, y), x, y)[0] for x, y in [(a, b), (b, a)])


def _grader_named(name: str, gold: str) -> Grader:
    if name != "auto" and name not in GRADERS:
        raise ValueError(f"There is no grader {name!r}. Choose from auto, {', '.join(GRADERS)}.")
    return GRADERS[choose_grader(gold) if name == "auto" else name]


def _judge(same: Grader, answer: str, gold: str) -> tuple[bool, Status]:
    try:
        correct = same(answer.strip(), gold.strip())
    except ComparisonError:
        return False, "error"
    return (False, "timeout") if correct is None else (correct, "ok")
