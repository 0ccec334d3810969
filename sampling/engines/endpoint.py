"""A model behind an OpenAI-compatible API. Only text goes in and out, so it can be asked but not trained.

The retries are ours: the client's give up on a Retry-After of over two minutes, hold back only the request
that got it, and take a malformed reply for a good one.
"""

import asyncio
import json
import logging
import os
import re
import time
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl

import numpy as np
import openai
import tenacity

from rewards.reasoning import END_THINK, THINK
from sampling.engines.failures import NoReply, Refused, TooLong
from sampling.engines.retrying import error_without, reply_without, retry_after
from sampling.records.errors import UsageError
from sampling.records.problem import Message
from sampling.types import Completion, SamplingParams

_log = logging.getLogger(__name__)

GOES_ON = "The same command goes on from the replies so far."

_FAILURES_IN_A_ROW = 10
_BACKOFF = tenacity.wait_exponential(0.5, max=60) + tenacity.wait_random(0, 0.5)
_CONNECT_SECONDS = 10
_LONGEST_WAIT = 3600
_WORTH_TELLING = 10
_PATTERN = "structured_outputs"  # vLLM's
_LIMIT = "max_completion_tokens"
_OVERLONG = re.compile(r"context[ _](length|size|window)|(prompt|input) is too long", re.IGNORECASE)
_NO_ROOM = re.compile(r"could not finish the message because", re.IGNORECASE)
# These change the reply, so they are left out only where the model has no use for them, not for a bad value.
_SAMPLING_FIELDS = ("temperature", "top_p", "stop")
_UNSUPPORTED = re.compile(
    r"unsupported|(not|n't) support|not allowed|deprecated|unrecognized|unknown param|cannot both",
    re.IGNORECASE,
)
_REASONING_TOKENS = 25_000
_BROKEN_OFF = ("abort", "error", "insufficient_system_resource")
_REMEDIES = {
    401: "Check the key in the variable that api_key_env names.",
    402: "Check the account's credit.",
    403: "Check that the key in api_key_env may use this model.",
    404: "Check its model, and that its url is the API's root, which often ends in /v1.",
    405: "Check that its url is the API's root, which often ends in /v1.",
}


class _Passing(NoReply):
    """A fault that another try may not meet."""


class _Rejected(NoReply):
    """The server will not take the request as it is. `field` is the one at fault, if it says which."""

    def __init__(self, said: str, field: str | None) -> None:
        super().__init__(said)
        self.field = field


class _OutOfRoom(Exception):
    """Reasoning that the server does not show has used up the token limit."""

    def __init__(self, completion: Completion) -> None:
        self.completion = completion


class Endpoint:
    """`timeout` is in seconds, for each try. `url` holds no credentials, since messages name it."""

    def __init__(
        self, url: str, model: str, api_key: str | None, *, timeout: float, retries: int, at_once: int
    ) -> None:
        self._url, self._model, self._key = url, model, api_key or ""
        self._timeout, self._retries, self._at_once = timeout, retries, at_once
        self._name = f"{model} at {url}"
        self._closer: asyncio.Task[None] | None = None
        self._heard, self._failures, self._quiet_until = False, 0, 0.0
        self._has_hidden_reasoning = False
        self._fault: str | None = None
        self._unknown: set[str] = set()
        self._warned: set[str] = set()

    async def reply(
        self,
        messages: Sequence[Message],
        sampling: SamplingParams,
        seed: int,
        *,
        token_cap: int | None = None,
    ) -> Completion:
        """The completion's token ids are zeros, as many as the server counted.

        Raises `NoReply` for this request's own fault, and `UsageError` for one that every request would meet.
        A server may ignore `sampling.pattern`, and one that refuses a temperature or a top-p uses its own.
        Hidden reasoning may take a request past `sampling.max_new_tokens`, but never past `token_cap`.
        """
        request = {"messages": [message.as_dict() for message in messages]}
        extras: dict[str, Any] = {
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "seed": seed % 2**31,
            _LIMIT: sampling.max_new_tokens,
        }
        if sampling.stop:
            extras["stop"] = list(sampling.stop)
        if sampling.pattern:
            extras[_PATTERN] = {"regex": sampling.pattern}
        self._open()
        async with self._turns:
            try:
                completion = await self._with_room_to_reason(request, extras, token_cap)
            except _Passing as error:
                self._failures += 1
                if self._failures >= _FAILURES_IN_A_ROW:
                    raise self._stop(
                        f"failed {_FAILURES_IN_A_ROW} requests in a row, the last with: {error}",
                        "Check the server, lower at_once, or raise timeout or retries.",
                    ) from None
                raise
        self._failures = 0
        return _until_stop(completion, sampling.stop) if "stop" in self._unknown else completion

    def _open(self) -> None:
        """Connections belong to an event loop, which cancels `_closer` as it ends."""
        if self._closer and not self._closer.done():
            return
        root, _, query = self._url.partition("?")  # the client would put its path after the query
        # It would also send OPENAI_API_KEY, and any key in OPENAI_CUSTOM_HEADERS, to whoever this is.
        key, lines = self._key or "none", os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()
        unasked: dict[str, Any] = {line.partition(":")[0].strip(): openai.Omit() for line in lines}
        self._client = client = openai.AsyncOpenAI(
            base_url=root,
            api_key=key,
            default_query=dict(parse_qsl(query)),
            default_headers=unasked | {"Authorization": f"Bearer {key}"},
            max_retries=0,
            timeout=openai.Timeout(None, connect=_CONNECT_SECONDS),
        )

        async def close_at_the_end() -> None:
            async with client:
                await asyncio.Future()

        self._turns, self._closer = asyncio.Semaphore(self._at_once), asyncio.create_task(close_at_the_end())

    async def _with_room_to_reason(
        self, request: dict[str, Any], extras: dict[str, Any], token_cap: int | None
    ) -> Completion:
        """Hidden reasoning counts against the server's token limit, and ours is meant for the reply."""
        raised = token_cap or extras[_LIMIT] + _REASONING_TOKENS
        if raised > extras[_LIMIT] and not self._has_hidden_reasoning:
            with suppress(_OutOfRoom):
                return await self._negotiate(request, extras)
            if not self._has_hidden_reasoning:  # another request may have found out meanwhile
                self._has_hidden_reasoning = True
                message = "%s spends its tokens on hidden reasoning, so a reply may now take %s. %s"
                _log.warning(message, self._name, f"{raised:,}", "A max_new_tokens that you set is the most.")
        try:
            return await self._negotiate(request, extras | {_LIMIT: raised})
        except _OutOfRoom as error:
            return error.completion

    async def _negotiate(self, request: dict[str, Any], extras: dict[str, Any]) -> Completion:
        """Ask again without whichever `extras` the server refuses, as reasoning models do `temperature`."""
        extras = _without(self._unknown, extras)
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(_Passing),
            stop=tenacity.stop_after_attempt(self._retries + 1),
            wait=_BACKOFF,
            reraise=True,
        )
        try:
            return await retrying(self._try, request, extras)
        except _Rejected as error:
            named = _refused_fields(extras, error)
            if not (dropped := named or [name for name in extras if name == _PATTERN]):
                raise
        completion = await self._negotiate(request, _without(dropped, extras))
        self._unknown.update(named)
        for name in set(dropped) - self._warned:
            instead = "with max_tokens" if name == _LIMIT else "without"
            _log.warning("%s refuses the field %s, so it is asked %s.", self._name, name, instead)
        self._warned.update(dropped)
        return completion

    async def _try(self, request: dict[str, Any], extras: dict[str, Any]) -> Completion:
        while not self._fault and (seconds := self._quiet_until - time.monotonic()) > 0:
            await asyncio.sleep(seconds)
        if self._fault:
            raise UsageError(self._fault)
        try:
            async with asyncio.timeout(self._timeout):
                response = await self._client.chat.completions.with_raw_response.create(
                    model=self._model, **request, extra_body=extras
                )
        except TimeoutError:
            failure: Exception = _Passing(f"no reply in {self._timeout:g} s")
        except openai.APIStatusError as error:
            failure = self._status_fault(error)
        except openai.OpenAIError as error:
            failure = self._connection_fault(error.__cause__ or error)
        else:
            self._heard = True
            return self._completion(response.content)
        raise failure  # out here it is not chained to the client's error, which may hold the key

    def _connection_fault(self, error: BaseException) -> Exception:
        said = self._said(f"{type(error).__name__} {error}")
        # By name, since the client's HTTP library differs between its versions.
        if type(error).__name__ in ("ConnectError", "ConnectTimeout") and not self._heard:
            return self._stop(f"cannot be reached: {said}", "Check its url, and that the server is up.")
        return _Passing(said)

    def _status_fault(self, error: openai.APIStatusError) -> Exception:
        status, self._heard = error.status_code, True
        words = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
        # These are the replies that quote the key, often masked in a way that leaves some of it.
        said = f"HTTP {status}" if status in (401, 403) else self._said(f"HTTP {status}: {words or ''}")
        if remedy := _REMEDIES.get(402 if error.code == "insufficient_quota" else status):
            return self._stop(f"answered {said}", remedy)
        if status < 500 and status not in (408, 409, 429):
            if _NO_ROOM.search(said):
                return _OutOfRoom(Completion(np.zeros(0, np.int32), np.zeros(0, np.float32), "", True))
            return TooLong(said) if status == 413 or _OVERLONG.search(said) else _Rejected(said, error.param)
        if (seconds := retry_after(error.response.headers)) > _LONGEST_WAIT:
            return self._stop(f"asks for a wait of {seconds / 3600:.3g} hours ({said})", "Come back then.")
        now = time.monotonic()
        if now + seconds > max(now, self._quiet_until) + _WORTH_TELLING:
            _log.info("%s asks for a wait of %.0f s.", self._name, seconds)
        self._quiet_until = max(self._quiet_until, now + seconds)
        return _Passing(said)

    def _completion(self, body: bytes) -> Completion:
        try:
            response = json.loads(body)
            choice = response["choices"][0]
            message, ending = choice.get("message") or {}, choice.get("finish_reason")
            if message.get("refusal") or ending == "content_filter":
                raise Refused("the model or its filter refused")
            if ending in _BROKEN_OFF:
                raise _Passing(f"the server broke off its reply ({ending})")
            text: Any = message.get("content")
            if isinstance(text, list):  # of parts, among which may be reasoning
                text = "".join(part["text"] for part in text if part["type"] == "text")
            if reasoning := message.get("reasoning_content") or message.get("reasoning"):
                text = f"<think>\n{reasoning.strip()}\n</think>\n\n{(text or '').lstrip()}"
            elif text is None and ending == "length":  # hidden reasoning took all the tokens
                text = ""
            text = reply_without(self._key, text.encode(errors="replace").decode())
            usage = response.get("usage") or {}
            zeros = np.zeros(usage.get("completion_tokens") or 0, dtype=np.float32)
            completion = Completion(zeros.astype(np.int32), zeros, text, ending == "length")
            has_reasoned = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
            if completion.truncated and has_reasoned and not reasoning and THINK not in text:
                raise _OutOfRoom(completion)
            return completion
        except (AttributeError, LookupError, TypeError, ValueError):
            said = self._said(body[:2000].decode(errors="replace"))
        raise _Passing(f"a reply that is not a chat completion: {said}")

    def _said(self, words: str) -> str:
        return " ".join(error_without(self._key, words).split())[:300]

    def _stop(self, fault: str, remedy: str) -> UsageError:
        """The requests that are waiting are then never sent."""
        self._fault = self._fault or f"{self._name} {fault}\n{remedy} {GOES_ON}"
        return UsageError(self._fault)


def _without(names: Container[str], extras: dict[str, Any]) -> dict[str, Any]:
    """The token limit is never dropped: it takes its older name."""
    kept = {name: own for name, own in extras.items() if name not in names}
    return kept | ({"max_tokens": extras[_LIMIT]} if _LIMIT in extras and _LIMIT in names else {})


def _refused_fields(extras: dict[str, Any], error: _Rejected) -> list[str]:
    """Those that the server names. The token limit's older name has nothing to take its place."""
    if error.field in extras:
        named = [error.field]
    else:
        named = [name for name in extras if re.search(rf"\b{name}\b", str(error))]
    if {"temperature", "top_p"} <= set(named):  # some take either, but not both
        named.remove("temperature")
    changes_nothing = ["top_p"] if extras.get("top_p") == 1 else []
    needed = set() if _UNSUPPORTED.search(str(error)) else set(_SAMPLING_FIELDS).difference(changes_nothing)
    return [name for name in named if name not in {"max_tokens", *needed}]


def _until_stop(completion: Completion, stops: Sequence[str]) -> Completion:
    """The completion as a server that took `stop` would have ended it. Reasoning is not searched."""
    text = completion.text
    start = text.rfind(END_THINK)
    if start < 0 and THINK in text:
        return completion
    answer = text[start + len(END_THINK) :].lstrip() if start >= 0 else text
    if not (places := [answer.index(stop) for stop in stops if stop in answer]):
        return completion
    return replace(completion, text=text.removesuffix(answer) + answer[: min(places)], truncated=False)
