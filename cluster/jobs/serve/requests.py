"""Requests to the server: OpenAI's schema with `k`, `t` and `select` added, and turning one into work."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from actors.temporal_sampler import TemporalRequest
from benchmarks.data.chats import standard_message
from cluster.jobs.infer.checkpoint_pool import CheckpointPool, check_strategy
from sampling.prompts import PromptStyle, build_prompts
from sampling.records.errors import UsageError
from sampling.records.problem import Message, Problem
from sampling.seeds import derive_seed
from sampling.temporal.inference import Strategy
from sampling.temporal.selection import Selection
from sampling.tokenizer import Tokenizer
from sampling.types import Prompt, SamplingParams

# These are accepted only if empty or neutral, since ignoring them would give the client a wrong answer.
_UNSUPPORTED = (
    *("tools", "functions", "logprobs", "top_logprobs", "logit_bias", "echo", "suffix", "response_format"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty", "top_k", "min_p", "best_of"),
    *("chat_template_kwargs", "structured_outputs", "stop_token_ids", "ignore_eos", "min_tokens"),
)
_NEUTRAL_VALUES = {"repetition_penalty": 1, "top_k": -1, "best_of": 1, "response_format": {"type": "text"}}
# Dividing logits by less would overflow them.
_LEAST_TEMPERATURE = 0.01


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


# Any constraint makes pydantic refuse half a character, which JSON can hold and a tokenizer cannot.
_Text = Annotated[str, Field(min_length=0)]
_Positive = Annotated[int, Field(ge=1)]
_StopStrings = Annotated[
    list[Annotated[str, Field(min_length=1, max_length=200)]], Field(max_length=8), BeforeValidator(_as_list)
]


class StreamOptions(BaseModel):
    """OpenAI's `stream_options`. `include_usage` asks for a last event with the token counts."""

    include_usage: bool | None = None


class OpenAIRequest(BaseModel):
    """The fields that chat and text requests share. One that is left out takes the server's default."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    max_tokens: _Positive | None = None
    max_completion_tokens: _Positive | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    stop: _StopStrings | None = None
    seed: int | None = None
    n: _Positive | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    k: _Positive | None = None
    t: _Positive | None = None
    select: Selection | None = None

    @model_validator(mode="after")
    def _refuse_unsupported(self) -> Self:
        extra = self.model_extra or {}
        asked = [
            name for name in _UNSUPPORTED if extra.get(name) and extra[name] != _NEUTRAL_VALUES.get(name)
        ]
        if asked:
            raise ValueError(f"This server does not support {' or '.join(asked)}")
        return self


class RequestMessage(BaseModel):
    """One message of a chat. Its other fields, such as tool calls, are kept for the chat template."""

    model_config = ConfigDict(extra="allow")

    role: Literal["system", "user", "assistant", "tool"]
    content: _Text

    @model_validator(mode="before")
    @classmethod
    def _standardise(cls, message: Any) -> Any:
        return standard_message(message) if isinstance(message, dict) else message


class ChatRequest(OpenAIRequest):
    """The body of a request to `/v1/chat/completions`."""

    messages: Annotated[list[RequestMessage], Field(min_length=1)]

    def prompts(self) -> list[tuple[Message, ...]]:
        """Return the chat, as the only prompt of the request."""
        return [
            tuple(
                Message(message.role, message.content, message.model_extra or {}) for message in self.messages
            )
        ]


class TextRequest(OpenAIRequest):
    """The body of a request to `/v1/completions`."""

    prompt: Annotated[
        list[Annotated[str, Field(min_length=1)]], Field(min_length=1), BeforeValidator(_as_list)
    ]

    def prompts(self) -> list[str]:
        """Return the texts to continue, in order."""
        return self.prompt


@dataclass(frozen=True)
class RequestTranslator:
    """Turns a client's request into requests for the temporal sampler, within the server's limits.

    `sampling` and the pool's strategy are the defaults. There is one tokenizer for each group of checkpoints
    that share engines.
    """

    pool: CheckpointPool
    tokenizers: Sequence[Tokenizer]
    style: PromptStyle
    sampling: SamplingParams
    max_k: int
    max_context: int

    def questions(self, request: ChatRequest | TextRequest) -> list[TemporalRequest]:
        """Return a sampler request for each choice of the response: `n` for each prompt, in order.

        Raises `UsageError` if the request is past the server's limits.
        """
        strategy, n = self._strategy(request), request.n or 1
        samples = len(request.prompts()) * n * strategy.k
        if samples > self.max_k:
            raise UsageError(
                f"The request needs {samples} samples (k × n × prompts), past the limit of {self.max_k}."
            )
        seed = secrets.randbits(62) if request.seed is None else request.seed
        questions = []
        for asked in request.prompts():
            problem = Problem("request", asked, None, self.pool.grader("auto"), "")
            prompts = [self._prompt(problem, tokenizer) for tokenizer in self.tokenizers]
            sampling = self._sampling(request, max(len(prompt.token_ids) for prompt in prompts))
            questions += [
                TemporalRequest(prompts, derive_seed(seed, i), sampling, strategy) for i in range(n)
            ]
        return questions

    def example(self) -> Prompt:
        """Return the prompt that a chat of one message becomes."""
        chat = (Message("user", "(the client's message)"),)
        return self._prompt(Problem("request", chat, None, self.pool.grader("auto"), ""), self.tokenizers[0])

    def _strategy(self, request: ChatRequest | TextRequest) -> Strategy:
        default = self.pool.strategy
        t, select = request.t or default.t, request.select or default.select
        weights = default.weights if t == default.t else None
        early_stop = default.early_stop and select == "maj"
        strategy = Strategy(request.k or default.k, t, select, default.spacing, weights, early_stop)
        check_strategy(strategy, len(self.pool.models), self.pool.scorer is not None, self.max_k)
        return strategy

    def _prompt(self, problem: Problem, tokenizer: Tokenizer) -> Prompt:
        """Tokenise a prompt. A chat goes through the chat template, and plain text is left as it is."""
        if not isinstance(problem.prompt, str):
            return build_prompts([problem], self.style, tokenizer)[0]
        bos = tokenizer.pretrained.bos_token
        [token_ids] = tokenizer.encode(
            [problem.prompt], templated=bool(bos and problem.prompt.startswith(bos))
        )
        if not len(token_ids):
            raise UsageError("The prompt has no tokens.")
        reply_format = tokenizer.reply_format(self.style.chat_template, self.style.chat_template_kwargs)
        return Prompt(problem, problem.prompt, token_ids, reply_format=reply_format)

    def _sampling(self, request: ChatRequest | TextRequest, prompt_tokens: int) -> SamplingParams:
        default, room = self.sampling, self.max_context - prompt_tokens
        tokens = (
            request.max_completion_tokens or request.max_tokens or max(1, min(default.max_new_tokens, room))
        )
        if tokens > room:
            raise UsageError(
                f"The prompt has {prompt_tokens} tokens and may get {tokens} more, which is past this "
                f"server's maximum context length of {self.max_context}."
            )
        temperature = default.temperature if request.temperature is None else request.temperature
        return replace(
            default,
            max_new_tokens=tokens,
            temperature=temperature if temperature >= _LEAST_TEMPERATURE else 0,
            top_p=request.top_p or default.top_p,
            stop=(*default.stop, *(request.stop or ())),
        )
