import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from rl.batches import Trajectory, depth_first, plain_batch, tree_batch
from rl.packing import pack
from sampling.tree_attention import tree_mask

CPU = torch.device("cpu")


def trajectory(tokens, prompt_length=1):
    return Trajectory(
        np.array(tokens, np.int32), prompt_length, 0.0, np.zeros(len(tokens) - prompt_length, np.float32)
    )


TRAJECTORIES = st.lists(
    st.lists(st.sampled_from([0, 1, 256]), min_size=2, max_size=9).map(trajectory), min_size=1
)


@given(TRAJECTORIES)
def test_a_tree_holds_each_distinct_prefix_once_and_each_token_sees_just_its_own(trajectories):
    ordered = depth_first(trajectories)
    batch = tree_batch(ordered, CPU)
    tokens, ends = batch.input_ids[0].tolist(), batch.subtree_ends.tolist()
    seen = [tuple(tokens[j] for j in range(i + 1) if ends[j] > i) for i in range(len(tokens))]
    prefixes = [tuple(t.token_ids[:n].tolist()) for t in ordered for n in range(1, len(t.token_ids))]
    assert sorted(seen) == sorted(set(prefixes))
    assert [seen[predictor] for predictor in batch.predictors] == prefixes
    assert batch.position_ids[0].tolist() == [len(prefix) - 1 for prefix in seen]


@given(TRAJECTORIES, st.integers(1, 5), st.integers(1, 30), st.booleans())
def test_ranks_get_every_trajectory_once_in_equally_many_bounded_micro_batches(
    trajectories, ranks, budget, tree
):
    shards = pack(trajectories, ranks, budget, tree)
    micro_batches = [micro_batch for shard in shards for micro_batch in shard]
    assert len(shards) == ranks
    assert len({len(shard) for shard in shards}) == 1
    assert sorted(id(t) for micro_batch in micro_batches for t in micro_batch) == sorted(
        map(id, trajectories)
    )
    layout = tree_batch if tree else plain_batch
    assert all(layout(own, CPU).input_ids.numel() <= budget for own in micro_batches if len(own) > 1)


def test_ranks_get_equal_work():
    shards = pack([trajectory([number] * 20) for number in range(12)], 3, 1000, tree=True)
    assert [[len(micro_batch) for micro_batch in shard] for shard in shards] == [[4], [4], [4]]


def test_the_mask_grows_with_the_packed_length_and_not_with_its_square():
    def mask_entries(branches):
        batch = tree_batch([trajectory([0] * 50 + [branch + 1] * 100) for branch in range(branches)], CPU)
        return sum(run.queries * run.keys for run in tree_mask(batch.subtree_ends, torch.float32).runs)

    assert mask_entries(200) < 11 * mask_entries(20)
