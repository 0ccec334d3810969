"""The parts of the `transformers` engine's decoding: picking a token, top-p and patterns."""

import re

import numpy as np
import pytest
import torch

from sampling.engines.choice import EngineSpec
from sampling.engines.decoding import inverse_cdf, outside_nucleus
from sampling.models import ModelSource
from sampling.records.errors import UsageError
from sampling.types import GenerationRequest, SamplingParams
from tests.tiny import BOS, save_byte_model


@pytest.mark.parametrize("vocabulary", [64, 1024, 1000, 257])
def test_blocks_find_what_one_running_sum_finds_and_never_a_token_of_no_weight(vocabulary):
    torch.manual_seed(0)
    weights = torch.rand(6, vocabulary) ** 8 * (torch.rand(6, vocabulary) < 0.3)
    weights[0, : vocabulary // 2] = weights[1, vocabulary // 2 :] = 0
    uniforms = torch.rand(6, 200, dtype=torch.float64)
    uniforms[:, 0], uniforms[:, 1] = 0, 1 - 2**-53
    running = weights.double().cumsum(dim=1)

    found = inverse_cdf(weights, uniforms)
    expected = torch.searchsorted(running, uniforms * running[:, -1:], right=True)
    assert torch.equal(found[:, 2:], expected[:, 2:])
    assert (weights.gather(1, found) > 0).all()


def plain_nucleus(row, top_p):
    kept, total = set(), 0.0
    for probability, token in sorted(zip(row.double().softmax(0).tolist(), range(len(row)), strict=True))[
        ::-1
    ]:
        if total < top_p:
            kept.add(token)
        total += probability
    return kept


@pytest.mark.parametrize("spread", [0.1, 1, 3])
def test_each_row_keeps_the_fewest_tokens_that_reach_its_own_top_p(spread):
    top_ps = [1e-9, 0.1, 0.5, 0.95, 0.999]
    logits = spread * torch.randn(len(top_ps), 300, generator=torch.Generator().manual_seed(0))
    dropped = outside_nucleus(logits, torch.tensor(top_ps)[:, None])
    for row, top_p, mask in zip(logits, top_ps, dropped, strict=True):
        assert set((~mask).nonzero().flatten().tolist()) == plain_nucleus(row, top_p)


def test_ties_stay_together_and_a_top_p_of_one_drops_only_what_is_impossible():
    logits = torch.tensor([[1.0, 0.0, 1.0, -torch.inf]])
    assert outside_nucleus(logits, 0.1).tolist() == [[False, True, False, True]]
    assert outside_nucleus(logits, 1.0).tolist() == [[False, False, False, True]]


PATTERNS = [r"[a-c]{2,5}:[0-9]", "(yes|no)", r"(\\(le|ge)|\{[0-9]{1,2}\}|é){1,4}", None]


def engine_of(folder):
    return EngineSpec("transformers", ModelSource(folder), "cpu", max_tokens=128).start()


def sampled(engine, patterns, samples=8):
    prompt = np.array([BOS, 9, 10], np.int32)
    engine.add(
        [
            GenerationRequest(
                place * samples + sample, prompt, 5, sample, SamplingParams(samples, 30, pattern=pattern)
            )
            for place, pattern in enumerate(patterns)
            for sample in range(samples)
        ]
    )
    done = {}
    while len(done) < samples * len(patterns):
        done |= engine.step()
    return [[done[place * samples + sample] for sample in range(samples)] for place in range(len(patterns))]


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    return engine_of(save_byte_model(tmp_path_factory.mktemp("bytes")))


def test_each_request_of_a_batch_keeps_to_its_own_pattern(engine):
    *constrained, free = sampled(engine, PATTERNS)
    for pattern, completions in zip(PATTERNS, constrained, strict=False):
        assert all(
            re.fullmatch(pattern, completion.text) and not completion.truncated for completion in completions
        )
    assert len({completion.text for completion in constrained[0]}) > 4
    assert [completion.text for completion in free] == [
        completion.text for completion in sampled(engine, [None])[0]
    ]


def test_the_allowed_tokens_keep_their_odds(engine):
    [completions] = sampled(engine, ["[ab]"], samples=32)
    tokens = sorted({int(completion.token_ids[0]) for completion in completions})
    expected = engine.model(torch.tensor([[BOS, 9, 10]])).logits[0, -1, tokens].log_softmax(dim=0).tolist()
    assert len(tokens) == 2
    for completion in completions:
        assert completion.logprobs[0] == pytest.approx(
            expected[tokens.index(completion.token_ids[0])], abs=1e-4
        )


def test_a_tokenizer_that_cannot_be_constrained_is_named_as_the_cause(model_folder):
    with pytest.raises(UsageError, match="tokenizer"):
        sampled(engine_of(model_folder), ["yes"])
