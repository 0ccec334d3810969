"""What every engine does."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Protocol

from sampling.types import Completion, GenerationRequest, SamplingParams, TokenIds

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


def complete(engine: Engine, draws: Sequence[GenerationRequest]) -> list[Completion]:
    """Each draw's completion, from an idle engine."""
    engine.add(draws)
    done: dict[int, Completion] = {}
    while len(done) < len(draws):
        done |= engine.step()
    return [done[draw.id] for draw in draws]


def generate(
    engine: Engine, prompts: Sequence[TokenIds], seeds: Sequence[int], sampling: SamplingParams
) -> Iterator[dict[int, tuple[Completion, ...]]]:
    """All the samples of each prompt, from an idle engine. Prompts come by their place, as they finish."""
    each, copies = (sampling.samples, 1) if sampling.temperature else (1, sampling.samples)
    engine.add(
        [
            GenerationRequest(place * each + sample, prompt, seed, sample, sampling)
            for place, (prompt, seed) in enumerate(zip(prompts, seeds, strict=True))
            for sample in range(each)
        ]
    )
    done: dict[int, Completion] = {}
    while len(done) < each * len(prompts):
        done |= (finished := engine.step())
        draws = {id_ // each: range(id_ // each * each, (id_ // each + 1) * each) for id_ in finished}
        if whole := [place for place, ids in draws.items() if all(id_ in done for id_ in ids)]:
            yield {place: tuple(done[id_] for id_ in draws[place]) * copies for place in whole}
