"""Starting a run's actors, side by side, and ending them."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

import ray
from ray.actor import ActorHandle

from actors.engine_worker import EvaluationWorker, RolloutWorker
from actors.evaluator import Evaluator
from actors.failures import wait_for_all
from actors.grader import Grader
from actors.learner import LearnerRank
from actors.learner_group import Learners
from actors.model_files import shipping
from actors.store import CheckpointStore
from actors.teams.crew import Crew
from actors.teams.samplers import Samplers
from actors.weight_sync import WeightSync
from cluster.jobs.resuming import on_its_device
from cluster.jobs.train.learner_config import with_memory_settings
from cluster.jobs.train.setup import TrainSetup
from cluster.launch.launcher import REVIVED, ActorLauncher, reserve
from cluster.launch.placement import Placement, PlacementSlot
from cluster.launch.plan.machines import Machines, Probe, least_of, this_machine
from cluster.launch.plan.plan import Plan
from cluster.launch.plan.preflight import describe, needs_triton, plan_run
from cluster.launch.session import is_embedded
from sampling.engines.choice import EngineSpec, choose_engine
from sampling.run.directory import RunDirectory
from sampling.run.remote.copy import WorkingCopy

_log = logging.getLogger(__name__)


@contextmanager
def launch(prepared: TrainSetup, copy: WorkingCopy) -> Iterator["Actors"]:
    """The actors that run a model wait for `Actors.start`."""
    with shipping(), ExitStack() as threads, ExitStack() as cleanup:
        yield Actors(prepared, copy, threads, cleanup)


class Actors:
    """With no `evaluators` of its own, evaluation borrows the `samplers`, as the guard always does."""

    def __init__(
        self, prepared: TrainSetup, copy: WorkingCopy, threads: ExitStack, cleanup: ExitStack
    ) -> None:
        """`cleanup` ends the actors, which frees the `threads` that wait for them."""
        self._prepared, self._threads, self._cleanup = prepared, threads, cleanup
        placement, self._starter = reserve(on_its_device(prepared.recipe, RunDirectory(copy.path)), cleanup)
        plan = plan_run(prepared, _measured(prepared, placement, self._starter), placement, copy.url)
        self.engine = _engine(prepared, plan)
        _log.info(describe(plan))
        RunDirectory(copy.path).update_info(plan=plan.as_json())
        beside_driver, options = self._starter.beside_driver, {"max_concurrency": 8, **REVIVED}
        self.store = beside_driver(CheckpointStore, copy.path, copy.url, **options)
        self.evaluator = beside_driver(Evaluator, copy.path, **options)

        seats = placement.learners
        self.learners = Learners(
            lambda: [self._starter.seated(seat, LearnerRank, r, len(seats)) for r, seat in enumerate(seats)],
            prepared.model,
            with_memory_settings(prepared.learning, plan.recipe, placement.device),
            WeightSync(placement.route, placement.device),
            self.store,
            self._starter.patience,
        )
        self.samplers = self._team(placement.workers, RolloutWorker, self.engine)
        alone = replace(self.engine, enable_sleep_mode=False, vllm=prepared.recipe.rollout.vllm)
        self.evaluators = [self._team([seat], EvaluationWorker, alone) for seat in placement.evaluators]
        for team in self.evaluators:
            team.crew.is_needed = False
        self._unstarted = [own.crew for own in (*self.evaluators, self.samplers)]
        self._restarts: dict[ActorHandle, int] = {}

    def start(self) -> None:
        """Start the learner, or a new one in place of one that was stopped, and the engines if need be."""
        # vLLM measures a shared GPU's free memory, which must hold still, so there the two take turns.
        while len(self._unstarted) > self.engine.enable_sleep_mode:
            self._unstarted.pop(0).start()
        if self.engine.enable_sleep_mode and not self._unstarted:
            self.samplers.sleep()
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

    def _team(self, seats: Sequence[PlacementSlot], cls: type, engine: EngineSpec) -> Samplers:
        starter, prepared = self._starter, self._prepared

        def hire(seat: PlacementSlot) -> tuple[ActorHandle, ActorHandle]:
            return starter.seated(seat, cls), starter.beside(seat, Grader, prepared.rewards, **REVIVED)

        hires = {seat.name: partial(hire, seat) for seat in seats}
        crew = Crew(hires, engine, starter.patience, self.threads(len(seats)))
        self._cleanup.callback(crew.close)
        size = prepared.recipe.rollout.batch_prompts
        return Samplers(crew, self.threads(len(seats)), engine.device, size, self.learners.push)


def _measured(prepared: TrainSetup, placement: Placement, starter: ActorLauncher) -> Machines:
    """Try the GPUs that were reserved, and measure them and their nodes."""
    if placement.device == "cpu":
        here = this_machine(with_gpus=False)  # the run directory is here, wherever the actors are
        return (
            here if is_embedded() else replace(here, main_memory=None, scratch_disk=None, is_this_one=False)
        )
    seats = [
        PlacementSlot("probe", bundle, tuple(range(gpus)), 1) for bundle, gpus in enumerate(placement.bundles)
    ]
    probes, triton = [starter.seated(seat, Probe) for seat in seats], needs_triton(prepared)
    try:
        return least_of(wait_for_all([probe.measure.remote(triton) for probe in probes]))
    finally:
        for probe in probes:
            ray.kill(probe)


def _engine(prepared: TrainSetup, plan: Plan) -> EngineSpec:
    recipe, placement = plan.recipe, plan.setup.placement
    name, reason = choose_engine(recipe.rollout.engine, placement.device, prepared.config)
    _log.info("Running on %s with the %s engine: %s.", placement.device, name, reason)
    return EngineSpec(
        name,
        prepared.model,
        placement.device,
        prepared.max_tokens,
        recipe.rollout.vllm,
        tensor_parallel=recipe.cluster.tensor_parallel,
        enable_sleep_mode=placement.colocated and placement.device == "cuda",
    )
