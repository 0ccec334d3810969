"""The log-probabilities of given tokens, from a `transformers` model."""

from collections.abc import Callable, Iterable

import torch
from torch.nn.utils.rnn import pad_sequence

from sampling.tokenizer import Tokenizer
from sampling.types import Completion, GenerationRequest

# From left-padded token ids, their mask, each row's adapter and a count, to that many last logits a row.
Logits = Callable[[torch.Tensor, torch.Tensor, list[str | None], int], torch.Tensor]

_BATCH_TOKENS = 2048


def score_given(
    draws: Iterable[GenerationRequest], logits_of: Logits, tokenizer: Tokenizer
) -> dict[int, Completion]:
    """One batch of the shortest draws. Those that differ only in their last token share a row."""
    rows: dict[tuple[tuple[int, ...], str | None], dict[int, list[int]]] = {}
    cases = [(draw, draw.forced_tokens.tolist()) for draw in draws if draw.forced_tokens is not None]
    for draw, given in sorted(cases, key=lambda case: len(case[0].prompt) + len(case[1])):
        seen = (*draw.prompt.tolist(), *given[:-1])
        if rows and (seen, draw.adapter) not in rows and (len(rows) + 1) * len(seen) > _BATCH_TOKENS:
            break
        rows.setdefault((seen, draw.adapter), {})[draw.id] = given

    token_ids = pad_sequence([torch.tensor(seen) for seen, _ in rows], True, -1, padding_side="left")
    longest = max(len(given) for own in rows.values() for given in own.values())
    logits = logits_of(token_ids.clamp(min=0), (token_ids >= 0).long(), [own for _, own in rows], longest)
    scored = {}
    for row, own in zip(logits, rows.values(), strict=True):
        for id_, given in own.items():
            logprobs = row[-len(given) :].float().log_softmax(dim=-1)[range(len(given)), given]
            scored[id_] = tokenizer.completion(given, logprobs.tolist(), False)
    return scored
