"""Reserving a job's room on the cluster, and starting its actors there under the supervisor."""

import logging
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import ray
from ray.actor import ActorHandle
from ray.exceptions import GetTimeoutError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from actors.failures import MAX_FAILURES
from actors.heartbeat import with_heartbeat
from actors.model_files import serving_model_files
from actors.ray_internals import is_dead
from actors.supervisor import NoNodeError, SupervisedActor, Supervisor
from cluster.launch.placement import Placement, PlacementSlot, counted, place, share_per_actor
from cluster.launch.reservation import (
    Reservation,
    ReservationWait,
    may_grow,
    may_use_gpus,
    schedule_timeout,
    survey_nodes,
)
from cluster.launch.session import is_embedded
from cluster.recipes.schema import ClusterConfig, Recipe
from sampling.records.errors import UsageError

_log = logging.getLogger(__name__)

CPU_ALLOCATOR = {
    # glibc would hand each large tensor back to the kernel, and fault its pages in again at the next step.
    "MALLOC_MMAP_THRESHOLD_": "4000000000",
    "MALLOC_TRIM_THRESHOLD_": "16000000000",
    # It would also cache the scraps that aligning a tensor leaves, which keep freed neighbours from merging.
    "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0",
}
# Ray takes up to this long to notice that a node has died, and to start a process on another.
_NOTICE_SECONDS = 120


def reserve_for_training(recipe: Recipe, cleanup: ExitStack) -> tuple[Placement, "ActorLauncher"]:
    """Place a training job's actors, and wait until Ray has room for them all.

    While it waits it places them anew, since another job may have taken GPUs or given some back.
    """
    cluster = recipe.cluster
    supervisor = _start_supervisor(cluster, cleanup)
    grows, wait = may_grow(cluster), ReservationWait(schedule_timeout(cluster))
    placement = place(recipe, survey_nodes(cluster), grows)
    reservation = Reservation(placement.bundles)
    cleanup.callback(lambda: reservation.release())
    while not reservation.is_granted():
        nodes = survey_nodes(cluster)
        if reservation.is_granted():  # then the survey counted our own GPUs as taken
            break
        wait.remind_or_fail(placement.bundles, nodes)
        placement = place(recipe, nodes, grows)
        if placement.bundles != reservation.bundles:
            reservation.release()
            reservation = Reservation(placement.bundles)
    _log.info("Placed %s.", placement)
    if placement.device == "cpu" and grows and not is_embedded() and may_use_gpus(cluster):
        _log.warning("The cluster has no GPU yet. To wait for one instead, set cluster.device=cuda.")
    return placement, ActorLauncher(placement.device, reservation, supervisor, cluster, cleanup)


def reserve_for_engines(
    device: str, engines: int, cluster: ClusterConfig, cleanup: ExitStack
) -> "ActorLauncher":
    """Wait until Ray has room for so many engines, each with a bundle of its own."""
    supervisor, wait = _start_supervisor(cluster, cleanup), ReservationWait(schedule_timeout(cluster))
    reservation = Reservation([cluster.tensor_parallel if device == "cuda" else 0] * engines)
    cleanup.callback(reservation.release)
    while not reservation.is_granted():
        wait.remind_or_fail(reservation.bundles, survey_nodes(cluster))
    return ActorLauncher(device, reservation, supervisor, cluster, cleanup)


def usable_gpus(cluster: ClusterConfig) -> int:
    """Return the GPUs that make up whole engines, for a job that only samples.

    Those are the free ones, unless the job will have to wait for more.
    """
    nodes, width = survey_nodes(cluster), cluster.tensor_parallel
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
    """Starts actors inside a reservation, from any thread. `cleanup` ends them all."""

    def __init__(
        self,
        device: str,
        reservation: Reservation,
        supervisor: Supervisor,
        cluster: ClusterConfig,
        cleanup: ExitStack,
    ) -> None:
        self._on_gpu, self._reservation, self._supervisor = device == "cuda", reservation, supervisor
        self._schedule_timeout = schedule_timeout(cluster) + _NOTICE_SECONDS
        self._lock = threading.Lock()
        self._actors: list[ActorHandle] = []
        self._used_slots: set[PlacementSlot] = set()
        self._locations = {
            bundle: reservation.locate(bundle) for bundle, gpus in enumerate(reservation.bundles) if gpus
        }
        cleanup.callback(self._end)

    def supervised(
        self,
        name: str,
        create: Callable[[], Sequence[ActorHandle]],
        initialise: Callable[[Sequence[ActorHandle]], object],
        oom_hint: str,
    ) -> SupervisedActor:
        """Return an actor that holds a model, and is replaced when it fails. It has not been started."""
        return SupervisedActor(self._supervisor, name, create, initialise, oom_hint, self._schedule_timeout)

    def stateless(
        self, name: str, actor_class: type, *args: Any, beside: PlacementSlot | None = None, threads: int = 1
    ) -> ActorHandle:
        """Start an actor that holds nothing, on a slot's node or the driver's.

        Ray itself starts it again if it dies, and repeats its unfinished calls.
        """
        options = {"max_restarts": -1, "max_task_retries": 2 * MAX_FAILURES, "max_concurrency": threads}
        strategy = self._reservation.scheduling_strategy(beside.bundle) if beside else _on_drivers_node()
        actor = self._start(actor_class, args, strategy, options)
        self._supervisor.watch(name, [actor])
        return actor

    def in_slot(self, slot: PlacementSlot, actor_class: type, *args: Any) -> ActorHandle:
        """Start an actor that runs a model. On GPUs this waits until the slot has a node."""
        # In a submitted job this variable is Ray's own, and says nothing of what the user wants.
        users_threads = is_embedded() and os.environ.get("OMP_NUM_THREADS")
        environment = {"OMP_NUM_THREADS": users_threads or str(slot.threads)}
        strategy: Any
        if slot.gpus:
            # Ray cannot give an actor parts of several GPUs. So the bundle holds them, and the actor is told
            # which to see. Those names hold on one node only, so it must not follow a bundle that moves.
            node, devices = self._locate(slot)
            strategy = NodeAffinitySchedulingStrategy(node, soft=False)
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(devices[gpu] for gpu in slot.gpus)
            environment["RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES"] = "1"
        else:
            strategy = self._reservation.scheduling_strategy(slot.bundle)
            environment |= CPU_ALLOCATOR
        return self._start(actor_class, args, strategy, {"runtime_env": {"env_vars": environment}})

    def beside_driver(self, actor_class: type) -> ActorHandle:
        """Start an actor that needs the driver's files, and no GPU."""
        return self._start(actor_class, (), _on_drivers_node(), {})

    def whole_bundle(self, bundle: int, at_once: int) -> PlacementSlot:
        """Return a slot with all of a bundle's GPUs, for one of `at_once` actors that share the cores."""
        gpus = tuple(range(self._reservation.bundles[bundle]))
        return PlacementSlot(f"engine {bundle}", bundle, gpus, self.share("CPU", at_once * max(1, len(gpus))))

    def share(self, resource: str, at_once: int) -> int:
        """Return what each of so many actors can have of its node's `CPU` or `memory`."""
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        hosts = [node for node in nodes if node.get("GPU" if self._on_gpu else "CPU")]
        return share_per_actor([int(node.get(resource, 1)) for node in hosts], at_once)

    def _locate(self, slot: PlacementSlot) -> tuple[str, list[str]]:
        """Return the node of a slot's bundle, and the names of the bundle's GPUs there."""
        with self._lock:
            self._refuse_if_ended()
            if slot in self._used_slots:  # its actor is being replaced, perhaps because its node died
                self._locations[slot.bundle] = self._reservation.locate(slot.bundle)
            self._used_slots.add(slot)
            location = self._locations[slot.bundle]
        try:
            return ray.get(location, timeout=self._schedule_timeout)
        except GetTimeoutError:
            gpus = counted(self._reservation.bundles[slot.bundle], "GPU")
            raise NoNodeError(
                f"The node of {slot.name} is gone, and no other had room for its {gpus} within "
                f"{self._schedule_timeout} seconds. Add a node and run again, or raise cluster.wait_seconds."
            ) from None

    def _start(
        self, actor_class: type, args: tuple[Any, ...], strategy: Any, options: Mapping[str, Any]
    ) -> ActorHandle:
        remote = ray.remote(num_cpus=0, scheduling_strategy=strategy, **options)(with_heartbeat(actor_class))
        with self._lock:
            self._refuse_if_ended()
            self._actors = [actor for actor in self._actors if not is_dead(actor)]
            self._actors.append(remote.remote(*args))
            return self._actors[-1]

    def _refuse_if_ended(self) -> None:
        if self._supervisor.stopped.is_set():
            raise RuntimeError("the job is ending, and starts no more actors")

    def _end(self) -> None:
        with self._lock:
            self._supervisor.stop()
        while self._actors:
            ray.kill(self._actors.pop())


def _start_supervisor(cluster: ClusterConfig, cleanup: ExitStack) -> Supervisor:
    """These go on `cleanup` first, since they can end only once the actors and the reservation have."""
    cleanup.enter_context(serving_model_files())
    return cleanup.enter_context(Supervisor(cluster.hang_seconds))


def _on_drivers_node() -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
