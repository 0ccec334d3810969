"""Draws that go through a `transformers` model together, a token at a time.

Nothing is computed twice: the opening that all prompts share goes through the model once, each prompt
once, and samples share a row of the batch for as long as they agree. Finished rows leave the batch.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from transformers import Cache

from sampling.engines.nucleus import outside_nucleus
from sampling.engines.protocol import Draw, Sampling
from sampling.records.rollout import Completion, TokenIds, shared_length
from sampling.tokenizer import Tokenizer


class Forward(Protocol):
    def __call__(
        self, token_ids: torch.Tensor, mask: torch.Tensor, cache: Cache | None, adapters: list[str | None]
    ) -> tuple[torch.Tensor, Cache]:
        """Each row's next logits, and the cache with these tokens in it."""


@dataclass(frozen=True)
class _Row:
    """The draws of one family that have taken the same tokens so far."""

    family: int
    draws: tuple[Draw, ...]
    tokens: tuple[int, ...] = ()
    logprobs: tuple[float, ...] = ()


class Cohort:
    """A family is the draws with one prompt, seed and adapter. All families have the same `Sampling`."""

    def __init__(
        self, families: Sequence[Sequence[Draw]], forward: Forward, tokenizer: Tokenizer, share_opening: bool
    ) -> None:
        self._forward, self._tokenizer = forward, tokenizer
        self._sampling = families[0][0].sampling
        # A generator for each family, so that its samples do not depend on its neighbours in the batch.
        self._generators = [np.random.default_rng(family[0].seed) for family in families]
        self._rows = [_Row(number, tuple(family)) for number, family in enumerate(families)]
        self.tokens: dict[int, tuple[int, ...]] = {draw.id: () for family in families for draw in family}
        """What each unfinished draw has taken. Removing one cancels it."""
        self._prefill([family[0].prompt for family in families], share_opening)

    def step(self) -> dict[int, Completion]:
        sampling, finished = self._sampling, {}
        uniforms = np.stack([generator.random(sampling.samples) for generator in self._generators])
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
            self._extend(live, parents)
        return finished

    def _prefill(self, prompts: list[TokenIds], share_opening: bool) -> None:
        """Lay each row out as shared opening, padding, own tokens."""
        shared, cache, adapters = 0, None, self._adapters()
        if share_opening and len(prompts) > 1 and len(set(adapters)) == 1:
            shared = min(shared_length(prompts[0], prompt[:-1]) for prompt in prompts)
        self._mask = torch.ones(len(prompts), max(map(len, prompts)), dtype=torch.long)
        if shared:
            opening = torch.tensor(prompts[0][None, :shared])
            _, cache = self._forward(opening, self._mask[:1, :shared], None, adapters[:1])
            cache.reorder_cache(torch.zeros(len(prompts), dtype=torch.long))
        own = torch.zeros(len(prompts), self._mask.shape[1] - shared, dtype=torch.long)
        for row, prompt in enumerate(prompts):
            padding = self._mask.shape[1] - len(prompt)
            own[row, padding:] = torch.tensor(prompt[shared:])
            self._mask[row, shared : shared + padding] = 0
        self._logits, self._cache = self._forward(own, self._mask, cache, adapters)

    def _extend(self, rows: list[_Row], parents: list[int]) -> None:
        if parents != list(range(len(self._rows))):
            self._cache.reorder_cache(torch.tensor(parents))
            self._mask = self._mask[parents]
        self._rows, self._mask = rows, torch.nn.functional.pad(self._mask, (0, 1), value=1)
        newest = torch.tensor([row.tokens[-1:] for row in rows])
        self._logits, self._cache = self._forward(newest, self._mask, self._cache, self._adapters())

    def _adapters(self) -> list[str | None]:
        return [row.draws[0].adapter for row in self._rows]

    def _branch(self, row: _Row, tokens: list[int], logprobs: list[float]) -> Iterator[_Row]:
        """A longer row for each distinct token that the row's draws took."""
        took: dict[int, list[Draw]] = {}
        for draw in row.draws:
            if draw.id in self.tokens:
                took.setdefault(tokens[draw.sample], []).append(draw)
        for token, draws in took.items():
            logprob = logprobs[draws[0].sample]
            yield _Row(row.family, tuple(draws), (*row.tokens, token), (*row.logprobs, logprob))

    def _has_stopped(self, tokens: tuple[int, ...]) -> bool:
        if tokens[-1] in self._tokenizer.stop_ids:
            return True
        # A token holds at least a byte. One more keeps the leading space that some decoders strip.
        return any(
            text in self._tokenizer.decode(tokens[-len(text.encode()) - 1 :]) for text in self._sampling.stop
        )


def _draw(
    logits: torch.Tensor, uniforms: np.ndarray, sampling: Sampling
) -> tuple[list[list[int]], list[list[float]]]:
    """Tokens and their log-probabilities, [rows, samples], by inverting each row's distribution."""
    logprobs = (logits / (sampling.temperature or 1.0)).log_softmax(dim=-1)
    if sampling.temperature == 0:
        tokens = logits.argmax(dim=-1, keepdim=True).expand(uniforms.shape)
    else:
        probabilities = logprobs.exp()
        if sampling.top_p < 1:
            probabilities.masked_fill_(outside_nucleus(logprobs, sampling.top_p), 0)
        cumulative = probabilities.cumsum(dim=-1, dtype=torch.float64)
        points = torch.tensor(uniforms, device=logits.device) * cumulative[:, -1:]
        tokens = torch.searchsorted(cumulative, points, right=True)
    return tokens.tolist(), logprobs.gather(-1, tokens).tolist()
