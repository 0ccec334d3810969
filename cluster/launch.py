"""Starting a run's actors, side by side, and ending them."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

import ray
from ray.actor import ActorHandle

from actors.evaluator import Evaluator
from actors.grader import Grader
from actors.learner import LearnerRank
from actors.rollout import EvaluationWorker, RolloutWorker
from actors.shipping import shipping
from actors.store import CheckpointStore
from actors.teams.crew import Crew
from actors.teams.learners import Learners
from actors.teams.samplers import Samplers
from actors.transfer import Courier
from cluster.learning import zero_stage
from cluster.placement import COLOCATED_MEMORY, Placement, Seat
from cluster.preparation import Prepared
from cluster.resuming import on_its_device
from cluster.starter import REVIVED, reserve
from sampling.engines.choice import EngineSpec, check_tensor_parallel, choose_engine
from sampling.records.remote.copy import WorkingCopy
from sampling.records.run import RunDirectory

_log = logging.getLogger(__name__)


@contextmanager
def launch(prepared: Prepared, copy: WorkingCopy) -> Iterator["Actors"]:
    """The actors that run a model wait for `Actors.start`."""
    with shipping(), ExitStack() as threads, ExitStack() as cleanup:
        yield Actors(prepared, copy, threads, cleanup)


class Actors:
    """With no `evaluators` of its own, evaluation borrows the `samplers`, as the guard always does."""

    def __init__(self, prepared: Prepared, copy: WorkingCopy, threads: ExitStack, cleanup: ExitStack) -> None:
        """`cleanup` ends the actors, which frees the `threads` that wait for them."""
        self._prepared, self._threads, self._cleanup = prepared, threads, cleanup
        placement, self._starter = reserve(on_its_device(prepared.recipe, RunDirectory(copy.path)), cleanup)
        self.engine = _engine(prepared, placement)
        beside_driver, options = self._starter.beside_driver, {"max_concurrency": 8, **REVIVED}
        self.store = beside_driver(CheckpointStore, copy.path, copy.url, **options)
        self.evaluator = beside_driver(Evaluator, copy.path, **options)

        seats = placement.learners
        self.learners = Learners(
            lambda: [self._starter.seated(seat, LearnerRank, r, len(seats)) for r, seat in enumerate(seats)],
            prepared.model,
            replace(prepared.learning, zero=zero_stage(prepared.recipe, placement.device)),
            Courier(placement.route, placement.device),
            self.store,
            self._starter.patience,
        )
        self.samplers = self._team(placement.workers, RolloutWorker, self.engine)
        alone = replace(self.engine, sleeps=False, vllm=prepared.recipe.rollout.vllm)
        self.evaluators = [self._team([seat], EvaluationWorker, alone) for seat in placement.evaluators]
        for team in self.evaluators:
            team.crew.is_needed = False
        self._unstarted = [own.crew for own in (*self.evaluators, self.samplers)]
        self._restarts: dict[ActorHandle, int] = {}

    def start(self) -> None:
        """Start the learner, or a new one in place of one that was stopped, and the engines if need be."""
        # vLLM measures a shared GPU's free memory, which must hold still, so there the two take turns.
        while len(self._unstarted) > self.engine.sleeps:
            self._unstarted.pop(0).start()
        if self.engine.sleeps and not self._unstarted:
            self.samplers.rest()
        if why_plain := self.learners.start():
            _log.info("The learner uses plain batches, not prefix trees: %s.", why_plain)
        if self._unstarted:
            self._unstarted.pop().start()
        self.samplers.crew.wait_until_started()

    def threads(self, count: int) -> Executor:
        """For work that waits on these actors. It has ended before Ray is let go."""
        pool = ThreadPoolExecutor(count)
        self._threads.callback(pool.shutdown, cancel_futures=True)
        return pool

    def tell_of_restarts(self) -> None:
        """Those that Ray makes by itself would pass in silence."""
        members = [member for team in (self.samplers, *self.evaluators) for member in team.crew.members]
        names = {self.store: "the checkpoint store", self.evaluator: "the evaluator"}
        names |= {grader: f"the grader of {own.name}" for own in members if (grader := own.grader)}
        table = ray._private.state.state.actor_table
        restarts = {actor: table(actor._actor_id.hex()).get("NumRestarts", 0) for actor in names}
        for actor, name in names.items():
            if restarts[actor] > self._restarts.get(actor, 0):
                _log.warning("Replaced %s, which had died. Its work was done again.", name)
        self._restarts = restarts

    def _team(self, seats: Sequence[Seat], cls: type, engine: EngineSpec) -> Samplers:
        starter, prepared = self._starter, self._prepared

        def hire(seat: Seat) -> tuple[ActorHandle, ActorHandle]:
            return starter.seated(seat, cls), starter.beside(seat, Grader, prepared.rewards, **REVIVED)

        hires = {seat.name: partial(hire, seat) for seat in seats}
        crew = Crew(hires, engine, starter.patience, self.threads(len(seats)))
        self._cleanup.callback(crew.close)
        size = prepared.recipe.rollout.batch_prompts
        return Samplers(crew, self.threads(len(seats)), engine.device, size, self.learners.push)


def _engine(prepared: Prepared, placement: Placement) -> EngineSpec:
    rollout, width = prepared.recipe.rollout, prepared.recipe.cluster.tensor_parallel
    name, reason = choose_engine(rollout.engine, placement.device, prepared.config)
    check_tensor_parallel(name, prepared.config, width)
    _log.info("Running on %s with the %s engine: %s.", placement.device, name, reason)
    shares_a_gpu = placement.colocated and placement.device == "cuda"
    arguments = ({"gpu_memory_utilization": COLOCATED_MEMORY} if shares_a_gpu else {}) | rollout.vllm
    return EngineSpec(
        name, prepared.model, placement.device, prepared.max_tokens, arguments, (), width, shares_a_gpu
    )
