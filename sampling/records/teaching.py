"""The records of `retainrl teach` that pass between its lessons, its learner and its router."""

from dataclasses import dataclass
from typing import Any

from sampling.records.problem import TextOrChat


@dataclass(frozen=True)
class TeachingExample:
    """A prompt and the reply to learn. It is all that the learner is told: no lesson or skill is named."""

    prompt: TextOrChat
    reply: str


@dataclass(frozen=True)
class TeachMetrics:
    """The figures of one update, which with its step and time make a line of a taught run's metrics.jsonl."""

    loss: float
    grad_norm: float | None  # before clipping; None where it was not finite, and the weights did not move
    tokens: int  # the reply's, with its stop token
    model_tokens: int  # the prompt's too
    adapter: str | None  # the one that it trained
    undone: int  # so many updates before it were taken back from another adapter


@dataclass(frozen=True)
class RoutedWeights:
    """The weights that answer a prompt: the named adapter, or with no name the model itself."""

    adapter: str | None
    digest: str


@dataclass(frozen=True)
class Heading:
    """The words by which a question points to one fact of a lesson. All but its `key` are stemmed."""

    key: str
    subject: tuple[str, ...]
    named: tuple[str, ...]  # the subject's words that have a capital
    rare: tuple[str, ...]  # the subject's words that the model's vocabulary lacks
    attribute: tuple[str, ...]
    cues: tuple[str, ...]


@dataclass(frozen=True)
class Topic:
    """What a lesson of facts is about, for routing questions to it. It holds no fact's value."""

    lesson: str
    updates: int
    headings: tuple[Heading, ...]
    names: tuple[str, ...]  # the rare names anywhere in the lesson
    mentions: tuple[str, ...]  # the words by which one fact's question refers to another's value
    filler: tuple[str, ...]  # what any question may say
    setting: tuple[str, ...] = ()  # the name of the place or firm that the whole lesson is about

    @classmethod
    def restored(cls, state: dict[str, Any]) -> "Topic":
        """Rebuild a topic from its JSON form in router.json."""
        headings = [Heading(**_with_tuples(heading)) for heading in state["headings"]]
        return cls(**_with_tuples(state | {"headings": headings}))


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
