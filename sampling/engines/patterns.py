"""Constrained decoding for the `transformers` engine: which tokens keep a completion within its pattern."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from llguidance import LLMatcher, LLTokenizer
from llguidance.hf import from_tokenizer

from sampling.records.errors import UsageError
from sampling.tokenizer import Tokenizer


def matcher(pattern: str, tokenizer: Tokenizer, width: int) -> LLMatcher:
    """At the start of a completion. `width` is the number of logits, which may exceed the vocabulary."""
    fresh = LLMatcher(_vocabulary(tokenizer, width), LLMatcher.grammar_from_regex(pattern), log_level=0)
    if fresh.is_error():
        raise ValueError(f"Not a usable pattern: {fresh.get_error()}")
    return fresh


def advanced(before: LLMatcher, token: int) -> LLMatcher:
    after = before.deep_copy()
    after.consume_token(token)
    return after


def masked(logits: torch.Tensor, matchers: Sequence[LLMatcher | None]) -> torch.Tensor:
    """A row's stop tokens are allowed only where its pattern may end."""
    allowed = np.ones(logits.shape, dtype=bool)
    for row, own in enumerate(matchers):
        if own:
            allowed[row] = np.frombuffer(own.compute_logit_bias(), dtype=np.uint8) > 0
    return logits.masked_fill(~torch.from_numpy(allowed).to(logits.device), -torch.inf)


@lru_cache(maxsize=2)
def _vocabulary(tokenizer: Tokenizer, width: int) -> LLTokenizer:
    try:
        return from_tokenizer(tokenizer.pretrained, width, sorted(tokenizer.stop_ids))
    except ValueError as error:
        raise UsageError(
            f"This model's tokenizer does not allow constrained decoding ({error}). Choose another model."
        ) from error
