"""Environments: what a model is told during an episode, and when the episode ends.

Jobs use only `SingleTurnEnv`. The rollout loop and the learner also take episodes of several turns.
"""

from dataclasses import dataclass
from typing import Protocol

from sampling.types import Completion, Prompt, TokenIds


@dataclass(frozen=True)
class StepResult:
    """An environment's answer to one reply: the tokens that the model reads next, or None at the end."""

    observation: TokenIds | None = None


class Env(Protocol):
    """One episode's counterpart. It gives no reward: graders score a finished rollout group together."""

    async def reset(self) -> TokenIds:
        """Begin the episode, and return the tokens that the model reads first."""

    async def step(self, action: Completion) -> StepResult:
        """Take the model's reply, and say how the episode goes on."""


@dataclass(frozen=True)
class SingleTurnEnv:
    """An episode of one prompt and one reply."""

    prompt: Prompt

    async def reset(self) -> TokenIds:
        """Return the prompt's tokens."""
        return self.prompt.token_ids

    async def step(self, action: Completion) -> StepResult:
        """End the episode, whatever the reply."""
        return StepResult()
