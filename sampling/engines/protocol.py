"""What every engine does."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from sampling.records.rollout import Completion, TokenIds

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Sampling:
    """How to sample. Temperature 0 is greedy. A completion ends with the token that completes a `stop`."""

    samples: int
    max_new_tokens: int
    temperature: float = 1.0
    top_p: float = 1.0
    stop: tuple[str, ...] = ()


class Engine(Protocol):
    def generate(
        self, prompts: Sequence[TokenIds], seeds: Sequence[int], sampling: Sampling
    ) -> list[tuple[Completion, ...]]:
        """`sampling.samples` completions for each prompt, drawn with that prompt's seed."""

    def load_weights(self, weights: Iterable[tuple[str, "torch.Tensor"]]) -> None:
        """Replace the weights with a whole `state_dict`, and forget all that the old ones computed."""
