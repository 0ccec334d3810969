"""What every scorer offers."""

from collections.abc import Sequence
from typing import Literal, Protocol

from sampling.records.errors import UsageError
from sampling.records.problem import Message

Question = str | Sequence[Message]
Aggregation = Literal["min", "product", "last"]
STEP_MARK = "<extra_0>"


class Scorer(Protocol):
    """Higher is better. `shortened` counts the texts so far that were longer than the scorer's context."""

    shortened: int

    def score(self, prompts: Sequence[Question], completions: Sequence[str]) -> list[float]:
        """A finite score for each completion of the prompt beside it, or a `ScoreError`."""


class ScoreError(UsageError):
    """The completion at `index` got no score. The caller knows which row that is, and should say."""

    def __init__(self, message: str, index: int = 0) -> None:
        super().__init__(message)
        self.index = index


def plain_question(prompt: Question) -> str:
    """A chat's turns as paragraphs, without the system's, for scorers that know nothing of chats."""
    if isinstance(prompt, str):
        return prompt
    return "\n\n".join(message.content for message in prompt if message.role != "system")
