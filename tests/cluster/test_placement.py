from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cluster.launch.placement import ClusterNode, bundles_fit, place, place_engines
from cluster.recipes.inherited import recipe_from_overrides
from cluster.recipes.schema import ClusterConfig
from sampling.records.errors import UsageError


def placed(keys, gpus, free=None, grows=False):
    words = [word if "." in word else f"cluster.{word}" for word in keys.split()]
    nodes = [ClusterNode(total, left, cpus=24) for total, left in zip(gpus, free or gpus, strict=True)]
    return place(recipe_from_overrides(words), nodes, grows)


def gpus_of(slots):
    return [(slot.bundle, gpu) for slot in slots for gpu in slot.gpus]


@pytest.mark.parametrize(
    ("keys", "gpus", "expected"),
    [
        ("", [0], (1, 1, True, "store")),
        ("device=cpu tensor_parallel=2 weight_transfer=broadcast", [8], (1, 1, True, "broadcast")),
        ("", [1], (1, 1, True, "ipc")),
        ("", [8], (8, 8, True, "ipc")),
        ("evaluators=1 tensor_parallel=2", [8], (6, 3, True, "ipc")),
        ("tensor_parallel=4", [8] * 4, (32, 8, True, "ipc")),
        ("train.prompts_per_step=4", [8], (4, 4, True, "ipc")),
        ("rollout.staleness=1", [8], (4, 4, False, "broadcast")),
        ("rollout.staleness=1 train.prompts_per_step=2", [8], (6, 2, False, "broadcast")),
        ("weight_transfer=broadcast", [8], (4, 4, False, "broadcast")),
        ("learners=2", [8], (2, 2, True, "ipc")),
        ("learners=2 colocate=false", [8], (2, 6, False, "broadcast")),
        ("rollout_workers=2 tensor_parallel=2", [8], (4, 2, True, "ipc")),
        ("rollout_workers=6 rollout.staleness=2", [8], (2, 6, False, "broadcast")),
        ("learners=4 rollout_workers=4", [8], (4, 4, False, "broadcast")),
        ("learners=4 rollout_workers=4", [4], (4, 4, True, "ipc")),
        ("learners=4 rollout_workers=4 weight_transfer=ipc", [8], (4, 4, True, "ipc")),
        ("learners=2 rollout_workers=4 colocate=true", [8], (2, 4, True, "store")),
    ],
)
def test_what_the_recipe_leaves_open_suits_the_cluster(keys, gpus, expected):
    placement = placed(keys, gpus)
    assert (len(placement.learners), len(placement.workers), placement.colocated, placement.route) == expected


def test_a_run_takes_the_free_gpus_and_waits_only_if_they_are_too_few():
    assert placed("", [8, 8], free=[3, 0]).bundles == (3,)
    assert placed("", [8, 8], free=[0, 0]).bundles == (8, 8)
    assert not placed("learners=4 rollout_workers=4", [8], free=[4]).colocated
    assert len(placed("device=cuda learners=16", [0], grows=True).learners) == 16


@pytest.mark.parametrize(
    ("keys", "gpus", "bundles"),
    [
        ("learners=12 rollout_workers=2", [8] * 4, (8, 4, 1, 1)),
        ("learners=4 rollout_workers=2 tensor_parallel=4", [8, 4], (4, 4, 4)),
        ("learners=4 rollout_workers=2 tensor_parallel=4", [6, 6], (2, 2, 4, 4)),
    ],
)
def test_learners_are_split_only_as_far_as_the_nodes_demand(keys, gpus, bundles):
    assert placed(keys, gpus).bundles == bundles


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    gpus=st.lists(st.integers(1, 8), min_size=1, max_size=3),
    counts=st.tuples(st.integers(1, 9), st.integers(1, 3), st.integers(0, 1), st.integers(1, 4)),
    colocate=st.booleans(),
)
def test_whatever_could_fit_is_placed_and_only_colocated_actors_share(gpus, counts, colocate):
    learners, workers, evaluators, width = counts
    keys = f"learners={learners} rollout_workers={workers} evaluators={evaluators} tensor_parallel={width}"
    training = max(learners, workers * width) if colocate else learners + workers * width
    possible = training + evaluators * width <= sum(gpus) and any(
        all(hosts.count(node) * width <= size for node, size in enumerate(gpus))
        for hosts in product(range(len(gpus)), repeat=workers + evaluators)
    )
    if not possible:
        with pytest.raises(UsageError, match=f"{sum(gpus)} GPU"):
            placed(f"{keys} colocate={colocate}", gpus)
        return
    placement = placed(f"{keys} colocate={colocate}", gpus)
    learning, sampling, evaluating = map(
        gpus_of, (placement.learners, placement.workers, placement.evaluators)
    )
    assert (len(learning), len(sampling), len(evaluating)) == (learners, workers * width, evaluators * width)
    used = {*learning, *sampling, *evaluating}
    assert len(used) == training + evaluators * width == sum(placement.bundles)
    assert all(gpu < placement.bundles[bundle] for bundle, gpu in used)
    assert bundles_fit(placement.bundles, gpus)
    if colocate:
        assert learning[: len(sampling)] == sampling[: len(learning)]


@pytest.mark.parametrize(
    ("keys", "gpus", "message"),
    [
        ("colocate=false", [1], r"2 GPUs.* 1 GPU\.\n.*cluster.colocate=true"),
        ("rollout.staleness=1", [1], "cluster.colocate=true rollout.staleness=0"),
        ("rollout.staleness=1 colocate=true", [8], "rollout.staleness=0.*cluster.colocate=false"),
        ("learners=40", [8] * 4, r"40 learners.* 32 GPUs \(4 nodes of 8\)\.\n.*cluster.learners"),
        ("tensor_parallel=16", [8] * 4, r" 0 engines\.\n.*tensor_parallel"),
        ("tensor_parallel=4 rollout_workers=3", [7, 6], r"\(by node: 7, 6\).* 2 engines"),
        ("device=cuda", [0], r" 0 GPUs\.\n.*cluster.device=cpu"),
        ("weight_transfer=ipc", [0], "=ipc .*CPUs.* store or broadcast"),
        ("weight_transfer=ipc colocate=false", [8], "=ipc .* broadcast or store"),
        ("weight_transfer=ipc learners=1 rollout_workers=2", [8], r"=ipc .* auto or store\."),
        ("weight_transfer=broadcast colocate=true", [8], "=broadcast .*NCCL.* ipc or store"),
    ],
)
def test_a_refusal_says_what_was_asked_what_exists_and_what_to_change(keys, gpus, message):
    with pytest.raises(UsageError, match=message):
        placed(keys, gpus)


@pytest.mark.parametrize(("staleness", "threads"), [(0, (8, 12)), (1, (6, 6))])
def test_on_cpus_actors_share_the_cores_with_those_that_work_at_the_same_time(staleness, threads):
    placement = placed(f"learners=2 evaluators=1 rollout.staleness={staleness}", [0])
    assert (placement.learners[0].threads, placement.workers[0].threads) == threads


@pytest.mark.parametrize(
    ("settings", "gpus", "architectures", "scorer", "slots"),
    [
        ({}, 0, 1, False, [0]),
        ({"evaluators": 2}, 0, 1, True, [0, 1, 2]),
        ({}, 4, 1, False, [0, 1, 2, 3]),
        ({"rollout_workers": 1}, 4, 1, False, [0]),
        ({"tensor_parallel": 2}, 4, 1, False, [0, 1]),
        ({}, 4, 1, True, [0, 1, 2, 3]),
        ({}, 1, 1, True, [0, 0]),
        ({}, 2, 3, False, [0, 1, 0]),
    ],
)
def test_a_sampling_job_uses_every_gpu_and_shares_them_only_if_it_must(
    settings, gpus, architectures, scorer, slots
):
    assert place_engines(ClusterConfig(**settings), gpus, architectures, scorer)[1] == slots


def test_more_engines_than_gpus_are_refused():
    with pytest.raises(UsageError, match=r" 3 GPUs.* 2 .*cluster.evaluators"):
        place_engines(ClusterConfig(evaluators=3), 2, 1, False)
