"""Starting the engines and the scorer of an eval, infer or serve job."""

import asyncio
import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from actors.engine_pool import CheckpointWorker, Team
from actors.model_files import shipping
from actors.scorer import ScorerWorker
from actors.supervisor import Replaced, Seat
from cluster.jobs.model_groups import CheckedModelGroup
from cluster.launch.launcher import ActorLauncher, usable_gpus
from cluster.launch.placement import seat_engines
from cluster.recipes.schema import Recipe
from sampling.engines.choice import EngineSpec, check_tensor_parallel, choose_engine
from sampling.scorers.spec import ScorerSpec

_log = logging.getLogger(__name__)

# Of a node's main memory, for checkpoints that will be needed again; and of a GPU, among its tenants.
_RESIDENT_SHARE = 0.35
_GPU_SHARE = 0.85
# Draws that an engine is given at a time: enough to keep it busy, and few enough to show progress.
_DRAWS = {"cpu": 512, "cuda": 4096}
_THRIFT = {
    "engine": "Lower eval.max_new_tokens or cluster.evaluators. With vLLM, raise cluster.tensor_parallel, or "
    "lower rollout.vllm.max_num_seqs and rollout.vllm.gpu_memory_utilization (on a CPU, "
    "rollout.vllm.kv_cache_memory_bytes).",
    "scorer": "Lower eval.max_new_tokens, leave it a GPU by lowering cluster.evaluators, or give a smaller "
    "--scorer.",
}


@dataclass(frozen=True)
class Fleet:
    """`window` is how many draws it takes to keep every engine busy."""

    teams: Sequence[Team]
    scorer: Seat | None
    window: int

    def watch(self) -> None:
        """Return once an actor has died and its successor is ready."""
        seats = [*(worker for team in self.teams for worker in team.workers), *filter(None, [self.scorer])]

        async def until_a_death() -> None:
            while True:
                for seat in seats:
                    await seat.call("__ray_ready__")
                    seat.made_progress()
                await asyncio.sleep(1)

        with suppress(Replaced):
            asyncio.run(until_a_death())
        _wait_until_ready(seats)


@contextmanager
def launch_fleet(
    recipe: Recipe,
    lineups: Sequence[CheckedModelGroup],
    max_tokens: Sequence[int],
    scorer: ScorerSpec | None = None,
    resident: bool = False,
) -> Iterator[Fleet]:
    """`max_tokens` has a bound for each lineup. `resident` is for jobs that come back to a checkpoint."""
    cluster, scores_on_a_model = recipe.cluster, bool(scorer and scorer.model)
    device, seats = seat_engines(cluster, usable_gpus(cluster), len(lineups), scores_on_a_model)
    engines = len(seats) - scores_on_a_model
    names = []
    for lineup in lineups:
        kin = lineup.kin
        swaps = len(kin.models.keys() - kin.adapters) > 1 or not kin.source.has_weights
        merges = any(saved.base and digest not in kin.adapters for digest, saved in kin.models.items())
        name, reason = choose_engine(recipe.rollout.engine, device, lineup.config, swaps or merges)
        check_tensor_parallel(name, lineup.config, cluster.tensor_parallel)
        names.append(name)
        _log.info("%d model(s) on %s share the %s engine: %s.", len(kin.models), device, name, reason)

    with ExitStack() as cleanup:
        cleanup.enter_context(shipping())
        starter = ActorLauncher(device, max(seats) + 1, cleanup, cluster)
        starting: list[Seat] = []

        def start(seat: int, role: str, cls: type, *args: object) -> Seat:
            if seats[seat] in seats[:seat]:
                _wait_until_ready(starting)  # vLLM measures the GPU's free memory, which must hold still
            hire = partial(starter.model, seats[seat], cls, at_once=engines)
            who = f"engine {seat}" if role == "engine" else "the scorer"
            starting.append(Seat(who, hire, args, _THRIFT[role], starter.patience))
            return starting[-1]

        room = int(_RESIDENT_SHARE * starter.share("memory", engines)) if resident else 0
        workers = []
        for seat in range(engines):
            own, tenants = seat % len(lineups), seats.count(seats[seat])
            memory = {"gpu_memory_utilization": _GPU_SHARE / tenants} if tenants > 1 else {}
            kin = lineups[own].kin
            vllm, width = memory | recipe.rollout.vllm, cluster.tensor_parallel
            spec = EngineSpec(names[own], kin.source, device, max_tokens[own], vllm, tensor_parallel=width)
            workers.append(start(seat, "engine", CheckpointWorker, spec, kin, room))
        scoring = None
        if scores_on_a_model:
            scoring = start(engines, "scorer", ScorerWorker, scorer, device)
        elif scorer and not scorer.from_engine:
            hire = partial(starter.beside_driver, ScorerWorker)
            thrift = "Make the --scorer function use less."
            scoring = Seat("the scorer", hire, (scorer, "cpu"), thrift, starter.patience)
            starting.append(scoring)
        _wait_until_ready(starting)
        teams = [Team(tuple(own.kin.models), workers[i :: len(lineups)]) for i, own in enumerate(lineups)]
        yield Fleet(teams, scoring, _DRAWS[device] * engines)


def _wait_until_ready(seats: Sequence[Seat]) -> None:
    async def together() -> None:
        await asyncio.gather(*(seat.ask("__ray_ready__") for seat in seats))

    asyncio.run(together())
