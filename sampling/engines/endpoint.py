"""A model behind an OpenAI-compatible API. Only text goes in and out, so it can teach but not be trained."""

import asyncio
from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
import openai

from sampling.engines.protocol import Sampling
from sampling.records.errors import UsageError
from sampling.records.problem import Message
from sampling.records.rollout import Completion

AT_ONCE = 32
_RETRIES = 5
_SECONDS = 3600


class Endpoint:
    def __init__(self, url: str, model: str, api_key: str | None) -> None:
        # Given no key, the client would send the one in OPENAI_API_KEY to whoever this is.
        self._client = openai.AsyncOpenAI(
            base_url=url, api_key=api_key or "none", max_retries=_RETRIES, timeout=_SECONDS
        )
        self._url, self._model, self._turns = url, model, asyncio.Semaphore(AT_ONCE)

    async def reply(self, messages: Sequence[Message], sampling: Sampling, seed: int) -> Completion:
        """The completion's token ids are zeros, as many as the server counted."""
        request = {
            "model": self._model,
            "messages": list(map(asdict, messages)),
            "max_completion_tokens": sampling.max_new_tokens,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "seed": seed % 2**31,
        } | ({"stop": list(sampling.stop)} if sampling.stop else {})
        try:
            async with self._turns:
                response = await self._client.chat.completions.create(**request)  # type: ignore[call-overload]
            choice = response.choices[0]
        except (openai.OpenAIError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise UsageError(
                f"{self._model} at {self._url} gave no reply: {str(error)[:300]}\n"
                "Check its url, model and api_key_env. The same command goes on from the replies so far."
            ) from error
        text, extra = choice.message.content or "", choice.message.model_extra or {}
        if reasoning := extra.get("reasoning_content") or extra.get("reasoning"):
            text = f"<think>\n{reasoning.strip()}\n</think>\n\n{text.lstrip()}"
        zeros = np.zeros(response.usage.completion_tokens if response.usage else 0, dtype=np.float32)
        return Completion(zeros.astype(np.int32), zeros, text, choice.finish_reason == "length")
