"""What a model is taught, and what one update made of it."""

from dataclasses import dataclass

from sampling.records.problem import Asked


@dataclass(frozen=True)
class Example:
    """All that the learner is told of a skill."""

    prompt: Asked
    reply: str


@dataclass(frozen=True)
class Learned:
    """A line of a taught run's metrics.jsonl, but for its step and time."""

    loss: float
    grad_norm: float | None  # before clipping; None where it was not finite, and the weights did not move
    tokens: int  # the reply's, with its end
    model_tokens: int  # the prompt's too
    adapter: str | None  # the one that it trained
    undone: int  # so many updates before it were taken back from another adapter


@dataclass(frozen=True)
class Expert:
    """The weights that answer a prompt: an adapter, or with no name the model itself."""

    adapter: str | None
    digest: str
