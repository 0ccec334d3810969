"""The embedded engine, for machines without vLLM.

Nothing is computed twice: the opening that all prompts share goes through the model once, each prompt
once, and samples share a row of the batch for as long as they agree. Finished rows leave the batch.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from transformers import Cache

from sampling.engines.protocol import Sampling
from sampling.models import ModelSource, compute_dtype, obstacle_to_sharing
from sampling.records.rollout import Completion, TokenIds, shared_length
from sampling.tokenizer import Tokenizer

# Bounds on one batch: the first limits the KV cache, the second the logits.
_BATCH_TOKENS = 65_536
_BATCH_ROWS = 512


@dataclass(frozen=True)
class _Row:
    """The samples of one prompt that have drawn the same tokens so far."""

    prompt: int
    samples: tuple[int, ...]
    tokens: tuple[int, ...] = ()
    logprobs: tuple[float, ...] = ()


class TransformersEngine:
    def __init__(self, model: ModelSource, device: torch.device) -> None:
        self._tokenizer = Tokenizer(model)
        self._device = device
        self.model = model.load(compute_dtype(device)).to(device).requires_grad_(False)
        self._shares_openings = obstacle_to_sharing(self.model) is None

    def load_weights(self, weights: Iterable[tuple[str, torch.Tensor]]) -> None:
        state = self.model.state_dict()
        for name, tensor in weights:
            state.pop(name).copy_(tensor)
        if state:
            raise ValueError(f"The new weights lack {', '.join(state)}")

    @torch.no_grad()
    def generate(
        self, prompts: Sequence[TokenIds], seeds: Sequence[int], sampling: Sampling
    ) -> list[tuple[Completion, ...]]:
        results: dict[int, tuple[Completion, ...]] = {}
        for batch in _batches(prompts, sampling):
            completions = self._decode([prompts[i] for i in batch], [seeds[i] for i in batch], sampling)
            results.update(zip(batch, completions, strict=True))
        return [results[i] for i in range(len(prompts))]

    def _decode(
        self, prompts: list[TokenIds], seeds: list[int], sampling: Sampling
    ) -> list[tuple[Completion, ...]]:
        # A generator for each prompt, so that its samples do not depend on its neighbours in the batch.
        generators = [np.random.default_rng(seed) for seed in seeds]
        finished: dict[tuple[int, int], Completion] = {}
        rows = [_Row(prompt, tuple(range(sampling.samples))) for prompt in range(len(prompts))]
        logits, cache, mask = self._prefill(prompts)
        while True:
            uniforms = np.stack([generator.random(sampling.samples) for generator in generators])
            tokens, logprobs = _draw(logits, uniforms[[row.prompt for row in rows]], sampling)
            live: list[_Row] = []
            parents: list[int] = []
            for parent, row in enumerate(rows):
                for child in _branch(row, tokens[parent], logprobs[parent]):
                    stopped = self._has_stopped(child.tokens, sampling.stop)
                    if stopped or len(child.tokens) == sampling.max_new_tokens:
                        completion = self._tokenizer.completion(child.tokens, child.logprobs, not stopped)
                        finished.update({(child.prompt, sample): completion for sample in child.samples})
                    else:
                        live.append(child)
                        parents.append(parent)
            if not live:
                return [tuple(finished[p, s] for s in range(sampling.samples)) for p in range(len(prompts))]
            if parents != list(range(len(rows))):
                kept = torch.tensor(parents, device=self._device)
                cache.reorder_cache(kept)
                mask = mask[kept]
            rows = live
            mask = torch.nn.functional.pad(mask, (0, 1), value=1)
            logits, cache = self._forward(torch.tensor([row.tokens[-1:] for row in rows]), mask, cache)

    def _prefill(self, prompts: list[TokenIds]) -> tuple[torch.Tensor, Cache, torch.Tensor]:
        """Lay each row out as shared opening, padding, own tokens. Gives logits, cache and mask."""
        shared, cache = 0, None
        if self._shares_openings and len(prompts) > 1:
            shared = min(shared_length(prompts[0], prompt[:-1]) for prompt in prompts)
        mask = torch.ones(len(prompts), max(map(len, prompts)), dtype=torch.long, device=self._device)
        if shared:
            _, cache = self._forward(torch.tensor(prompts[0][None, :shared]), mask[:1, :shared], None)
            cache.reorder_cache(torch.zeros(len(prompts), dtype=torch.long, device=self._device))
        own = torch.zeros(len(prompts), mask.shape[1] - shared, dtype=torch.long)
        for row, prompt in enumerate(prompts):
            padding = mask.shape[1] - len(prompt)
            own[row, padding:] = torch.tensor(prompt[shared:])
            mask[row, shared : shared + padding] = 0
        return *self._forward(own, mask, cache), mask

    def _forward(
        self, token_ids: torch.Tensor, mask: torch.Tensor, cache: Cache | None
    ) -> tuple[torch.Tensor, Cache]:
        positions = (mask.cumsum(dim=1) - 1).clamp(min=0)[:, -token_ids.shape[1] :]
        output = self.model(
            input_ids=token_ids.to(self._device, torch.long),
            attention_mask=mask,
            position_ids=positions,
            past_key_values=cache,
            use_cache=True,
            logits_to_keep=1,
        )
        return output.logits[:, -1].float(), output.past_key_values

    def _has_stopped(self, tokens: tuple[int, ...], stop: tuple[str, ...]) -> bool:
        if tokens[-1] in self._tokenizer.stop_ids:
            return True
        # A token holds at least a byte. One more keeps the leading space that some decoders strip.
        return any(text in self._tokenizer.decode(tokens[-len(text.encode()) - 1 :]) for text in stop)


def _batches(prompts: Sequence[TokenIds], sampling: Sampling) -> Iterator[list[int]]:
    """Indices of prompts of like length, as many at a time as the bounds allow."""
    batch: list[int] = []
    for index in sorted(range(len(prompts)), key=lambda i: len(prompts[i])):
        rows = (len(batch) + 1) * sampling.samples
        tokens = rows * (len(prompts[index]) + sampling.max_new_tokens)
        if batch and (rows > _BATCH_ROWS or tokens > _BATCH_TOKENS):
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch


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
            ranked, order = probabilities.sort(dim=-1, descending=True)
            ranked[ranked.cumsum(dim=-1) - ranked >= sampling.top_p] = 0
            probabilities = probabilities.scatter(-1, order, ranked)
        cumulative = probabilities.cumsum(dim=-1, dtype=torch.float64)
        points = torch.tensor(uniforms, device=logits.device) * cumulative[:, -1:]
        tokens = torch.searchsorted(cumulative, points, right=True)
    return tokens.tolist(), logprobs.gather(-1, tokens).tolist()


def _branch(row: _Row, tokens: list[int], logprobs: list[float]) -> Iterator[_Row]:
    """A longer row for each distinct token that the row's samples drew."""
    drew: dict[int, list[int]] = {}
    for sample in row.samples:
        drew.setdefault(tokens[sample], []).append(sample)
    for token, samples in drew.items():
        yield _Row(row.prompt, tuple(samples), (*row.tokens, token), (*row.logprobs, logprobs[samples[0]]))
