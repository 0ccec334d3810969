import re

import numpy as np
import pytest
import torch

from sampling.engines.choice import EngineSpec
from sampling.models import ModelSource
from sampling.records.errors import UsageError
from sampling.types import GenerationRequest, SamplingParams
from tests.tiny import BOS, save_byte_model

PATTERNS = [r"[a-c]{2,5}:[0-9]", "(yes|no)", r"(\\(le|ge)|\{[0-9]{1,2}\}|é){1,4}", None]


def engine_of(folder):
    return EngineSpec("transformers", ModelSource(folder), "cpu", max_tokens=128).start()


def drawn(engine, patterns, samples=8):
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


def test_each_draw_of_a_batch_keeps_to_its_own_pattern(engine):
    *constrained, free = drawn(engine, PATTERNS)
    for pattern, completions in zip(PATTERNS, constrained, strict=False):
        assert all(re.fullmatch(pattern, own.text) and not own.truncated for own in completions)
    assert len({own.text for own in constrained[0]}) > 4
    assert [own.text for own in free] == [own.text for own in drawn(engine, [None])[0]]


def test_the_allowed_tokens_keep_their_odds(engine):
    [completions] = drawn(engine, ["[ab]"], samples=32)
    tokens = sorted({int(own.token_ids[0]) for own in completions})
    expected = engine.model(torch.tensor([[BOS, 9, 10]])).logits[0, -1, tokens].log_softmax(dim=0).tolist()
    assert len(tokens) == 2
    for own in completions:
        assert own.logprobs[0] == pytest.approx(expected[tokens.index(own.token_ids[0])], abs=1e-4)


def test_a_tokenizer_that_cannot_be_constrained_is_named_as_the_cause(model_folder):
    with pytest.raises(UsageError, match="tokenizer does not allow constrained decoding"):
        drawn(engine_of(model_folder), ["yes"])
