"""Asking other models for text, wherever they run. A reply is paid for once."""

import asyncio
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol
from weakref import WeakValueDictionary

import numpy as np

from benchmarks.asking import Model
from cluster.recipes.consultants import ModelClient
from cluster.recipes.fields import Section
from cluster.recipes.pairing import Reviewer, Writer
from cluster.recipes.schema import Recipe
from sampling.checkpoints.finding import open_sources
from sampling.checkpoints.saved import SavedModel
from sampling.engines.failures import NoReply, TooLong
from sampling.records.errors import UsageError
from sampling.records.problem import Message
from sampling.run.memo import ResponseCache
from sampling.types import Completion, SamplingParams

if TYPE_CHECKING:
    from sampling.engines.endpoint import Endpoint

__all__ = [
    "Ask",
    "NoReply",
    "check_consultants",
    "consulting",
    "endpoint_of",
    "identity",
    "longest_prompt",
    "stated_limit",
    "writing",
]

_FAILURES_WITHOUT_A_REPLY = 10


class Ask(Protocol):
    async def __call__(self, messages: Sequence[Message], sampling: SamplingParams, seed: int) -> Completion:
        """One reply. Raises `NoReply` where this request gets none, and `UsageError` where none would."""


def check_consultants(consultants: Mapping[str, ModelClient], recipe: Recipe) -> None:
    """All that can be refused before Ray starts. They are given by their keys, such as `judge`."""
    for role, consultant in consultants.items():
        try:
            if consultant.url:
                _api_key(consultant)
            elif consultant.api_key_env:
                raise UsageError(f"a key is only sent to a url. Give {role}.url, or drop {role}.api_key_env.")
            else:
                saved = _saved(consultant)
                from cluster.jobs.local_models import consultant_lineups

                consultant_lineups([saved], recipe, getattr(consultant, "max_new_tokens", 0))
        except UsageError as error:
            raise UsageError(f"In {role}: {error}") from error


@contextmanager
def consulting(
    consultants: Sequence[ModelClient], recipe: Recipe, memo: ResponseCache, max_tokens: int
) -> Iterator[list[Ask]]:
    """An `Ask` for each. Enter it outside the event loop. Only local models start Ray.

    `max_tokens` bounds a local model's prompt with its reply, as does the model's own context.
    """
    local = {own.model: _saved(own) for own in consultants if not own.url}
    with ExitStack() as stack:
        running: Mapping[str, Ask] = {}
        if local:
            from cluster.jobs.local_models import local_asks

            running = stack.enter_context(local_asks(list(local.values()), recipe, max_tokens))
        # One endpoint for two roles, so that they keep to one limit.
        hosted = {_connection(own): endpoint_of(own).reply for own in consultants if own.url}
        yield [
            _Remembered(
                own.model, identity(own), partial(hosted[_connection(own)], token_cap=stated_limit(own)), memo
            )
            if own.url
            else _Remembered(own.model, local[own.model].digest, running[local[own.model].digest], memo)
            for own in consultants
        ]


@contextmanager
def writing(
    roles: Mapping[str, Writer | Reviewer], recipe: Recipe, memo: ResponseCache, prompt_tokens: int
) -> Iterator[dict[str, Model]]:
    """As `consulting`, by role, and each with its own sampling settings."""
    longest = prompt_tokens + max((own.max_new_tokens for own in roles.values()), default=0)
    with consulting(list(roles.values()), recipe, memo, longest) as asks:
        yield {
            role: Model(ask, SamplingParams(1, own.max_new_tokens, own.temperature, own.top_p), recipe.seed)
            for (role, own), ask in zip(roles.items(), asks, strict=True)
        }


def identity(consultant: ModelClient) -> str:
    """What tells its replies from another model's."""
    return (
        f"{consultant.model} at {consultant.url.rstrip('/')}" if consultant.url else _saved(consultant).digest
    )


def longest_prompt(consultant: ModelClient, recipe: Recipe, chats: Sequence[Sequence[Message]]) -> int:
    """In a local model's tokens, for `max_tokens`. A hosted one needs no bound."""
    if consultant.url:
        return 0
    from cluster.jobs.local_models import chat_prompt, consultant_lineups

    [lineup] = consultant_lineups([_saved(consultant)], recipe)
    return max(len(chat_prompt(chat, lineup.tokenizer).token_ids) for chat in chats)


def endpoint_of(consultant: ModelClient) -> "Endpoint":
    from sampling.engines.endpoint import Endpoint

    limits = consultant.model_dump(include={"timeout", "retries", "at_once"})
    return Endpoint(consultant.url or "", consultant.model, _api_key(consultant), **limits)


def stated_limit(section: Section) -> int | None:
    """The section's `max_new_tokens` if a recipe or command sets it. Only a default may be exceeded."""
    return section.model_dump(exclude_unset=True).get("max_new_tokens")


class _Remembered:
    def __init__(self, name: str, identity: str, ask: Ask, memo: ResponseCache) -> None:
        self._name, self._identity, self._ask, self._memo = name, identity, ask, memo
        self._twins: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._has_replied, self._failures = False, 0

    async def __call__(self, messages: Sequence[Message], sampling: SamplingParams, seed: int) -> Completion:
        key = json.dumps(
            [self._identity, [message.as_dict() for message in messages], asdict(sampling), seed]
        )
        async with self._twins.setdefault(key, asyncio.Lock()):
            if (kept := self._memo.get(key)) is None:
                kept = _plain(await self._fresh(messages, sampling, seed))
                self._memo.put(key, kept)
        self._has_replied = True
        ids, logprobs = np.array(kept["token_ids"], np.int32), np.array(kept["logprobs"], np.float32)
        return Completion(ids, logprobs, kept["text"], kept["truncated"])

    async def _fresh(self, messages: Sequence[Message], sampling: SamplingParams, seed: int) -> Completion:
        try:
            return await self._ask(messages, sampling, seed)
        except TooLong:  # known at once, so these come before any reply however few they are
            raise
        except NoReply as error:
            self._failures += 1
            if self._has_replied or self._failures < _FAILURES_WITHOUT_A_REPLY:
                raise
            raise UsageError(
                f"{self._name} has replied to none of {self._failures} requests. The last got: {error}\n"
                "Check its model, url and sampling settings."
            ) from None


def _api_key(consultant: ModelClient) -> str | None:
    if not consultant.api_key_env:
        return None
    variable = "the environment variable that api_key_env names"
    if not (key := os.environ.get(consultant.api_key_env, "").strip()):
        raise UsageError(f"{variable} is not set. Put the key in it.")
    if not re.fullmatch(r"[ -~]+", key):
        raise UsageError(
            f"{variable} holds a line break or a character outside ASCII. Put only the key in it."
        )
    return key


def _plain(completion: Completion) -> dict[str, Any]:
    arrays = {"token_ids": completion.token_ids.tolist(), "logprobs": completion.logprobs.tolist()}
    return vars(completion) | arrays


def _connection(consultant: ModelClient) -> str:
    return consultant.model_dump_json(include=set(ModelClient.model_fields))


def _saved(consultant: ModelClient) -> SavedModel:
    [source] = open_sources([consultant.model])
    return source.checkpoints[-1]
