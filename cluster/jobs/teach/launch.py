"""Starting the actors of a `teach` job: one learner, on one GPU if there is any, and the checkpoint store."""

import asyncio
import logging
from contextlib import ExitStack

from actors.continual_learner import TeachingLearner
from actors.engine_pool import EnginePool
from actors.learner_group import LearnerGroup
from actors.store import CheckpointStore
from actors.supervisor import call_start
from cluster.jobs.resuming import on_its_device
from cluster.jobs.run import Run
from cluster.jobs.teach.curriculum import Curriculum, continual_config
from cluster.jobs.teach.loop import TeachingLoop
from cluster.launch.launcher import reserve_for_engines, usable_gpus
from cluster.launch.placement import COLOCATED_MEMORY, place_engines
from cluster.launch.session import ray_session
from sampling.engines.choice import EngineSpec, choose_engine

_log = logging.getLogger(__name__)

_OOM_HINT = "Lower teach.adapters, teach.lora.rank or teach.max_tokens, or set rollout.engine=transformers."


def teach_on_ray(curriculum: Curriculum, run: Run) -> None:
    """Start Ray and the actors, and run the teaching loop."""
    recipe, cluster = curriculum.recipe, on_its_device(curriculum.recipe, run).cluster
    _log.info("Starting Ray…")
    with ray_session(), ExitStack() as cleanup:
        device, _ = place_engines(cluster, usable_gpus(cluster), 1, scorer=False)
        engine, reason = choose_engine(recipe.rollout.engine, device, curriculum.config)
        _log.info("Teaching on %s, and reading with the %s engine: %s.", device, engine, reason)
        run.update_info(engine=engine, device=device)
        vllm = (
            {"gpu_memory_utilization": COLOCATED_MEMORY} if device == "cuda" else {}
        ) | recipe.rollout.vllm
        spec = EngineSpec(engine, curriculum.model, device, curriculum.max_tokens, vllm)

        launcher = reserve_for_engines(device, 1, cluster, cleanup)
        store = launcher.stateless("the checkpoint store", CheckpointStore, run.path, run.copy.url)
        slot = launcher.whole_bundle(0, at_once=1)
        actor = launcher.supervised(
            "the learner",
            lambda: [launcher.in_slot(slot, TeachingLearner)],
            call_start(spec, continual_config(recipe), curriculum.style),
            _OOM_HINT,
        )
        pool = EnginePool([actor], batches_per_engine=1, max_failures=1)
        asyncio.run(TeachingLoop(curriculum, LearnerGroup(actor, store), pool, run, device).run())
