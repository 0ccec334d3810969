"""A problem: something to ask a model, and how to grade its reply."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Message:
    """One turn of a chat. `extras` is what else a chat template reads, such as `tool_calls` or `name`."""

    role: str
    content: str
    extras: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def as_dict(self) -> dict[str, Any]:
        """Return the message as chat templates, OpenAI's API and reward functions take it."""
        return {"role": self.role, "content": self.content, **self.extras}


# Plain text, or a chat.
Asked = str | tuple[Message, ...]


def prompt_text(prompt: Asked) -> str:
    """Return the text, or that of all the chat's messages."""
    return prompt if isinstance(prompt, str) else "\n".join(message.content for message in prompt)


@dataclass(frozen=True)
class Problem:
    """One row of a data file, as it was understood.

    Rows of one `group` come from one source, and are split and resampled together. A true claim and
    its false twin share a `pair`. `meta` holds the file's other columns. `reply` is one to imitate.
    A problem with `options`, each a context and its continuation, is answered by the likeliest of them.
    `tools` are the JSON schemas of the functions that the prompt offers.
    """

    id: str
    prompt: str | tuple[Message, ...]
    gold: str | None
    grader: str
    group: str
    pair: str | None = None
    meta: Mapping[str, Any] = field(default_factory=dict)
    reply: str | None = None
    options: tuple[tuple[str, str], ...] = ()
    tools: tuple[Mapping[str, Any], ...] = ()


def by_group(problems: Iterable[Problem]) -> list[list[Problem]]:
    """The problems of each group, with groups in order of first appearance."""
    groups: dict[str, list[Problem]] = {}
    for problem in problems:
        groups.setdefault(problem.group, []).append(problem)
    return list(groups.values())
