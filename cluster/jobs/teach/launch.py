"""Starting the actors of a `teach` job: one learner, on one GPU if there is any, and the checkpoint store."""

import asyncio
import logging
from contextlib import ExitStack
from functools import partial

from actors.continual_learner import TeachingLearner
from actors.model_files import shipping
from actors.store import CheckpointStore
from actors.supervisor import Seat
from cluster.jobs.resuming import on_its_device
from cluster.jobs.shutdown import GracefulShutdown
from cluster.jobs.teach.course import Curriculum, teaching_of
from cluster.jobs.teach.loop import Loop
from cluster.launch.launcher import REVIVED, ActorLauncher, usable_gpus
from cluster.launch.placement import COLOCATED_MEMORY, seat_engines
from cluster.launch.session import ray_session
from sampling.engines.choice import EngineSpec, choose_engine
from sampling.run.directory import RunDirectory
from sampling.run.remote.copy import WorkingCopy

_log = logging.getLogger(__name__)

_THRIFT = "Lower teach.adapters, teach.lora.rank or teach.max_tokens, or set rollout.engine=transformers."


def teach_on_ray(course: Curriculum, copy: WorkingCopy) -> None:
    run, rollout = RunDirectory(copy.path), course.recipe.rollout
    cluster = on_its_device(course.recipe, run).cluster
    _log.info("Starting Ray…")
    with ray_session(), shipping(), ExitStack() as cleanup:
        device, _ = seat_engines(cluster, usable_gpus(cluster), 1, scorer=False)
        engine, reason = choose_engine(rollout.engine, device, course.config)
        _log.info("Teaching on %s, and reading with the %s engine: %s.", device, engine, reason)
        run.update_info(engine=engine, device=device)
        vllm = ({"gpu_memory_utilization": COLOCATED_MEMORY} if device == "cuda" else {}) | rollout.vllm
        spec = EngineSpec(engine, course.model, device, course.max_tokens, vllm)

        starter = ActorLauncher(device, 1, cleanup, cluster)
        store = starter.beside_driver(CheckpointStore, copy.path, copy.url, **REVIVED)
        hire = partial(starter.model, 0, TeachingLearner, at_once=1)
        learner = Seat(
            "the learner",
            hire,
            (spec, teaching_of(course.recipe), course.style, store),
            _THRIFT,
            starter.patience,
        )
        with (stop := GracefulShutdown()).listening():
            asyncio.run(Loop(course, learner, copy, device, stop).run())
