"""Reserving slots on the cluster and starting actors in them. A slot is a GPU, or a place on some node."""

import math
import os
from contextlib import ExitStack
from typing import Any

import ray
import torch
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from cluster.runtime import is_embedded
from sampling.records.errors import UsageError

_PLACEMENT_SECONDS = 60
# glibc would hand each large tensor back to the kernel, and fault its pages in again at the next step.
CPU_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": "4000000000", "MALLOC_TRIM_THRESHOLD_": "16000000000"}


def usable_gpus() -> int:
    return int(ray.cluster_resources().get("GPU", 0)) if torch.version.cuda else 0


class Starter:
    """It leaves it to `cleanup` to give the slots back and to end the actors."""

    def __init__(self, device: str, slots: int, cleanup: ExitStack) -> None:
        self._on_gpu, self._cleanup = device == "cuda", cleanup
        # On CPUs a slot is only a token reservation, since its actors take turns at the node's cores.
        self._resource, self._amount = ("GPU", 1.0) if self._on_gpu else ("CPU", 0.1)
        self._nodes = [
            n["Resources"] for n in ray.nodes() if n["Alive"] and n["Resources"].get(self._resource)
        ]
        self._group = self._reserve(slots)

    def share(self, resource: str, at_once: int) -> int:
        """What each of so many actors can have of its node's `CPU` or `memory`."""
        least = min(node.get(resource, 1) for node in self._nodes)
        return max(1, int(least) // math.ceil(at_once / len(self._nodes)))

    def model(self, slot: int, cls: type, *args: Any, tenants: int, at_once: int) -> ray.actor.ActorHandle:
        """An actor that runs a model. `tenants` share its slot, and `at_once` work at the same time as it."""
        # In a submitted job this variable is Ray's own, and says nothing of what the user wants.
        asked = is_embedded() and os.environ.get("OMP_NUM_THREADS")
        environment = {"OMP_NUM_THREADS": asked or str(self.share("CPU", at_once))}
        return self.in_slot(
            slot,
            cls,
            *args,
            num_gpus=math.floor(100 / tenants) / 100 if self._on_gpu else 0,
            runtime_env={"env_vars": environment | ({} if self._on_gpu else CPU_ALLOCATOR)},
        )

    def in_slot(self, slot: int, cls: type, *args: Any, **options: Any) -> ray.actor.ActorHandle:
        there = PlacementGroupSchedulingStrategy(self._group, placement_group_bundle_index=slot)
        return self._start(cls, *args, scheduling_strategy=there, **options)

    def beside_driver(self, cls: type, *args: Any) -> ray.actor.ActorHandle:
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        return self._start(cls, *args, scheduling_strategy=here)

    def _start(self, cls: type, *args: Any, **options: Any) -> ray.actor.ActorHandle:
        actor = ray.remote(cls).options(num_cpus=0, **options).remote(*args)
        self._cleanup.callback(ray.kill, actor)
        return actor

    def _reserve(self, slots: int) -> PlacementGroup:
        resource = self._resource
        strategy = "PACK" if resource == "GPU" else "SPREAD"
        group = ray.util.placement_group([{resource: self._amount}] * slots, strategy=strategy)
        self._cleanup.callback(ray.util.remove_placement_group, group)
        if not group.wait(_PLACEMENT_SECONDS):
            free, total = ray.available_resources().get(resource, 0), ray.cluster_resources().get(resource, 0)
            raise UsageError(
                f"The recipe needs {slots * self._amount:g} {resource}s, and after {_PLACEMENT_SECONDS} "
                f"seconds Ray has {free:g} free of {total:g}. "
                "Wait for other jobs to end, or ask for fewer actors under `cluster`."
            )
        return group
