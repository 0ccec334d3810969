"""Draws that go through a `transformers` model together, a token at a time.

Each prompt goes through the model once, and samples share a row of the batch for as long as they agree.
Finished rows leave the batch.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from llguidance import LLMatcher
from torch.nn import functional

from sampling.engines import patterns
from sampling.engines.caches import Cache
from sampling.engines.nucleus import outside_nucleus
from sampling.tokenizer import Tokenizer
from sampling.types import Completion, GenerationRequest, SamplingParams

_BLOCK = 128


@dataclass(frozen=True)
class _Row:
    """The draws of one family that have taken the same tokens so far."""

    family: int
    draws: tuple[GenerationRequest, ...]
    tokens: tuple[int, ...] = ()
    logprobs: tuple[float, ...] = ()
    matcher: LLMatcher | None = None


class DecodeBatch:
    """A family is the draws with one prompt, seed and adapter. All sample alike, but for patterns."""

    def __init__(
        self, families: Sequence[Sequence[GenerationRequest]], cache: Cache, tokenizer: Tokenizer
    ) -> None:
        self._cache, self._tokenizer = cache, tokenizer
        self._sampling = families[0][0].sampling
        # A generator for each family, so that its samples do not depend on its neighbours in the batch.
        self._generators = [np.random.default_rng(family[0].seed) for family in families]
        self.tokens: dict[int, tuple[int, ...]] = {draw.id: () for family in families for draw in family}
        """What each unfinished draw has taken. Removing one cancels it."""
        self._logits = cache.start([own[0].prompt for own in families], [own[0].adapter for own in families])
        self._rows = [self._first_row(number, family) for number, family in enumerate(families)]

    def step(self) -> dict[int, Completion]:
        sampling, finished = self._sampling, {}
        uniforms = np.stack([generator.random(sampling.samples) for generator in self._generators])
        if any(matchers := [row.matcher for row in self._rows]):
            self._logits = patterns.masked(self._logits, matchers)
        tokens, logprobs = _draw(self._logits, uniforms[[row.family for row in self._rows]], sampling)
        live: list[_Row] = []
        parents: list[int] = []
        for parent, row in enumerate(self._rows):
            for child in self._branch(row, tokens[parent], logprobs[parent]):
                ids = [draw.id for draw in child.draws]
                stopped = not sampling.full_length and self._has_stopped(child.tokens)
                if stopped or len(child.tokens) == sampling.max_new_tokens:
                    completion = self._tokenizer.completion(child.tokens, child.logprobs, not stopped)
                    finished.update(dict.fromkeys(ids, completion))
                else:
                    self.tokens.update(dict.fromkeys(ids, child.tokens))
                    live.append(child)
                    parents.append(parent)
        for id_ in finished:
            del self.tokens[id_]
        if live:
            self._rows, self._logits = live, self._cache.extend(parents, [row.tokens[-1] for row in live])
        return finished

    def _first_row(self, number: int, family: Sequence[GenerationRequest]) -> _Row:
        pattern, width = family[0].sampling.pattern, self._logits.shape[1]
        matcher = patterns.matcher(pattern, self._tokenizer, width) if pattern else None
        return _Row(number, tuple(family), matcher=matcher)

    def _branch(self, row: _Row, tokens: list[int], logprobs: list[float]) -> Iterator[_Row]:
        """A longer row for each distinct token that the row's draws took."""
        took: dict[int, list[GenerationRequest]] = {}
        for draw in row.draws:
            if draw.id in self.tokens:
                took.setdefault(tokens[draw.sample], []).append(draw)
        for token, draws in took.items():
            logprob, matcher = (
                logprobs[draws[0].sample],
                row.matcher and patterns.advanced(row.matcher, token),
            )
            yield _Row(row.family, tuple(draws), (*row.tokens, token), (*row.logprobs, logprob), matcher)

    def _has_stopped(self, tokens: tuple[int, ...]) -> bool:
        if tokens[-1] in self._tokenizer.stop_ids:
            return True
        # A token holds at least a byte. One more keeps the leading space that some decoders strip.
        return any(
            text in self._tokenizer.decode(tokens[-len(text.encode()) - 1 :]) for text in self._sampling.stop
        )


def _draw(
    logits: torch.Tensor, uniforms: np.ndarray, sampling: SamplingParams
) -> tuple[list[list[int]], list[list[float]]]:
    """Tokens and their log-probabilities, [rows, samples], by inverting each row's distribution."""
    logits = logits if sampling.temperature in (0, 1) else logits / sampling.temperature
    probabilities = logits.softmax(dim=-1)
    if sampling.temperature == 0:
        tokens = logits.argmax(dim=-1, keepdim=True).expand(uniforms.shape)
    else:
        if sampling.top_p < 1:
            probabilities.masked_fill_(outside_nucleus(logits, sampling.top_p), 0)
        tokens = quantiles(probabilities, torch.tensor(uniforms, device=logits.device))
    return tokens.tolist(), probabilities.gather(-1, tokens).log().tolist()


def quantiles(weights: torch.Tensor, shares: torch.Tensor) -> torch.Tensor:
    """The place in each row at which its running sum passes each share of its total.

    A running sum is slow, so it is taken over blocks, and then within the block that was hit.
    """
    size = math.gcd(weights.shape[1], _BLOCK)
    blocks = weights.unflatten(1, (-1, size))
    running = blocks.sum(dim=2).cumsum(dim=1, dtype=torch.float64)
    points = shares * running[:, -1:]
    hit = torch.searchsorted(running, points, right=True)
    start, end = functional.pad(running, (1, 0)).gather(1, hit), running.gather(1, hit)
    within = blocks.gather(1, hit[..., None].expand(-1, -1, size)).cumsum(dim=2, dtype=torch.float64)
    points = ((points - start) / (end - start))[..., None] * within[..., -1:]
    return hit * size + (within[..., :-1] <= points).sum(dim=2)
