"""Pushes between real Ray actors, of tiny tensors in several buckets."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest
import ray
import torch
from ray.exceptions import RayActorError, RayTaskError

from actors.weight_sync.endpoints import Receiver, Sender
from actors.weight_sync.sync import WeightSync, plan_routes
from cluster.launch.session import ray_session
from sampling.records.errors import UsageError

ROUTES = ["store", "broadcast", "ipc"]


def test_a_worker_on_a_ranks_gpu_is_reached_by_ipc_and_any_other_by_a_link():
    workers = {"beside": "gpu-b", "alone": "gpu-x", "also alone": "gpu-y"}
    expected = [{}, {"beside": "ipc", "alone": "broadcast"}, {"also alone": "broadcast"}]
    assert plan_routes("ipc", ["gpu-a", "gpu-b", "gpu-c"], workers) == expected
    assert plan_routes("broadcast", ["gpu-a", "gpu-b", "gpu-c"], workers) == expected
    assert plan_routes("store", ["gpu-a", "gpu-b"], workers) == [dict.fromkeys(workers, "store"), {}]
    assert plan_routes("broadcast", [None, None], {"a": None, "b": None}) == [
        {"a": "broadcast"},
        {"b": "broadcast"},
    ]


def test_the_package_imports_no_torch():
    code = "import sys, actors.engine_worker, actors.weight_sync.sync; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.fixture(scope="module")
def party():
    """The class is local so that Ray sends it by value: its workers cannot import this file."""

    class Party(Sender, Receiver):
        """A rank or a worker. `mishap` happens before the tensor in the place `at`."""

        def __init__(self, device="cpu"):
            from sampling.engines import buckets

            buckets.BUCKET_BYTES[device] = 256
            self.device = device
            self.prepare(0)

        def prepare(self, version, mishap=None, at=5):
            self.version, self.mishap, self.at, self.passes, self.got = version, mishap, at, 0, None

        def model(self, version):
            torch.manual_seed(version)
            shapes = [(3,), (5, 7), (), (40, 9), (0, 2), (11,), (6, 6), (50,), (90,), (1,)]
            dtypes = [torch.bfloat16, torch.float32, torch.int64]
            return {f"w{i}": (9 * torch.randn(own)).to(dtypes[i % 3]).t() for i, own in enumerate(shapes)}

        def _weights(self):
            for place, (name, tensor) in enumerate(self.model(self.version).items()):
                self._suffer(place)
                yield name, (own := tensor.to(self.device))
                own.zero_()
            self.passes += 1

        def _load(self, weights):
            got = {}
            for place, (name, tensor) in enumerate(weights):
                self._suffer(place)
                got[name] = tensor
            self.got = {name: tensor.to("cpu", copy=True) for name, tensor in got.items()}

        def receive_bucket(self, parcel):
            if self.mishap == "deaf" and f"w{self.at}" in [own[0] for own in parcel.layout.tensors]:
                os.kill(os.getpid(), signal.SIGKILL)
            super().receive_bucket(parcel)

        def _suffer(self, place):
            if place == self.at and self.mishap == "die":
                os.kill(os.getpid(), signal.SIGKILL)
            if place == self.at and isinstance(self.mishap, Exception):
                raise self.mishap

        def holds(self, version):
            if self.got is not None:
                torch.testing.assert_close(self.got, self.model(version), rtol=0, atol=0)
            return self.got is not None

        def passes_made(self):
            return self.passes

    with ray_session():
        yield ray.remote(num_cpus=0)(Party)


@pytest.fixture(scope="module")
def crew(party):
    """Two ranks and two workers that no test kills."""
    return [party.remote() for _ in range(2)], [party.remote() for _ in range(2)]


def push(route, ranks, workers, version, mishaps=None, device="cpu"):
    """Gives the workers that were lost, having checked that the others hold this version."""
    for actor in (*ranks, *workers):
        with suppress(RayActorError):
            ray.get(actor.prepare.remote(version, *(mishaps or {}).get(actor, ())))
    lost = list(asyncio.run(WeightSync(route, device).push(ranks, workers)))
    assert all(ray.get([worker.holds.remote(version) for worker in workers if worker not in lost]))
    assert ray.get([rank.passes_made.remote() for rank in ranks]) == [1] * len(ranks)
    return lost


@pytest.mark.slow
@pytest.mark.parametrize("route", ROUTES)
def test_each_push_brings_the_current_weights_whoever_takes_part(crew, route):
    ranks, workers = crew
    teams = [crew, crew, (ranks[1:], workers), crew, (ranks, workers[::-1]), (ranks, [])]
    for version, (senders, receivers) in enumerate(teams):
        assert push(route, senders, receivers, version) == []


@pytest.mark.slow
@pytest.mark.parametrize("route", ["store", "broadcast"])
def test_a_worker_that_raises_is_given_back_and_can_take_the_next_push(crew, route):
    ranks, workers = crew
    for at in (0, 9):
        assert push(route, ranks, workers, 1, {workers[0]: (KeyError("w"), at)}) == workers[:1]
        assert push(route, ranks, workers, 2) == []


@pytest.mark.slow
@pytest.mark.parametrize("error", [UsageError("mend it"), torch.OutOfMemoryError("full"), MemoryError()])
def test_what_a_new_worker_would_meet_too_is_raised_once_the_ranks_are_through(crew, error):
    ranks, workers = crew
    with pytest.raises(RayTaskError) as raised:
        push("store", ranks, workers, 1, {workers[0]: (error,)})
    assert type(raised.value.cause) is type(error)
    assert ray.get([workers[1].holds.remote(1), *(rank.passes_made.remote() for rank in ranks)]) == [1, 1, 1]


@pytest.mark.slow
@pytest.mark.parametrize(("route", "mishap"), [("store", "die"), ("broadcast", "deaf")])
def test_a_worker_killed_during_or_before_a_push_holds_nobody_up(party, crew, route, mishap):
    (ranks, workers), victim = crew, party.remote()
    ray.get(victim.passes_made.remote())
    start = time.monotonic()
    assert push(route, ranks, [victim, *workers], 1, {victim: (mishap,)}) == [victim]
    assert push(route, ranks, [victim, *workers], 2) == [victim]
    assert time.monotonic() - start < 20


@pytest.mark.slow
def test_a_failed_rank_is_raised_and_the_workers_take_the_next_push_from_others(party, crew):
    (ranks, workers), victim = crew, party.remote()
    ray.get(victim.passes_made.remote())
    start = time.monotonic()
    for route, mishap, error in [("store", KeyError("w"), KeyError), ("broadcast", "die", RayActorError)]:
        with pytest.raises(error):
            push(route, [victim, ranks[1]], workers, 1, {victim: (mishap,)})
        assert not any(ray.get([worker.holds.remote(1) for worker in workers]))
        assert push(route, ranks, workers, 2) == []
    assert time.monotonic() - start < 20


@pytest.mark.slow
def test_nothing_stays_in_the_object_store(crew):
    def held(_=None):
        return len(ray._private.worker.global_worker.core_worker.get_all_reference_counts())

    def everywhere():
        return sum(ray.get([actor.__ray_call__.remote(held) for team in crew for actor in team])) + held()

    before = everywhere()
    for version in range(5):
        push("store", *crew, version)
    deadline = time.monotonic() + 5
    while everywhere() > before:
        assert time.monotonic() < deadline


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize(("route", "gpus"), [("store", 1), ("ipc", 1), ("broadcast", 2), ("ipc", 2)])
def test_on_gpus_weights_arrive_and_a_killed_worker_holds_nobody_up(party, route, gpus):
    if torch.cuda.device_count() < gpus:
        pytest.skip(f"needs {gpus} GPUs")
    shares = [0.25, 0.25, 0.25] if gpus == 1 else [1, 0.5, 0.5]
    rank, victim, worker = [party.options(num_gpus=share).remote("cuda") for share in shares]
    assert push(route, [rank], [victim, worker], 1, device="cuda") == []
    assert push(route, [rank], [victim, worker], 2, {victim: ("deaf",)}, "cuda") == [victim]
    assert push(route, [rank], [worker], 3, device="cuda") == []
    for actor in (rank, worker):
        ray.kill(actor)
