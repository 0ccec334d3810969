"""What travels from a prompt to the learner. Token ids go all the way: text is never tokenised twice."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rewards.grading import Grade
from rewards.reasoning import UNKNOWN_FORMAT, ReplyFormat
from sampling.records.problem import Problem

TokenIds = NDArray[np.int32]


@dataclass(frozen=True)
class Option:
    """Its score is the log-likelihood of `continuation` after `context`, over `divisor`."""

    context: TokenIds
    continuation: TokenIds
    divisor: int


@dataclass(frozen=True)
class Prompt:
    """A problem exactly as the model sees it."""

    problem: Problem
    text: str
    token_ids: TokenIds
    options: tuple[Option, ...] = ()
    reply_format: ReplyFormat = UNKNOWN_FORMAT

    def reply(self, completion: str) -> str:
        """What a grader reads: the completion with its reasoning in `<think>` tags, whoever opened it."""
        return self.reply_format.for_graders(self.text, completion)

    def plain_reply(self, completion: str) -> str:
        """What a reward function or a scorer reads: the whole reply, without special tokens."""
        return self.reply_format.for_functions(self.text, completion)

    def format_column(self, completion: str) -> dict[str, str | None]:
        """The column that lets a stored completion be read in these two ways with no tokenizer."""
        return {"reply_format": self.reply_format.to_cell(self.text, completion)}


@dataclass(frozen=True)
class Completion:
    """One sampled reply.

    `token_ids` ends with the stop token, if there was one; `text` leaves it out. `logprobs` has an
    entry for each token, taken after the temperature. `truncated` means that it hit the token limit.
    """

    token_ids: TokenIds
    logprobs: NDArray[np.float32]
    text: str
    truncated: bool


@dataclass(frozen=True)
class Rollout:
    """A prompt's completions and, once a grader has seen them, a grade for each."""

    prompt: Prompt
    completions: tuple[Completion, ...]
    grades: tuple[Grade, ...] = ()

    @property
    def is_mixed(self) -> bool:
        """Whether its rewards differ. Only then is there anything to learn from it."""
        return len({grade.reward for grade in self.grades}) > 1


def shared_length(a: NDArray[np.integer], b: NDArray[np.integer]) -> int:
    """How many leading tokens two sequences have in common."""
    length = min(len(a), len(b))
    differing = np.flatnonzero(a[:length] != b[:length])
    return int(differing[0]) if len(differing) else length
