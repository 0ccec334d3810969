"""A taught model as `benchmarks.facts.multicall` asks it, wherever its weights are."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rewards.boxed import extract_reply
from sampling.prompts import PromptStyle, build_prompts, without_reasoning
from sampling.records.errors import UsageError
from sampling.records.problem import Asked, Message, Problem
from sampling.tokenizer import Tokenizer
from sampling.types import Completion, Prompt, SamplingParams

THOUGHT_TOKENS = 192


@dataclass(frozen=True)
class RoutedGenerator:
    """`route` gives the weights for a question, and their lesson. `generate` takes those or `base`."""

    route: Callable[[str], Awaitable[tuple[Any, str | None]]]
    generate: Callable[[Any, Prompt, SamplingParams], Awaitable[Completion]]
    base: Any
    tokenizer: Tokenizer
    style: PromptStyle
    sampling: SamplingParams
    max_tokens: int

    async def recall(self, question: str) -> tuple[str, str | None]:
        weights, lesson = await self.route(question)
        return await self._reply(weights, self._prompt(question, self.style), self.sampling), lesson

    async def think(self, messages: Sequence[Message], pattern: str | None) -> str:
        prompt = self._prompt(tuple(messages), replace(self.style, instruction=None, examples=()))
        sampling = SamplingParams(1, THOUGHT_TOKENS, 0, stop=self.sampling.stop, pattern=pattern)
        return await self._reply(self.base, without_reasoning(prompt, self.tokenizer), sampling)

    def _prompt(self, asked: Asked, style: PromptStyle) -> Prompt:
        return build_prompts([Problem("asked", asked, None, "word", "asked")], style, self.tokenizer)[0]

    async def _reply(self, weights: Any, prompt: Prompt, sampling: SamplingParams) -> str:
        if (room := min(sampling.max_new_tokens, self.max_tokens - len(prompt.token_ids))) < 1:
            raise UsageError(
                f"A prompt has {len(prompt.token_ids):,} tokens, and there is room for {self.max_tokens:,}. "
                "Shorten the question."
            )
        completion = await self.generate(weights, prompt, replace(sampling, max_new_tokens=room))
        return extract_reply(prompt.reply(completion.text)) or ""
