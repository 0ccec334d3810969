"""A model that helps to make data, as a writer or a reviewer, wherever it runs."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sampling.engines.errors import NoReply
from sampling.records.problem import Message
from sampling.seeds import derive_seed
from sampling.types import Completion, SamplingParams


@dataclass(frozen=True)
class ChatModel:
    """A way to ask a model, with its default sampling parameters and a base seed.

    `ask` takes a chat, sampling parameters and a seed. It may call a local engine or a hosted endpoint.
    """

    ask: Callable[[Sequence[Message], SamplingParams, int], Awaitable[Completion]]
    sampling: SamplingParams
    seed: int

    async def reply(self, messages: Sequence[Message], attempt: int = 0, **changes: Any) -> Completion | None:
        """Return the model's reply to a chat, or None if it gave none. `changes` override `sampling`.

        The seed comes from the last message and `attempt`, so a cached reply serves whatever else has
        changed.
        """
        seed = derive_seed(self.seed, attempt, messages[-1].content)
        try:
            return await self.ask(messages, replace(self.sampling, **changes), seed)
        except NoReply:
            return None


def few_shot_chat(instruction: str, examples: Sequence[Sequence[str]], question: str) -> list[Message]:
    """Build a chat from a system message, (question, reply) examples, and the real question."""
    messages = [Message("system", instruction)]
    for shown, reply in examples:
        messages += [Message("user", shown), Message("assistant", reply)]
    return [*messages, Message("user", question)]
