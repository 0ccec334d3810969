"""Holding bundles in a placement group, and finding out which node and GPUs each one got."""

import logging
import time
from collections.abc import Sequence

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from cluster.launch.nodes import Node, counted, describe_gpus
from sampling.records.errors import UsageError

_log = logging.getLogger(__name__)

# On CPUs a bundle is only a token reservation, since its actors take turns at the node's cores.
_TOKEN_CPUS = 0.1
_LOOK_SECONDS, _REMINDER_SECONDS = 2, 20


class Reservation:
    """All the bundles are granted at once or none is, so two jobs never each hold half of what they need."""

    def __init__(self, bundles: Sequence[int]) -> None:
        """`bundles` has the GPUs of each, and 0 on CPUs."""
        self.bundles = tuple(bundles)
        self._group = ray.util.placement_group(
            [{"GPU": gpus} if gpus else {"CPU": _TOKEN_CPUS} for gpus in bundles],
            strategy="PACK" if any(bundles) else "SPREAD",
        )

    def granted(self) -> bool:
        """It waits a moment for that."""
        return self._group.wait(_LOOK_SECONDS)

    def release(self) -> None:
        ray.util.remove_placement_group(self._group)

    def inside(self, bundle: int) -> PlacementGroupSchedulingStrategy:
        return PlacementGroupSchedulingStrategy(self._group, placement_group_bundle_index=bundle)

    def locate(self, bundle: int) -> ray.ObjectRef:
        """The bundle's node and CUDA devices. If its node has died, they come once it has another."""

        def look() -> tuple[str, list[str]]:
            gpus = sorted(map(str, ray.get_gpu_ids()), key=lambda gpu: (len(gpu), gpu))
            return ray.get_runtime_context().get_node_id(), gpus

        # By default Ray ends a process after one task with GPUs.
        task = ray.remote(num_cpus=0, num_gpus=self.bundles[bundle], max_calls=0)(look)
        return task.options(scheduling_strategy=self.inside(bundle)).remote()


class Wait:
    """A wait for a reservation, with an end and a line in the log now and then."""

    def __init__(self, patience: int) -> None:
        self._patience, self._reminded = patience, -float("inf")
        self._began: float | None = None

    def go_on(self, bundles: Sequence[int], nodes: Sequence[Node]) -> None:
        """Raises when the time is up. It runs from the first call, so a wait is always announced."""
        self._began = self._began or time.monotonic()
        waited = time.monotonic() - self._began
        if waited >= self._patience:
            raise UsageError(
                f"After {counted(self._patience, 'second')}, {_shortage(bundles, nodes)}.\n"
                "Wait for other jobs to end, raise cluster.wait_seconds, or ask for less under `cluster`."
            )
        if waited - self._reminded >= _REMINDER_SECONDS:
            self._reminded = waited
            left = self._patience - waited
            _log.warning("Waiting up to %.0f more seconds: %s.", left, _shortage(bundles, nodes))


def _shortage(bundles: Sequence[int], nodes: Sequence[Node]) -> str:
    if not any(bundles):
        free, total = ray.available_resources().get("CPU", 0), sum(node.cpus for node in nodes)
        return f"the job needs {len(bundles) * _TOKEN_CPUS:g} CPUs, and Ray has {free:g} free of {total}"
    together = f", {max(bundles)} of them on one node" if max(bundles) > 1 else ""
    return (
        f"the job needs {counted(sum(bundles), 'GPU')}{together}, and Ray has "
        f"{describe_gpus([node.free for node in nodes])} free of {describe_gpus([n.gpus for n in nodes])}"
    )
