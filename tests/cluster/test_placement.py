import pytest

from cluster.placement import place, threads
from cluster.recipes.schema import Cluster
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


def test_actors_that_take_turns_each_get_all_the_cores():
    placed = place(Cluster(learners=2), gpus=0)
    assert (threads([8], placed, placed.learners), threads([8], placed, placed.workers)) == (4, 8)
    assert threads([8, 8], placed, placed.learners) == 8
