"""What a client may ask, in OpenAI's terms, with k, t and select besides."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from benchmarks.data.chats import standard_message
from sampling.records.problem import Message
from sampling.temporal.selection import Selection

# Accepted only when they ask for nothing, since ignoring them would give another answer than was meant.
_UNSUPPORTED = (
    *("tools", "functions", "logprobs", "top_logprobs", "logit_bias", "echo", "suffix", "response_format"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty", "top_k", "min_p", "best_of"),
    *("chat_template_kwargs", "structured_outputs", "stop_token_ids", "ignore_eos", "min_tokens"),
)
_NOTHING = {"repetition_penalty": 1, "top_k": -1, "best_of": 1, "response_format": {"type": "text"}}


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


# Any constraint makes pydantic refuse half a character, which JSON can hold and a tokenizer cannot.
Text = Annotated[str, Field(min_length=0)]
Count = Annotated[int, Field(ge=1)]


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class Request(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    stop: (
        Annotated[
            list[Annotated[str, Field(min_length=1, max_length=200)]],
            Field(max_length=8),
            BeforeValidator(_listed),
        ]
        | None
    ) = None
    seed: int | None = None
    n: Count | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    k: Count | None = None
    t: Count | None = None
    select: Selection | None = None

    @model_validator(mode="after")
    def _supported(self) -> Self:
        extra = self.model_extra or {}
        if asked := [name for name in _UNSUPPORTED if extra.get(name) and extra[name] != _NOTHING.get(name)]:
            raise ValueError(f"This server does not support {' or '.join(asked)}")
        return self


class Turn(BaseModel):
    """A message, with whatever else a chat template reads of it, such as the calls that it made."""

    model_config = ConfigDict(extra="allow")

    role: Literal["system", "user", "assistant", "tool"]
    content: Text

    @model_validator(mode="before")
    @classmethod
    def _standard(cls, turn: Any) -> Any:
        return standard_message(turn) if isinstance(turn, dict) else turn


class ChatRequest(Request):
    messages: Annotated[list[Turn], Field(min_length=1)]

    def prompts(self) -> list[tuple[Message, ...]]:
        return [tuple(Message(turn.role, turn.content, turn.model_extra or {}) for turn in self.messages)]


class TextRequest(Request):
    prompt: Annotated[
        list[Annotated[str, Field(min_length=1)]], Field(min_length=1), BeforeValidator(_listed)
    ]

    def prompts(self) -> list[str]:
        return self.prompt
