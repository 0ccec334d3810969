"""Starting a run's actors, side by side, and ending them."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import ray

from actors.evaluator import Evaluator
from actors.grader import Grader
from actors.learner import LearnerRank
from actors.rollout import RolloutWorker
from actors.store import CheckpointStore
from actors.teams import Learners, Samplers, wait_for_all
from cluster.learning import zero_stage
from cluster.placement import Placement, place
from cluster.preparation import Prepared
from cluster.starter import Starter, usable_gpus
from sampling.engines.choice import EngineSpec, choose_engine

_log = logging.getLogger(__name__)

# vLLM's share of a GPU that a learner is on too.
_COLOCATED_MEMORY = 0.3


@dataclass(frozen=True)
class Actors:
    """A `borrowing` evaluator uses the rollout workers' engines, as the guard's `lookout` always does."""

    samplers: Samplers
    learners: Learners
    evaluators: Sequence[ray.actor.ActorHandle]
    borrowing: bool
    lookout: ray.actor.ActorHandle
    store: ray.actor.ActorHandle
    engine: EngineSpec

    def log(self, metrics: Mapping[str, Any]) -> None:
        ray.get(self.store.log.remote(metrics))


@contextmanager
def launch(prepared: Prepared, run_name: str) -> Iterator[Actors]:
    recipe = prepared.recipe
    placement = place(recipe.cluster, usable_gpus())
    engine = _engine(prepared, placement)
    with ExitStack() as cleanup:
        starter = Starter(placement.device, placement.slots, cleanup)

        def model(kind: range, slot: int, cls: type, *args: Any) -> ray.actor.ActorHandle:
            tenants = 2 if placement.colocated else 1
            return starter.model(slot, cls, *args, tenants=tenants, at_once=placement.at_once(kind))

        def team(kind: range, slots: Sequence[int]) -> Samplers:
            workers = [model(kind, slot, RolloutWorker) for slot in slots]
            return Samplers(workers, [starter.in_slot(slot, Grader, prepared.rewards) for slot in slots])

        store = starter.beside_driver(CheckpointStore, recipe.out)
        ranks = [
            model(placement.learners, r, LearnerRank, r, len(placement.learners), store)
            for r in placement.learners
        ]
        samplers = team(placement.workers, placement.workers)
        own = [team(placement.evaluators, [slot]) for slot in placement.evaluators]
        evaluators = [
            starter.beside_driver(Evaluator, engines, store, run_name, placement.device)
            for engines in ([*own, samplers] if recipe.guard or not own else own)
        ]

        rendezvous = ray.get(ranks[0].host_rendezvous.remote())
        settings = replace(prepared.learning, zero=zero_stage(recipe, placement.device))
        learning = [
            rank.start.remote(rendezvous, prepared.model, settings, placement.device) for rank in ranks
        ]
        if placement.colocated and placement.device == "cuda":
            wait_for_all(learning)  # vLLM measures the GPU's free memory, which must hold still
        workers = [worker for engines in (samplers, *own) for worker in engines.workers]
        if why_plain := wait_for_all([*learning, *(worker.start.remote(engine) for worker in workers)])[0]:
            _log.info("The learner uses plain batches, not prefix trees: %s.", why_plain)
        learners, lookout = Learners(ranks, store), evaluators[-1]
        yield Actors(samplers, learners, evaluators[: len(own) or 1], not own, lookout, store, engine)


def _engine(prepared: Prepared, placement: Placement) -> EngineSpec:
    rollout = prepared.recipe.rollout
    name, reason = choose_engine(rollout.engine, placement.device, prepared.config)
    _log.info("Running on %s with the %s engine: %s.", placement.device, name, reason)
    shares_a_gpu = placement.colocated and placement.device == "cuda"
    arguments = ({"gpu_memory_utilization": _COLOCATED_MEMORY} if shares_a_gpu else {}) | rollout.vllm
    return EngineSpec(name, prepared.model, placement.device, prepared.max_tokens, arguments)
