"""What a save leaves in the run directory, with a stand-in for the learner."""

import asyncio
from types import SimpleNamespace

import pytest
from ray.exceptions import RayError

from cluster.jobs.checkpoints import CheckpointManager
from cluster.jobs.run import open_run
from cluster.recipes.training import CheckpointsConfig
from sampling.run.directory import RunDirectory
from sampling.run.manifest import Checkpoint


def save_step_2(out, hash_weights):
    """Saves a checkpoint whose digest comes from `hash_weights`, and waits for it."""

    async def write(step, parts, token):
        for part in parts:
            run.staging(part, step, token).mkdir(parents=True)
        return [asyncio.sleep(0, {part: {} for part in parts})]

    async def start_digest():
        return asyncio.create_task(hash_weights(has_returned))

    async def commit(step, _):
        run.commit(step)

    async def save():
        learner = SimpleNamespace(save=write, start_digest=start_digest)
        manager = CheckpointManager(CheckpointsConfig(), learner, run, commit)
        manager.go_on_from(Checkpoint(0, "base"))
        await asyncio.wait_for(manager.save_checkpoint(2), 60)
        has_returned.set()
        await manager.wait()

    has_returned = asyncio.Event()
    with open_run(out, "train") as run:
        run.update_info(status="running")
        asyncio.run(save())


def test_the_loop_goes_on_while_the_weights_are_hashed(tmp_path):
    async def slow(has_returned):
        await has_returned.wait()
        return "trained"

    save_step_2(tmp_path, slow)
    assert RunDirectory(tmp_path).checkpoints() == [Checkpoint(2, "trained", "base")]


def test_a_learner_that_dies_while_hashing_still_leaves_its_state(tmp_path):
    async def dying(_):
        raise RayError("a rank died")

    with pytest.raises(RayError):
        save_step_2(tmp_path, dying)
    run = RunDirectory(tmp_path)
    assert (run.saved_step(), run.state_steps(), run.checkpoints()) == (2, [2], [])
