"""Looking at the Ray cluster's nodes, reserving a placement's bundles on them, and waiting for that."""

import logging
import time
from collections.abc import Sequence

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from actors.ray_internals import free_resources_by_node, has_autoscaler
from cluster.launch.placement import ClusterNode, counted, describe_gpus
from cluster.recipes.schema import ClusterConfig
from sampling.records.errors import UsageError

_log = logging.getLogger(__name__)

# On CPUs a bundle is only a token reservation, since its actors take turns at the node's cores.
_TOKEN_CPUS = 0.1
_POLL_SECONDS, _REMINDER_SECONDS = 2, 20
# A job that cannot start should fail within a minute, but a new node takes many minutes to boot.
_TIMEOUT_SECONDS, _AUTOSCALING_TIMEOUT_SECONDS = 45, 900


def survey_nodes(cluster: ClusterConfig) -> list[ClusterNode]:
    """Return the live nodes. They show no GPUs if the recipe may not use them."""
    nodes = _live_nodes()
    if not (any(node.gpus for node in nodes) and may_use_gpus(cluster)):
        return [ClusterNode(0, 0, node.cpus, node.memory) for node in nodes]
    if any(node.free < node.gpus for node in nodes):
        time.sleep(0.5)  # GPUs that were just given back still count as held, until their node reports
        return _live_nodes()
    return nodes


def may_use_gpus(cluster: ClusterConfig) -> bool:
    """Return whether the recipe asks for GPUs, or leaves it open and torch was built for CUDA."""
    if cluster.device != "auto":
        return cluster.device == "cuda"
    import torch

    return bool(torch.version.cuda)


def schedule_timeout(cluster: ClusterConfig) -> int:
    """Return the seconds to wait for resources: `cluster.wait_seconds`, or a default for this cluster."""
    return cluster.wait_seconds or (_AUTOSCALING_TIMEOUT_SECONDS if has_autoscaler() else _TIMEOUT_SECONDS)


def may_grow(cluster: ClusterConfig) -> bool:
    """Return whether more nodes may join the cluster.

    Nodes also join by hand or from a batch system. Only the user can know that, and says so by setting
    `cluster.wait_seconds`.
    """
    return cluster.wait_seconds is not None or has_autoscaler()


class Reservation:
    """A Ray placement group that holds a job's bundles.

    All the bundles are granted at once or none is, so two jobs never each hold half of what they need.
    """

    def __init__(self, bundles: Sequence[int]) -> None:
        """Ask for the bundles, without waiting. `bundles` has the number of GPUs in each, or 0 on CPUs."""
        self.bundles = tuple(bundles)
        self._group = ray.util.placement_group(
            [{"GPU": gpus} if gpus else {"CPU": _TOKEN_CPUS} for gpus in bundles],
            strategy="PACK" if any(bundles) else "SPREAD",
        )

    def is_granted(self) -> bool:
        """Return whether Ray has granted the bundles, after waiting up to two seconds for that."""
        return self._group.wait(_POLL_SECONDS)

    def release(self) -> None:
        """Give the bundles back, or withdraw the request for them."""
        ray.util.remove_placement_group(self._group)

    def scheduling_strategy(self, bundle: int) -> PlacementGroupSchedulingStrategy:
        """Return the scheduling strategy that puts an actor or a task in this bundle."""
        return PlacementGroupSchedulingStrategy(self._group, placement_group_bundle_index=bundle)

    def locate(self, bundle: int) -> ray.ObjectRef:
        """Return a future of the bundle's node id and CUDA device ids.

        If the bundle's node has died, the future resolves once Ray has moved the bundle to another.
        """

        def node_and_gpus() -> tuple[str, list[str]]:
            gpus = sorted(map(str, ray.get_gpu_ids()), key=lambda gpu: (len(gpu), gpu))
            return ray.get_runtime_context().get_node_id(), gpus

        # By default Ray ends a process after one task with GPUs.
        task = ray.remote(num_cpus=0, num_gpus=self.bundles[bundle], max_calls=0)(node_and_gpus)
        return task.options(scheduling_strategy=self.scheduling_strategy(bundle)).remote()


class ReservationWait:
    """The clock of a wait for a reservation. It logs what is lacking now and then, and ends in an error."""

    def __init__(self, timeout: int) -> None:
        self._timeout, self._last_reminder = timeout, -float("inf")
        self._began: float | None = None

    def remind_or_fail(self, bundles: Sequence[int], nodes: Sequence[ClusterNode]) -> None:
        """Log a reminder if one is due, or raise `UsageError` if the time is up.

        The clock starts at the first call, so a wait is always announced before it fails.
        """
        self._began = self._began or time.monotonic()
        waited = time.monotonic() - self._began
        if waited >= self._timeout:
            raise UsageError(
                f"After {counted(self._timeout, 'second')}, {_describe_shortage(bundles, nodes)}.\n"
                "Wait for other jobs to end, raise cluster.wait_seconds, or ask for less under `cluster`."
            )
        if waited - self._last_reminder >= _REMINDER_SECONDS:
            self._last_reminder = waited
            left = self._timeout - waited
            _log.warning("Waiting up to %.0f more seconds: %s.", left, _describe_shortage(bundles, nodes))


def _describe_shortage(bundles: Sequence[int], nodes: Sequence[ClusterNode]) -> str:
    """Return a clause with what the job needs and what Ray has free."""
    if not any(bundles):
        free, total = ray.available_resources().get("CPU", 0), sum(node.cpus for node in nodes)
        return f"the job needs {len(bundles) * _TOKEN_CPUS:g} CPUs, and Ray has {free:g} free of {total}"
    free_gpus, total_gpus = [node.free for node in nodes], [node.gpus for node in nodes]
    together = f", {max(bundles)} of them on one node" if max(bundles) > 1 else ""
    return (
        f"the job needs {counted(sum(bundles), 'GPU')}{together}, and Ray has "
        f"{describe_gpus(free_gpus)} free of {describe_gpus(total_gpus)}"
    )


def _live_nodes() -> list[ClusterNode]:
    available = free_resources_by_node()
    return [
        ClusterNode(
            gpus=int(node["Resources"].get("GPU", 0)),
            free=int(available.get(node["NodeID"], {}).get("GPU", 0)),
            cpus=int(node["Resources"].get("CPU", 0)),
            memory=int(node["Resources"].get("memory", 0)),
        )
        for node in ray.nodes()
        if node["Alive"]
    ]
