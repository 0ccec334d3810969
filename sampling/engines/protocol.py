"""What every engine does."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Protocol

from sampling.types import Completion, GenerationRequest

if TYPE_CHECKING:
    import torch


# A whole `state_dict`, a tensor at a time. Each tensor may be valid only until the next.
Weights = Iterable[tuple[str, "torch.Tensor"]]


class Engine(Protocol):
    """Generates for many requests at once, a token at a time. `registry` names the classes that do."""

    def add(self, requests: Sequence[GenerationRequest]) -> None:
        """Take on more work. No two unfinished requests may have the same id."""

    def step(self) -> dict[int, Completion]:
        """Generate about a token for each running request, and return those that finished, by id."""

    def text_so_far(self, request_id: int) -> str:
        """Return what an unfinished request has written."""

    def cancel(self, request_ids: Sequence[int]) -> None:
        """Give up unfinished requests, and free what they hold."""

    def load_weights(self, weights: Weights) -> None:
        """Replace an idle engine's weights, and forget whatever the old ones computed."""

    def sleep(self) -> None:
        """With `enable_sleep_mode`, give the GPU's memory back. It cannot sample until `load_weights`."""
