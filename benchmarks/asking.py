"""A model that writes or reviews, with the settings that it is asked with."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sampling.engines.failures import NoReply
from sampling.records.problem import Message
from sampling.seeds import derive_seed
from sampling.types import Completion, SamplingParams


@dataclass(frozen=True)
class Model:
    ask: Callable[[Sequence[Message], SamplingParams, int], Awaitable[Completion]]
    sampling: SamplingParams
    seed: int

    async def reply(self, messages: Sequence[Message], attempt: int = 0, **changes: Any) -> Completion | None:
        """The seed comes from the question, so a reply that was kept serves whatever else has changed."""
        seed = derive_seed(self.seed, attempt, messages[-1].content)
        try:
            return await self.ask(messages, replace(self.sampling, **changes), seed)
        except NoReply:
            return None


def chat(instruction: str, examples: Sequence[Sequence[str]], asked: str) -> list[Message]:
    """Each example is a question and its reply."""
    turns = (Message(*turn) for pair in examples for turn in zip(("user", "assistant"), pair, strict=True))
    return [Message("system", instruction), *turns, Message("user", asked)]
