"""Starting the engines and the scorer of an eval, infer or serve job."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import ray

from actors.engines import CheckpointWorker, Team
from actors.scorer import ScorerWorker
from actors.teams import wait_for_all
from cluster.placement import seat_engines
from cluster.recipes.schema import Recipe
from cluster.starter import Starter, usable_gpus
from cluster.temporal.lineup import Lineup
from sampling.engines.choice import EngineSpec, choose_engine
from sampling.scorers.spec import ScorerSpec

_log = logging.getLogger(__name__)

# Of a node's main memory, for checkpoints that will be needed again; and of a GPU, among its tenants.
_RESIDENT_SHARE = 0.35
_GPU_SHARE = 0.85
# Draws that an engine is given at a time: enough to keep it busy, and few enough to show progress.
_DRAWS = {"cpu": 512, "cuda": 4096}


@dataclass(frozen=True)
class Fleet:
    """`window` is how many draws it takes to keep every engine busy."""

    teams: Sequence[Team]
    scorer: ray.actor.ActorHandle | None
    window: int

    def watch(self) -> None:
        """Return only by raising, when an engine has died."""
        while True:
            wait_for_all([worker.__ray_ready__.remote() for team in self.teams for worker in team.workers])
            time.sleep(1)


@contextmanager
def launch_fleet(
    recipe: Recipe,
    lineups: Sequence[Lineup],
    max_tokens: Sequence[int],
    scorer: ScorerSpec | None = None,
    resident: bool = False,
) -> Iterator[Fleet]:
    """`max_tokens` has a bound for each lineup. `resident` is for jobs that come back to a checkpoint."""
    scores_on_a_model = bool(scorer and scorer.model)
    device, seats = seat_engines(recipe.cluster, usable_gpus(), len(lineups), scores_on_a_model)
    engines = len(seats) - scores_on_a_model
    names = []
    for lineup in lineups:
        name, reason = choose_engine(recipe.rollout.engine, device, lineup.config)
        names.append(name)
        _log.info("%d model(s) on %s share the %s engine: %s.", len(lineup.kin.models), device, name, reason)

    with ExitStack() as cleanup:
        starter = Starter(device, max(seats) + 1, cleanup)
        starting: list[ray.ObjectRef] = []

        def start(seat: int, cls: type, *args: object) -> ray.actor.ActorHandle:
            actor = starter.model(seats[seat], cls, tenants=seats.count(seats[seat]), at_once=engines)
            if seats[seat] in seats[:seat]:
                wait_for_all(starting)  # vLLM measures the GPU's free memory, which must hold still
            starting.append(actor.start.remote(*args))
            return actor

        room = int(_RESIDENT_SHARE * starter.share("memory", engines)) if resident else 0
        workers = []
        for seat in range(engines):
            own, tenants = seat % len(lineups), seats.count(seats[seat])
            memory = {"gpu_memory_utilization": _GPU_SHARE / tenants} if tenants > 1 else {}
            kin = lineups[own].kin
            spec = EngineSpec(names[own], kin.source, device, max_tokens[own], memory | recipe.rollout.vllm)
            workers.append(start(seat, CheckpointWorker, spec, kin, room))
        scoring = None
        if scores_on_a_model:
            scoring = start(engines, ScorerWorker, scorer, device)
        elif scorer and not scorer.from_engine:
            scoring = starter.beside_driver(ScorerWorker)
            starting.append(scoring.start.remote(scorer, "cpu"))
        wait_for_all(starting)
        teams = [Team(tuple(own.kin.models), workers[i :: len(lineups)]) for i, own in enumerate(lineups)]
        yield Fleet(teams, scoring, _DRAWS[device] * engines)
