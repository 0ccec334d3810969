"""Real Ray on logical GPUs, with stand-ins for the actors. The tests share a cluster, which they grow."""

import logging
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import pytest
import ray
from ray.cluster_utils import Cluster
from ray.exceptions import RayActorError

from cluster.launch.launcher import reserve_for_engines, reserve_for_training, usable_gpus
from cluster.launch.placement import place_engines
from cluster.recipes.inherited import recipe_from_overrides
from sampling.records.errors import UsageError

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        [name for name, own in psutil.net_if_stats().items() if own.isup] != ["lo"],
        reason="a Ray cluster contacts outside addresses, so it runs only under tests/tools/loopback",
    ),
]


def stand_in():
    """Declared here so that it travels by value, and its process imports nothing."""

    class StandIn:
        def __init__(self):
            self.devices = os.environ.get("CUDA_VISIBLE_DEVICES", "")

        def where(self):
            node = ray.get_runtime_context().get_node_id()
            return [(node, device) for device in self.devices.split(",")]

    return StandIn


class Nodes:
    def __init__(self, cluster):
        self.cluster, self.live = cluster, {}

    def add(self, gpus):
        node = self.cluster.add_node(num_cpus=0, num_gpus=gpus, object_store_memory=80 << 20, wait=False)
        self.live[node.node_id] = node, gpus

    def kill(self, node):
        self.cluster.remove_node(self.live.pop(node)[0])

    def become(self, *sizes):
        missing = list(sizes)
        for node, (_, gpus) in list(self.live.items()):
            if gpus in missing:
                missing.remove(gpus)
            else:
                self.kill(node)
        for gpus in missing:
            self.add(gpus)
        while ray.available_resources().get("GPU") != sum(sizes):
            time.sleep(0.1)


@pytest.fixture(scope="module")
def nodes():
    head = {"num_cpus": 0, "num_gpus": 0, "object_store_memory": 80 << 20, "include_dashboard": False}
    cluster = Cluster(initialize_head=True, head_node_args=head)
    try:
        ray.init(cluster.address, log_to_driver=False)
        yield Nodes(cluster)
    finally:
        ray.shutdown()
        cluster.shutdown()


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


def recipe(keys):
    return recipe_from_overrides(
        [word if "." in word else f"cluster.{word}" for word in f"device=cuda {keys}".split()]
    )


def seen(*actors):
    return ray.get([actor.where.remote() for actor in actors], timeout=120)


def seen_from(launcher, *seats):
    return seen(*(launcher.in_slot(seat, stand_in()) for seat in seats))


def test_on_one_gpu_the_default_shares_it_and_a_second_run_waits_in_sight(nodes, cleanup, caplog):
    nodes.become(1)
    caplog.set_level(logging.INFO)
    placement, launcher = reserve_for_training(recipe(""), cleanup)
    learner, worker = seen_from(launcher, *placement.learners, *placement.workers)
    assert learner == worker == [(*nodes.live, "0")]
    assert "Placed 1 learner and 1 rollout worker on 1 GPU, colocated" in caplog.text
    with pytest.raises(UsageError, match="on 2 GPUs, apart, and the cluster has 1 GPU"):
        reserve_for_training(recipe("colocate=false"), cleanup)
    with pytest.raises(UsageError, match=r"After 1 second, .* 0 GPUs free of 1 GPU"), ExitStack() as second:
        reserve_for_training(recipe("wait_seconds=1"), second)
    assert "Waiting up to" in caplog.text


def test_two_runs_share_eight_gpus_one_apart_and_one_colocated_with_tensor_parallelism(nodes, cleanup):
    nodes.become(8)
    apart, first = reserve_for_training(
        recipe("learners=2 rollout_workers=1 evaluators=1 tensor_parallel=2"), cleanup
    )
    shared, second = reserve_for_training(recipe("tensor_parallel=2"), cleanup)
    own = seen_from(first, *apart.learners, *apart.workers, *apart.evaluators)
    one, other, worker = seen_from(second, *shared.learners, *shared.workers)
    assert [len(gpus) for gpus in own] == [1, 1, 2, 2]
    assert worker == one + other
    assert sorted(device for gpus in (*own, worker) for _, device in gpus) == list("01234567")


def test_a_sampling_job_gives_each_engine_its_gpus(nodes, cleanup):
    nodes.become(8)
    cluster = recipe("tensor_parallel=4").cluster
    device, seats = place_engines(cluster, usable_gpus(cluster), 1, False)
    launcher = reserve_for_engines(device, len(seats), cluster, cleanup)
    one, other = seen(
        *(launcher.in_slot(launcher.whole_bundle(seat, at_once=2), stand_in()) for seat in seats)
    )
    assert len(one) == len(other) == len({*one, *other}) / 2 == 4


def test_on_four_nodes_learners_stay_together_and_no_engine_spans_two(nodes, cleanup):
    nodes.become(8, 8, 8, 8)
    with pytest.raises(UsageError, match=r"32 GPUs \(4 nodes of 8\).* room for 0 engines"):
        reserve_for_training(recipe("tensor_parallel=16"), cleanup)
    placement, launcher = reserve_for_training(recipe("tensor_parallel=8 rollout.staleness=1"), cleanup)
    assert (len(placement.learners), len(placement.workers)) == (16, 2)
    *learners, one, other = seen_from(
        launcher, *(placement.learners[r] for r in (0, 7, 8)), *placement.workers
    )
    assert [gpus[0][1] for gpus in learners] == ["0", "7", "0"]
    assert learners[0][0][0] == learners[1][0][0]
    assert {gpus[0][0] for gpus in (*learners, one, other)} == set(nodes.live)
    assert len(set(one)) == len(set(other)) == 8


def test_after_a_node_dies_the_other_seats_take_actors_and_its_own_return_with_room(nodes, cleanup):
    nodes.become(8, 8, 8, 8)
    placement, launcher = reserve_for_training(recipe("tensor_parallel=4 wait_seconds=60"), cleanup)
    seats = placement.workers[1], placement.workers[7], placement.learners[31]
    actors = [launcher.in_slot(seat, stand_in()) for seat in seats]
    kept, lost, learner = seen(*actors)
    assert (len(placement.workers), len(lost), lost[-1:]) == (8, 4, learner)

    nodes.kill(lost[0][0])
    for actor in actors:
        ray.kill(actor)
    with ThreadPoolExecutor() as threads:
        returning = threads.submit(seen_from, launcher, seats[1])
        graders = [launcher.stateless(seat.name, stand_in(), beside=seat) for seat in seats[:2]]
        worker = launcher.in_slot(seats[0], stand_in())
        assert seen(worker, graders[0]) == [kept, [(kept[0][0], "")]]
        assert not returning.done()
        nodes.add(8)
        *_, new = nodes.live
        assert returning.result() == [[(new, device) for device in "4567"]]
    assert seen(graders[1]) == [[(new, "")]]
    assert len(launcher._actors) == 4

    cleanup.close()
    with pytest.raises(RayActorError):
        ray.get(worker.__ray_call__.remote(lambda _: time.sleep(600)), timeout=120)
