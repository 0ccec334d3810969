"""Reserving a job's place on the cluster, and starting actors in their seats."""

import logging
import os
import threading
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import ray
from ray.actor import ActorHandle
from ray.core.generated.gcs_pb2 import ActorTableData
from ray.exceptions import GetTimeoutError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from actors.failures import NOTICE_SECONDS, TRIES
from cluster.launch.nodes import counted
from cluster.launch.placement import Placement, PlacementSlot, place, share_of
from cluster.launch.reservation import Reservation, Wait
from cluster.launch.session import is_embedded
from cluster.launch.survey import may_grow, may_use_gpus, patience, survey
from cluster.recipes.hardware import Cluster
from cluster.recipes.schema import Recipe
from sampling.records.errors import UsageError

_log = logging.getLogger(__name__)

CPU_ALLOCATOR = {
    # glibc would hand each large tensor back to the kernel, and fault its pages in again at the next step.
    "MALLOC_MMAP_THRESHOLD_": "4000000000",
    "MALLOC_TRIM_THRESHOLD_": "16000000000",
    # It would also cache the scraps that aligning a tensor leaves, which keep freed neighbours from merging.
    "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0",
}
# For actors that hold nothing. Ray starts them again by itself, and repeats their unfinished calls.
REVIVED = {"max_restarts": -1, "max_task_retries": 2 * TRIES}
_DEFAULTS = Cluster()


def reserve(recipe: Recipe, cleanup: ExitStack) -> tuple[Placement, "ActorLauncher"]:
    """While it waits it places anew, since another job may have taken GPUs or given some back."""
    cluster = recipe.cluster
    grows, wait = may_grow(cluster), Wait(patience(cluster))
    placement = place(recipe, survey(cluster), grows)
    reservation = Reservation(placement.bundles)
    cleanup.callback(lambda: reservation.release())
    while not reservation.granted():
        nodes = survey(cluster)
        if reservation.granted():  # then the survey counted our own GPUs as taken
            break
        wait.go_on(placement.bundles, nodes)
        placement = place(recipe, nodes, grows)
        if placement.bundles != reservation.bundles:
            reservation.release()
            reservation = Reservation(placement.bundles)
    _log.info("Placed %s.", placement)
    if placement.device == "cpu" and grows and not is_embedded() and may_use_gpus(cluster):
        _log.warning("The cluster has no GPU yet. To wait for one instead, set cluster.device=cuda.")
    return placement, ActorLauncher(placement.device, reservation, cleanup, cluster)


def usable_gpus(cluster: Cluster = _DEFAULTS) -> int:
    """For a job that only samples: the GPUs that make up whole engines.

    Those are the free ones, unless the job will have to wait for more.
    """
    nodes, width = survey(cluster), cluster.tensor_parallel
    needed = (cluster.evaluators or cluster.rollout_workers or 1) * width
    free = sum(node.free // width * width for node in nodes)
    total = sum(node.gpus // width * width for node in nodes)
    if free >= needed:
        return free
    on_gpus = cluster.device == "cuda" or any(node.gpus for node in nodes)
    if on_gpus and total < needed and may_grow(cluster):
        return needed
    if on_gpus and width > (most := max(node.gpus for node in nodes)) > 0:
        raise UsageError(
            f"An engine's GPUs must be on one node, and none has more than {most}. "
            f"Lower cluster.tensor_parallel ({width})."
        )
    return total


class ActorLauncher:
    """Any thread may start actors. It leaves it to `cleanup` to end them and to give the bundles back."""

    def __init__(
        self, device: str, bundles: int | Reservation, cleanup: ExitStack, cluster: Cluster = _DEFAULTS
    ) -> None:
        """Given a number of `bundles`, it reserves that many, each for one engine."""
        self.patience = patience(cluster)
        self._on_gpu, self._cluster = device == "cuda", cluster
        self._reservation = self._reserve(bundles, cleanup) if isinstance(bundles, int) else bundles
        self._lock, self._ended = threading.Lock(), False
        self._actors: list[ActorHandle] = []
        self._taken: set[PlacementSlot] = set()
        self._places = {
            bundle: self._reservation.locate(bundle)
            for bundle, gpus in enumerate(self._reservation.bundles)
            if gpus
        }
        cleanup.callback(self._end)

    def seated(self, seat: PlacementSlot, cls: type, *args: Any) -> ActorHandle:
        """An actor that runs a model. On GPUs this waits, for up to `patience`, until the seat has a node."""
        # In a submitted job this variable is Ray's own, and says nothing of what the user wants.
        asked = is_embedded() and os.environ.get("OMP_NUM_THREADS")
        environment = {"OMP_NUM_THREADS": asked or str(seat.threads)}
        there: Any
        if seat.gpus:
            # Ray cannot give an actor parts of several GPUs. So the bundle holds them, and the actor is told
            # which to see. Those names hold on one node only, so it must not follow a bundle that moves.
            node, devices = self._locate(seat)
            there = NodeAffinitySchedulingStrategy(node, soft=False)
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(devices[gpu] for gpu in seat.gpus)
            environment["RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES"] = "1"
        else:
            there = self._reservation.inside(seat.bundle)
            environment |= CPU_ALLOCATOR
        return self._start(cls, args, there, {"runtime_env": {"env_vars": environment}})

    def beside(self, seat: PlacementSlot, cls: type, *args: Any, **options: Any) -> ActorHandle:
        return self._start(cls, args, self._reservation.inside(seat.bundle), options)

    def beside_driver(self, cls: type, *args: Any, **options: Any) -> ActorHandle:
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        return self._start(cls, args, here, options)

    def model(self, bundle: int, cls: type, *args: Any, tenants: int = 1, at_once: int) -> ActorHandle:
        """An actor with a whole bundle, which `tenants` share. `at_once` work at the same time as it."""
        gpus = tuple(range(self._reservation.bundles[bundle]))
        threads = self.share("CPU", at_once * max(1, len(gpus)))
        return self.seated(PlacementSlot(f"engine {bundle}", bundle, gpus, threads), cls, *args)

    def share(self, resource: str, at_once: int) -> int:
        """What each of so many actors can have of its node's `CPU` or `memory`."""
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        hosts = [node for node in nodes if node.get("GPU" if self._on_gpu else "CPU")]
        return share_of([int(node.get(resource, 1)) for node in hosts], at_once)

    def _reserve(self, engines: int, cleanup: ExitStack) -> Reservation:
        wait = Wait(self.patience)
        reservation = Reservation([self._cluster.tensor_parallel if self._on_gpu else 0] * engines)
        cleanup.callback(reservation.release)
        while not reservation.granted():
            wait.go_on(reservation.bundles, survey(self._cluster))
        return reservation

    def _locate(self, seat: PlacementSlot) -> tuple[str, list[str]]:
        with self._lock:
            self._refuse_if_ended()
            if seat in self._taken:  # its actor is being replaced, perhaps because its node died
                self._places[seat.bundle] = self._reservation.locate(seat.bundle)
            self._taken.add(seat)
            found = self._places[seat.bundle]
        try:
            return ray.get(found, timeout=(seconds := self.patience + NOTICE_SECONDS))
        except GetTimeoutError:
            gpus = counted(self._reservation.bundles[seat.bundle], "GPU")
            raise UsageError(
                f"The node of {seat.name} is gone, and no other had room for its {gpus} within "
                f"{seconds} seconds. Add a node and run again, or raise cluster.wait_seconds."
            ) from None

    def _start(self, cls: type, args: tuple[Any, ...], there: Any, options: Mapping[str, Any]) -> ActorHandle:
        remote = ray.remote(**{"num_cpus": 0, "scheduling_strategy": there, **options})(cls)
        with self._lock:
            self._refuse_if_ended()
            self._actors = [own for own in self._actors if own._get_local_state() != ActorTableData.DEAD]
            self._actors.append(remote.remote(*args))
            return self._actors[-1]

    def _refuse_if_ended(self) -> None:
        if self._ended:
            raise RuntimeError("the job is ending, and starts no more actors")

    def _end(self) -> None:
        with self._lock:
            self._ended = True
        while self._actors:
            ray.kill(self._actors.pop())
