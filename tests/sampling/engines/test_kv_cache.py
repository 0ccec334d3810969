"""The cache that shares prompts, beside the model's own."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import scaled_dot_product_attention

from sampling import tree_attention
from sampling.engines import kv_cache
from sampling.engines.choice import EngineSpec
from sampling.engines.kv_cache import PaddedCache, SharedCache
from sampling.models import ModelSource
from tests.tiny import save_tiny_model, tiny_model

MODEL = tiny_model().requires_grad_(False)
PROMPTS = st.lists(st.lists(st.integers(8, 10), min_size=1, max_size=9), min_size=1, max_size=6)
# For each step, which rows go on. They are taken modulo the number of rows.
PARENTS = st.lists(st.lists(st.integers(0, 20), min_size=1, max_size=9), max_size=7)


def start_engine(folder):
    return EngineSpec("transformers", ModelSource(folder), "cpu", 128).start()


def forward(token_ids, adapters, **arguments):
    return MODEL(input_ids=token_ids.long(), **arguments)


@settings(max_examples=40)
@given(PROMPTS, PARENTS)
def test_both_give_the_same_logits_however_rows_branch_and_end(prompts, steps):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(kv_cache._TREE_TOKENS, "cpu", 8)
        patch.setattr(kv_cache, "_GROWTH_TOKENS", 1)
        patch.setattr(tree_attention, "_LONG_BRANCH", 4)
        caches, rows = (SharedCache(forward, MODEL), PaddedCache(forward)), len(prompts)
        arrays = [np.array(prompt, np.int32) for prompt in prompts]
        torch.testing.assert_close(*(cache.start(arrays, [None] * rows) for cache in caches))
        for step in steps:
            parents, rows = [parent % rows for parent in step], len(step)
            torch.testing.assert_close(*(cache.extend(parents, step) for cache in caches))


def test_large_scores_are_not_rounded_to_bf16():
    torch.manual_seed(0)
    (query, key, value), offset, outputs = torch.randn(3, 1, 1, 40, 16).bfloat16(), 8, []
    query, key = query + offset, key / 8 + offset

    def attention_only(token_ids, adapters, attend, position_ids, **_):
        at = position_ids[0]
        outputs.append(attend(query[:, :, at], key[:, :, at], value[:, :, at], None))
        return SimpleNamespace(logits=torch.zeros(1, 1, 1))

    cache = SharedCache(attention_only, tiny_model().bfloat16())
    cache.start([np.zeros(20, np.int32)], [None])
    for _ in range(20):
        cache.extend([0], [0])
    exact = scaled_dot_product_attention(query.float(), key.float(), value.float(), is_causal=True)
    torch.testing.assert_close(torch.cat(outputs, 1).transpose(1, 2).float(), exact, atol=0.03, rtol=0)


def test_a_prompts_keys_are_kept_once_for_all_its_samples():
    def kept(samples):
        cache = SharedCache(forward, MODEL)
        cache.start([np.full(900, 8, np.int32)], [None])
        cache.extend([0] * samples, list(range(samples)))
        return sum(states.numel() for layer in cache._layers for states in (*layer.prompts, *layer.generated))

    assert kept(16) < 2 * kept(1)


@pytest.mark.parametrize(
    ("architecture", "changes", "shares"),
    [
        ("llama", {}, True),
        ("qwen3", {}, True),
        ("mistral", {"sliding_window": 5}, False),
        ("doge", {"keep_window_size": 16}, False),
        ("bloom", {}, False),
    ],
)
def test_the_engine_shares_prompts_where_the_architecture_allows(architecture, changes, shares, tmp_path):
    assert start_engine(save_tiny_model(tmp_path, architecture, **changes)).shares_prompts == shares


def test_a_model_that_mixes_tokens_outside_attention_is_caught_and_gets_its_own_cache(model_folder):
    engine = start_engine(model_folder)
    engine.model.model.embed_tokens.register_forward_hook(lambda module, inputs, output: output.cumsum(dim=1))
    assert not engine._can_share_prompts()


def test_a_model_that_gives_logits_for_every_token_gets_its_own_cache(model_folder):
    engine = start_engine(model_folder)
    engine.model.register_forward_pre_hook(
        lambda module, inputs, arguments: (inputs, arguments | {"logits_to_keep": 0}), with_kwargs=True
    )
    assert not engine._can_share_prompts()
