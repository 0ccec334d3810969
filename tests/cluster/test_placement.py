import pytest

from cluster.placement import place, seat_engines
from cluster.recipes.hardware import Cluster
from sampling.records.errors import UsageError


@pytest.mark.parametrize(
    ("settings", "gpus", "expected"),
    [
        ({}, 0, ("cpu", [0], [0], [])),
        ({"device": "cpu"}, 8, ("cpu", [0], [0], [])),
        ({}, 1, ("cuda", [0], [0], [])),
        ({}, 2, ("cuda", [0], [1], [])),
        ({"learners": 2, "rollout_workers": 2, "evaluators": 1}, 8, ("cuda", [0, 1], [2, 3], [4])),
        ({"learners": 3, "rollout_workers": 2, "evaluators": 1}, 4, ("cuda", [0, 1, 2], [0, 1], [3])),
        ({"colocate": True}, 8, ("cuda", [0], [0], [])),
    ],
)
def test_gpus_are_used_where_there_are_some_and_shared_where_they_are_few(settings, gpus, expected):
    placed = place(Cluster(**settings), gpus)
    assert (placed.device, list(placed.learners), list(placed.workers), list(placed.evaluators)) == expected


@pytest.mark.parametrize(
    ("settings", "gpus", "needs"),
    [({"colocate": False}, 1, 2), ({"learners": 4}, 2, 4), ({"device": "cuda"}, 0, 1)],
)
def test_a_placement_that_cannot_fit_says_what_was_asked_and_what_exists(settings, gpus, needs):
    with pytest.raises(UsageError, match=f"needs {needs} GPUs, and Ray has {gpus}"):
        place(Cluster(**settings), gpus)


def test_on_cpus_learners_and_workers_take_turns_but_evaluators_work_beside_them():
    placed = place(Cluster(learners=2, evaluators=1), gpus=0)
    assert (placed.at_once(placed.learners), placed.at_once(placed.workers)) == (3, 2)


@pytest.mark.parametrize(
    ("settings", "gpus", "architectures", "scorer", "seats"),
    [
        ({}, 0, 1, False, [0]),
        ({"evaluators": 2}, 0, 1, True, [0, 1, 2]),
        ({}, 4, 1, False, [0, 1, 2, 3]),
        ({"rollout_workers": 1}, 4, 1, False, [0]),
        ({}, 4, 1, True, [0, 1, 2, 3]),
        ({}, 1, 1, True, [0, 0]),
        ({}, 2, 3, False, [0, 1, 0]),
    ],
)
def test_a_sampling_job_uses_every_gpu_and_shares_them_only_if_it_must(
    settings, gpus, architectures, scorer, seats
):
    assert seat_engines(Cluster(**settings), gpus, architectures, scorer)[1] == seats


def test_more_engines_than_gpus_are_refused():
    with pytest.raises(UsageError, match="needs 3 GPUs, and Ray has 2"):
        seat_engines(Cluster(evaluators=3), 2, 1, False)
