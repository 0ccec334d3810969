"""Starting a run's actors, side by side, and ending them."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import ray
import torch
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from actors.evaluator import Evaluator
from actors.grader import Grader
from actors.learner import LearnerRank
from actors.rollout import RolloutWorker
from actors.store import CheckpointStore
from actors.teams import Learners, Samplers, wait_for_all
from cluster.placement import Placement, place, threads
from cluster.preparation import Prepared
from rl.settings import Learning
from sampling.engines.choice import EngineSpec, choose_engine
from sampling.records.errors import UsageError

_log = logging.getLogger(__name__)

_PLACEMENT_SECONDS = 60
# glibc would hand each large tensor back to the kernel, and fault its pages in again at the next step.
CPU_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": "4000000000", "MALLOC_TRIM_THRESHOLD_": "16000000000"}
# vLLM's share of a GPU that a learner is on too.
_COLOCATED_MEMORY = 0.3


@dataclass(frozen=True)
class Actors:
    """`borrowing` means that the one evaluator uses the rollout workers' engines."""

    samplers: Samplers
    learners: Learners
    evaluators: Sequence[ray.actor.ActorHandle]
    borrowing: bool
    store: ray.actor.ActorHandle
    engine: EngineSpec


@contextmanager
def launch(prepared: Prepared, run_name: str) -> Iterator[Actors]:
    recipe = prepared.recipe
    gpus = int(ray.cluster_resources().get("GPU", 0)) if torch.version.cuda else 0
    placement = place(recipe.cluster, gpus)
    engine = _engine(prepared, placement)
    with ExitStack() as cleanup:
        starter = _Starter(placement, cleanup)
        store = starter.beside_driver(CheckpointStore, recipe.out)
        ranks = [
            starter.in_slot(placement.learners, r, LearnerRank, r, len(placement.learners), store)
            for r in placement.learners
        ]
        samplers = starter.samplers(placement.workers, placement.workers)
        own = [starter.samplers(placement.evaluators, [slot]) for slot in placement.evaluators]
        evaluators = [
            starter.beside_driver(Evaluator, engines, store, run_name, recipe.seed, placement.device)
            for engines in own or [samplers]
        ]

        rendezvous = ray.get(ranks[0].host_rendezvous.remote())
        learning = [
            rank.start.remote(rendezvous, prepared.model, _learning(prepared, placement), placement.device)
            for rank in ranks
        ]
        if placement.colocated and placement.device == "cuda":
            wait_for_all(learning)  # vLLM measures the GPU's free memory, which must hold still
        workers = [worker for engines in (samplers, *own) for worker in engines.workers]
        if why_plain := wait_for_all([*learning, *(worker.start.remote(engine) for worker in workers)])[0]:
            _log.info("The learner uses plain batches, not prefix trees: %s.", why_plain)
        yield Actors(samplers, Learners(ranks, store), evaluators, not own, store, engine)


def _engine(prepared: Prepared, placement: Placement) -> EngineSpec:
    rollout = prepared.recipe.rollout
    name, reason = choose_engine(rollout.engine, placement.device, prepared.config)
    _log.info("Running on %s with the %s engine: %s.", placement.device, name, reason)
    shares_a_gpu = placement.colocated and placement.device == "cuda"
    arguments = ({"gpu_memory_utilization": _COLOCATED_MEMORY} if shares_a_gpu else {}) | rollout.vllm
    return EngineSpec(name, prepared.model, placement.device, prepared.max_tokens, arguments)


def _learning(prepared: Prepared, placement: Placement) -> Learning:
    recipe, train = prepared.recipe, prepared.recipe.train
    # In bf16, stage 2 is the first that adds gradients up in fp32. In fp32, stage 0 is the fastest.
    usual_stage = 2 if placement.device == "cuda" else 0
    return Learning(
        temperature=recipe.rollout.temperature,
        kl=train.kl,
        entropy=train.entropy,
        micro_batch_tokens=train.micro_batch_tokens,
        prefix_trees=train.prefix_trees,
        zero=usual_stage if recipe.cluster.zero is None else recipe.cluster.zero,
        deepspeed=train.deepspeed,
    )


class _Starter:
    """Reserves the slots and starts actors, leaving it to `cleanup` to give all of them back."""

    def __init__(self, placement: Placement, cleanup: ExitStack) -> None:
        self._placement, self._cleanup = placement, cleanup
        # On CPUs a slot is only a token reservation, since its actors take turns at the node's cores.
        self._resource, self._amount = ("GPU", 1.0) if placement.device == "cuda" else ("CPU", 0.1)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        self._node_cores = [node.get("CPU", 1) for node in nodes if node.get(self._resource)]
        self._group = self._reserve()

    def samplers(self, kind: range, slots: Sequence[int]) -> Samplers:
        workers = [self.in_slot(kind, slot, RolloutWorker) for slot in slots]
        return Samplers(workers, [self._start(Grader, scheduling_strategy=self._at(slot)) for slot in slots])

    def in_slot(self, kind: range, slot: int, cls: type, *args: Any) -> ray.actor.ActorHandle:
        """An actor that runs a model. `kind` is the slots of all that run at the same time as it."""
        on_gpu = self._placement.device == "cuda"
        environment = {"OMP_NUM_THREADS": str(threads(self._node_cores, self._placement, kind))}
        return self._start(
            cls,
            *args,
            num_gpus=(0.5 if self._placement.colocated else 1) if on_gpu else 0,
            scheduling_strategy=self._at(slot),
            runtime_env={"env_vars": environment | ({} if on_gpu else CPU_ALLOCATOR)},
        )

    def beside_driver(self, cls: type, *args: Any) -> ray.actor.ActorHandle:
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        return self._start(cls, *args, scheduling_strategy=here)

    def _start(self, cls: type, *args: Any, **options: Any) -> ray.actor.ActorHandle:
        actor = ray.remote(cls).options(num_cpus=0, **options).remote(*args)
        self._cleanup.callback(ray.kill, actor)
        return actor

    def _at(self, slot: int) -> PlacementGroupSchedulingStrategy:
        return PlacementGroupSchedulingStrategy(self._group, placement_group_bundle_index=slot)

    def _reserve(self) -> PlacementGroup:
        slots, resource = self._placement.slots, self._resource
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
