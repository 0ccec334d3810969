"""What every engine does."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Protocol

from sampling.types import Completion, GenerationRequest, SamplingParams, TokenIds

if TYPE_CHECKING:
    import torch


class Engine(Protocol):
    def add(self, draws: Sequence[GenerationRequest]) -> None:
        """Take on more work. No two unfinished draws may have the same id."""

    def step(self) -> dict[int, Completion]:
        """Generate about a token for each running draw. Gives those that finished, by id."""

    def text_so_far(self, draw: int) -> str:
        """What an unfinished draw has written."""

    def cancel(self, draws: Sequence[int]) -> None:
        """Give up unfinished draws, and free what they hold."""

    def load_weights(self, weights: Iterable[tuple[str, "torch.Tensor"]]) -> None:
        """Replace an idle engine's weights with a whole `state_dict`, and forget what the old computed."""

    def sleep(self) -> None:
        """An idle engine that `sleeps` gives its GPU memory back, and cannot sample until `load_weights`."""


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
