"""A client for a model behind an OpenAI-compatible API.

Only text goes in and out, so such a model can be a judge or a teacher, but cannot be trained.

The retries are ours. The `openai` client's own give up on a Retry-After of over two minutes, hold back only
the request that got it, and take a malformed reply for a good one.
"""

import asyncio
import json
import logging
import math
import os
import re
import time
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from email.utils import mktime_tz, parsedate_tz
from typing import Any
from urllib.parse import parse_qsl

import numpy as np
import openai
import tenacity

from rewards.reasoning import END_THINK, THINK
from sampling.engines.errors import NoReply, Refused, TooLong
from sampling.records.errors import UsageError
from sampling.records.problem import Message
from sampling.types import Completion, SamplingParams

_log = logging.getLogger(__name__)

RESUME_HINT = "The same command goes on from the replies so far."

_MAX_FAILURES_IN_A_ROW = 10
_BACKOFF = tenacity.wait_exponential(0.5, max=60) + tenacity.wait_random(0, 0.5)
_CONNECT_SECONDS = 10
_MAX_WAIT_SECONDS = 3600
_LOGGED_WAIT_SECONDS = 10
# What is added to the token limit of a model that reasons without showing it.
_HIDDEN_REASONING_TOKENS = 25_000

_PATTERN_FIELD = "structured_outputs"  # vLLM's
_LIMIT_FIELD = "max_completion_tokens"
# These change the reply, so they are left out only where the model has no use for them, not for a bad value.
_SAMPLING_FIELDS = ("temperature", "top_p", "stop")

_SAYS_TOO_LONG = re.compile(r"context[ _](length|size|window)|(prompt|input) is too long", re.IGNORECASE)
_SAYS_OUT_OF_TOKENS = re.compile(r"could not finish the message because", re.IGNORECASE)
_SAYS_UNSUPPORTED = re.compile(
    r"unsupported|(not|n't) support|not allowed|deprecated|unrecognized|unknown param|cannot both",
    re.IGNORECASE,
)
_ABORTED_FINISH_REASONS = ("abort", "error", "insufficient_system_resource")
# The HTTP statuses that every request would get.
_REMEDY_BY_STATUS = {
    401: "Check the key in the variable that api_key_env names.",
    402: "Check the account's credit.",
    403: "Check that the key in api_key_env may use this model.",
    404: "Check its model, and that its url is the API's root, which often ends in /v1.",
    405: "Check that its url is the API's root, which often ends in /v1.",
}

_KEY_PLACEHOLDER = "[key]"
# So many characters of a key do not turn up by chance.
_KEY_FRAGMENT_LENGTH = 8


class _TransientError(NoReply):
    """A failure that another try may not meet."""


class _RejectedError(NoReply):
    """The server will not take the request as it is. `field` is the one at fault, if it says which."""

    def __init__(self, message: str, field: str | None) -> None:
        super().__init__(message)
        self.field = field


class _HiddenReasoningError(Exception):
    """Reasoning that the server does not show has used up the token limit. `completion` is what came."""

    def __init__(self, completion: Completion) -> None:
        self.completion = completion


class Endpoint:
    """Sends chat requests to one model, `at_once` at a time, and learns which fields its server refuses.

    `timeout` is in seconds, for each try. `url` must hold no credentials, since messages name it.
    """

    def __init__(
        self, url: str, model: str, api_key: str | None, *, timeout: float, retries: int, at_once: int
    ) -> None:
        self._url, self._model, self._key = url, model, api_key or ""
        self._timeout, self._retries, self._at_once = timeout, retries, at_once
        self._name = f"{model} at {url}"
        self._client_task: asyncio.Task[None] | None = None
        self._has_responded = False
        self._failures_in_a_row = 0
        self._paused_until = 0.0  # by `time.monotonic`
        self._has_hidden_reasoning = False
        self._fatal_message: str | None = None
        self._unsupported_fields: set[str] = set()
        self._warned_fields: set[str] = set()

    async def reply(
        self,
        messages: Sequence[Message],
        sampling: SamplingParams,
        seed: int,
        *,
        token_cap: int | None = None,
    ) -> Completion:
        """Return the model's reply to a chat. Its token ids are zeros, as many as the server counted.

        Raises `NoReply` if only this request failed, and `UsageError` for a fault that every one would meet.
        A server may ignore `sampling.pattern`, and one that refuses a temperature or a top-p uses its own.
        Hidden reasoning may take a request past `sampling.max_new_tokens`, but never past `token_cap`.
        """
        chat = [message.as_dict() for message in messages]
        fields: dict[str, Any] = {
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "seed": seed % 2**31,
            _LIMIT_FIELD: sampling.max_new_tokens,
        }
        if sampling.stop:
            fields["stop"] = list(sampling.stop)
        if sampling.pattern:
            fields[_PATTERN_FIELD] = {"regex": sampling.pattern}
        self._ensure_client()
        async with self._concurrency:
            try:
                completion = await self._send_with_room_to_reason(chat, fields, token_cap)
            except _TransientError as error:
                self._failures_in_a_row += 1
                if self._failures_in_a_row >= _MAX_FAILURES_IN_A_ROW:
                    raise self._give_up(
                        f"failed {_MAX_FAILURES_IN_A_ROW} requests in a row, the last with: {error}",
                        "Check the server, lower at_once, or raise timeout or retries.",
                    ) from None
                raise
        self._failures_in_a_row = 0
        return _cut_at_stop(completion, sampling.stop) if "stop" in self._unsupported_fields else completion

    def _ensure_client(self) -> None:
        """Open a client for the running event loop, which closes it by cancelling its task as it ends."""
        if self._client_task and not self._client_task.done():
            return
        root, _, query = self._url.partition("?")  # the client would put its path after the query
        # It would also send OPENAI_API_KEY, and any key in OPENAI_CUSTOM_HEADERS, to whoever this is.
        key = self._key or "none"
        custom_headers = os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()
        omitted: dict[str, Any] = {line.partition(":")[0].strip(): openai.Omit() for line in custom_headers}
        self._client = client = openai.AsyncOpenAI(
            base_url=root,
            api_key=key,
            default_query=dict(parse_qsl(query)),
            default_headers=omitted | {"Authorization": f"Bearer {key}"},
            max_retries=0,
            timeout=openai.Timeout(None, connect=_CONNECT_SECONDS),
        )

        async def hold_open() -> None:
            async with client:
                await asyncio.Future()

        self._concurrency = asyncio.Semaphore(self._at_once)
        self._client_task = asyncio.create_task(hold_open())

    async def _send_with_room_to_reason(
        self, chat: list[Any], fields: dict[str, Any], token_cap: int | None
    ) -> Completion:
        """Send the request, with a higher token limit once the model is known to reason without showing it.

        Hidden reasoning counts against the server's token limit, and ours is meant for the reply.
        """
        higher_limit = token_cap or fields[_LIMIT_FIELD] + _HIDDEN_REASONING_TOKENS
        if higher_limit > fields[_LIMIT_FIELD] and not self._has_hidden_reasoning:
            with suppress(_HiddenReasoningError):
                return await self._send_supported_fields(chat, fields)
            if not self._has_hidden_reasoning:  # another request may have found out meanwhile
                self._has_hidden_reasoning = True
                _log.warning(
                    f"{self._name} spends its tokens on hidden reasoning, so a reply may now take "
                    f"{higher_limit:,}. A max_new_tokens that you set is the most."
                )
        try:
            return await self._send_supported_fields(chat, fields | {_LIMIT_FIELD: higher_limit})
        except _HiddenReasoningError as error:
            return error.completion

    async def _send_supported_fields(self, chat: list[Any], fields: dict[str, Any]) -> Completion:
        """Send with retries, and again without any field that is refused, as reasoning models do `top_p`."""
        fields = _without_fields(fields, self._unsupported_fields)
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(_TransientError),
            stop=tenacity.stop_after_attempt(self._retries + 1),
            wait=_BACKOFF,
            reraise=True,
        )
        try:
            return await retrying(self._send_once, chat, fields)
        except _RejectedError as error:
            refused = _refused_fields(fields, error)
            # Where the server names no field, the pattern is the likeliest cause.
            dropped = refused or [name for name in fields if name == _PATTERN_FIELD]
            if not dropped:
                raise
        completion = await self._send_supported_fields(chat, _without_fields(fields, dropped))
        self._unsupported_fields.update(refused)
        for name in set(dropped) - self._warned_fields:
            instead = "with max_tokens" if name == _LIMIT_FIELD else "without"
            _log.warning("%s refuses the field %s, so it is asked %s.", self._name, name, instead)
        self._warned_fields.update(dropped)
        return completion

    async def _send_once(self, chat: list[Any], fields: dict[str, Any]) -> Completion:
        """Wait out any pause that the server has asked for, and make one HTTP request."""
        while not self._fatal_message and (seconds := self._paused_until - time.monotonic()) > 0:
            await asyncio.sleep(seconds)
        if self._fatal_message:
            raise UsageError(self._fatal_message)
        try:
            async with asyncio.timeout(self._timeout):
                response = await self._client.chat.completions.with_raw_response.create(
                    model=self._model, messages=chat, extra_body=fields
                )
        except TimeoutError:
            failure: Exception = _TransientError(f"no reply in {self._timeout:g} s")
        except openai.APIStatusError as error:
            failure = self._status_failure(error)
        except openai.OpenAIError as error:
            failure = self._connection_failure(error.__cause__ or error)
        else:
            self._has_responded = True
            return self._parse_completion(response.content)
        raise failure  # out here it is not chained to the client's error, which may hold the key

    def _connection_failure(self, error: BaseException) -> Exception:
        """Return the error to raise, which is fatal if the server has never been reached."""
        summary = self._summarise(f"{type(error).__name__} {error}")
        # By name, since the client's HTTP library differs between its versions.
        if type(error).__name__ in ("ConnectError", "ConnectTimeout") and not self._has_responded:
            return self._give_up(f"cannot be reached: {summary}", "Check its url, and that the server is up.")
        return _TransientError(summary)

    def _status_failure(self, error: openai.APIStatusError) -> Exception:
        """Return the error to raise for an HTTP status, and pause every request if the server asks for it."""
        self._has_responded, status = True, error.status_code
        body = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
        # These are the replies that quote the key, often masked in a way that leaves some of it.
        quotes_key = status in (401, 403)
        summary = f"HTTP {status}" if quotes_key else self._summarise(f"HTTP {status}: {body or ''}")
        if remedy := _REMEDY_BY_STATUS.get(402 if error.code == "insufficient_quota" else status):
            return self._give_up(f"answered {summary}", remedy)
        if status < 500 and status not in (408, 409, 429):
            if _SAYS_OUT_OF_TOKENS.search(summary):
                return _HiddenReasoningError(_text_completion("", 0, truncated=True))
            if status == 413 or _SAYS_TOO_LONG.search(summary):
                return TooLong(summary)
            return _RejectedError(summary, error.param)
        seconds = retry_after(error.response.headers)
        if seconds > _MAX_WAIT_SECONDS:
            fault = f"asks for a wait of {seconds / 3600:.3g} hours ({summary})"
            return self._give_up(fault, "Come back then.")
        now = time.monotonic()
        if now + seconds > max(now, self._paused_until) + _LOGGED_WAIT_SECONDS:
            _log.info("%s asks for a wait of %.0f s.", self._name, seconds)
        self._paused_until = max(self._paused_until, now + seconds)
        return _TransientError(summary)

    def _parse_completion(self, body: bytes) -> Completion:
        """Read a response's first choice. Reasoning that comes apart from the text is put in think tags."""
        try:
            response = json.loads(body)
            choice = response["choices"][0]
            message, finish_reason = choice.get("message") or {}, choice.get("finish_reason")
            if message.get("refusal") or finish_reason == "content_filter":
                raise Refused("the model or its filter refused")
            if finish_reason in _ABORTED_FINISH_REASONS:
                raise _TransientError(f"the server broke off its reply ({finish_reason})")
            text: Any = message.get("content")
            if isinstance(text, list):  # of parts, among which may be reasoning
                text = "".join(part["text"] for part in text if part["type"] == "text")
            if reasoning := message.get("reasoning_content") or message.get("reasoning"):
                text = f"<think>\n{reasoning.strip()}\n</think>\n\n{(text or '').lstrip()}"
            elif text is None and finish_reason == "length":  # hidden reasoning took all the tokens
                text = ""
            text = _hide_key_in_reply(self._key, text.encode(errors="replace").decode())
            usage = response.get("usage") or {}
            completion = _text_completion(
                text, usage.get("completion_tokens") or 0, finish_reason == "length"
            )
            reasoning_tokens = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
            if completion.truncated and reasoning_tokens and not reasoning and THINK not in text:
                raise _HiddenReasoningError(completion)
            return completion
        except (AttributeError, LookupError, TypeError, ValueError):
            summary = self._summarise(body[:2000].decode(errors="replace"))
        raise _TransientError(f"a reply that is not a chat completion: {summary}")

    def _summarise(self, message: str) -> str:
        """Return a server's message as one short line, without the API key."""
        return " ".join(_hide_key_in_error(self._key, message).split())[:300]

    def _give_up(self, fault: str, remedy: str) -> UsageError:
        """Record a fault that every request would meet, so that the waiting ones are never sent."""
        self._fatal_message = self._fatal_message or f"{self._name} {fault}\n{remedy} {RESUME_HINT}"
        return UsageError(self._fatal_message)


def _text_completion(text: str, tokens: int, truncated: bool) -> Completion:
    return Completion(np.zeros(tokens, np.int32), np.zeros(tokens, np.float32), text, truncated)


def _without_fields(fields: dict[str, Any], names: Container[str]) -> dict[str, Any]:
    """Return the fields without the named ones. The token limit is never dropped: it takes its older name."""
    kept = {name: value for name, value in fields.items() if name not in names}
    if _LIMIT_FIELD in fields and _LIMIT_FIELD in names:
        kept["max_tokens"] = fields[_LIMIT_FIELD]
    return kept


def _refused_fields(fields: dict[str, Any], error: _RejectedError) -> list[str]:
    """Return the fields that the server's error names, and that the request can do without."""
    if error.field in fields:
        named = [error.field]
    else:
        named = [name for name in fields if re.search(rf"\b{name}\b", str(error))]
    if {"temperature", "top_p"} <= set(named):  # some take either, but not both
        named.remove("temperature")
    needed = {"max_tokens"}  # the token limit's older name has nothing to take its place
    if not _SAYS_UNSUPPORTED.search(str(error)):
        needed.update(_SAMPLING_FIELDS)
    if fields.get("top_p") == 1:  # which changes nothing
        needed.discard("top_p")
    return [name for name in named if name not in needed]


def _cut_at_stop(completion: Completion, stops: Sequence[str]) -> Completion:
    """Return the completion as a server that took `stop` would have ended it. Reasoning is not searched."""
    text = completion.text
    reasoning_end = text.rfind(END_THINK)
    if reasoning_end < 0 and THINK in text:
        return completion
    answer = text[reasoning_end + len(END_THINK) :].lstrip() if reasoning_end >= 0 else text
    positions = [answer.index(stop) for stop in stops if stop in answer]
    if not positions:
        return completion
    return replace(completion, text=text.removesuffix(answer) + answer[: min(positions)], truncated=False)


def retry_after(headers: Mapping[str, str]) -> float:
    """Return the seconds that a response asks us to wait, as a number or an HTTP date, or else 0."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            seconds = float(headers[name]) * unit
            if math.isfinite(seconds) and seconds >= 0:
                return seconds
    retry_at = _parse_http_date(headers.get("retry-after", ""))
    # By the server's own clock, which may not agree with ours.
    now = _parse_http_date(headers.get("date", "")) or time.time()
    return max(0, retry_at - now) if retry_at else 0


def _parse_http_date(date: str) -> float | None:
    with suppress(ValueError, OverflowError):
        if parsed := parsedate_tz(date):
            return mktime_tz(parsed)
    return None


def _hide_key_in_error(key: str, message: str) -> str:
    """Replace every word that holds a part of the key, since servers shorten and escape what they echo."""
    if not key:
        return message
    starts = range(max(1, len(key) - _KEY_FRAGMENT_LENGTH + 1))
    fragments = {key[start : start + _KEY_FRAGMENT_LENGTH] for start in starts}
    words = re.findall(r"\S+", message.replace(key, _KEY_PLACEHOLDER))
    return " ".join(_KEY_PLACEHOLDER if any(part in word for part in fragments) else word for word in words)


def _hide_key_in_reply(key: str, text: str) -> str:
    """Replace the whole key. A short one, such as `EMPTY`, is no secret and may be a word."""
    return text.replace(key, _KEY_PLACEHOLDER) if len(key) >= _KEY_FRAGMENT_LENGTH else text
