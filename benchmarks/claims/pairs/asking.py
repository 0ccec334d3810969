"""What the writer and the reviewer have in common."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from sampling.engines.failures import NoReply
from sampling.engines.protocol import Sampling
from sampling.records.problem import Message
from sampling.records.rollout import Completion
from sampling.seeds import derive_seed


@cache
def prompts() -> dict[str, Any]:
    return YAML(typ="safe", pure=True).load(Path(__file__).with_name("prompts.yaml"))


@dataclass(frozen=True)
class Model:
    ask: Callable[[Sequence[Message], Sampling, int], Awaitable[Completion]]
    sampling: Sampling
    seed: int

    async def reply(self, messages: Sequence[Message], attempt: int = 0, **changes: Any) -> Completion | None:
        """The seed comes from the question, so a reply that was kept serves whatever else has changed."""
        seed = derive_seed(self.seed, attempt, messages[-1].content)
        try:
            return await self.ask(messages, replace(self.sampling, **changes), seed)
        except NoReply:
            return None
