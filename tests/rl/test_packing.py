import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rl.learner.batching import TrainingSample, depth_first, plain_batch, tree_batch
from rl.learner.packing import PassCosts, pack
from sampling.tree_attention import tree_mask

CPU = torch.device("cpu")
FULL = PassCosts(overhead=1000)


def sample(tokens):
    """One that is trained on all but its first token."""
    loss_mask = np.arange(len(tokens)) > 0
    return TrainingSample(np.array(tokens, np.int32), loss_mask, np.zeros(len(tokens), np.float32))


SAMPLES = st.lists(st.lists(st.sampled_from([0, 1, 256]), min_size=2, max_size=9).map(sample), min_size=1)


@given(SAMPLES)
def test_a_tree_holds_each_distinct_prefix_once_and_each_token_sees_just_its_own(samples):
    ordered = depth_first(samples)
    batch = tree_batch(ordered, CPU)
    tokens, ends = batch.input_ids[0].tolist(), batch.subtree_ends.tolist()
    seen = [tuple(tokens[j] for j in range(i + 1) if ends[j] > i) for i in range(len(tokens))]
    prefixes = [tuple(t.tokens[:n].tolist()) for t in ordered for n in range(1, len(t.tokens))]
    assert sorted(seen) == sorted(set(prefixes))
    assert [seen[index] for index in batch.logit_indices] == prefixes
    assert batch.position_ids[0].tolist() == [len(prefix) - 1 for prefix in seen]


@given(
    SAMPLES,
    st.integers(1, 5),
    st.integers(1, 30),
    st.booleans(),
    st.sampled_from([FULL, PassCosts(1, 20, 5)]),
)
def test_ranks_get_every_sample_once_in_equally_many_bounded_micro_batches(
    samples, ranks, budget, tree, costs
):
    shards = pack(samples, ranks, budget, tree, costs)
    micro_batches = [micro_batch for shard in shards for micro_batch in shard]
    assert len(shards) == ranks
    assert len({len(shard) for shard in shards}) == 1
    assert sorted(id(t) for micro_batch in micro_batches for t in micro_batch) == sorted(map(id, samples))
    layout = tree_batch if tree else plain_batch
    assert all(layout(packed, CPU).input_ids.numel() <= budget for packed in micro_batches if len(packed) > 1)


def test_ranks_get_equal_work():
    shards = pack([sample([number] * 20) for number in range(12)], 3, 1000, True, FULL)
    assert [[len(micro_batch) for micro_batch in shard] for shard in shards] == [[4], [4], [4]]


def test_no_samples_make_no_micro_batches():
    assert pack([], 2, 10, True, FULL) == [[], []]


def rollouts(prompts, length, group_size, new):
    return [
        sample([p] * length + [s] * (new + 1)) for p in range(prompts) for s in range(100, 100 + group_size)
    ]


def tokens_of(shard):
    return [tree_batch(micro_batch, CPU).input_ids.numel() for micro_batch in shard]


def test_cuts_fall_between_rollouts_so_that_no_prompt_is_computed_twice():
    [shard] = pack(rollouts(4, 100, 4, 10), 1, 400, True, FULL)
    assert tokens_of(shard) == [280, 280]


def test_a_cpu_takes_smaller_passes_than_the_budget_allows_and_a_gpu_fills_them():
    on = {
        device: pack(rollouts(16, 100, 4, 10), 1, 4096, True, PassCosts.for_device(device, 576))
        for device in ("cpu", "cuda")
    }
    assert [tokens_of(on[device][0]) for device in on] == [[560] * 4, [2240]]


@pytest.mark.parametrize(("prompt", "new", "passes"), [(64, 512, 8), (3000, 100, 1)])
def test_a_cpu_cuts_a_large_rollout_only_where_its_prompt_is_cheap_to_repeat(prompt, new, passes):
    [shard] = pack(rollouts(1, prompt, 8, new), 1, 4096, True, PassCosts.for_device("cpu", 576))
    assert len(shard) == passes


def test_long_sequences_weigh_more_than_their_tokens_when_ranks_share_the_work():
    long, short = [sample([0] * 1001)], [sample([n] * 11) for n in range(1, 201)]
    shards = pack(long + short, 2, 4096, True, PassCosts(1000, attention_tokens=500))
    assert sorted(sum(tokens_of(shard)) for shard in shards) == pytest.approx([1000, 2000], abs=10)
    shards = pack(long + short, 2, 4096, True, FULL)
    assert [sum(tokens_of(shard)) for shard in shards] == [1500, 1500]


def test_the_mask_grows_with_the_packed_length_and_not_with_its_square():
    def mask_entries(branches):
        batch = tree_batch([sample([0] * 50 + [branch + 1] * 100) for branch in range(branches)], CPU)
        return sum(
            segment.queries * segment.keys
            for segment in tree_mask(batch.subtree_ends, torch.float32).segments
        )

    assert mask_entries(200) < 11 * mask_entries(20)


def test_the_masks_of_sixteen_thousand_token_branches_are_smaller_than_a_layers_activations():
    batch = tree_batch(rollouts(1, 128, 4, 16_256), CPU)
    tree = tree_mask(batch.subtree_ends, torch.float32)
    assert [segment.mask for segment in tree.segments] == [None] * 4
    assert tree.triangle.numel() < 64 * batch.input_ids.numel()
