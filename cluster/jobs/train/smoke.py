"""`train --smoke`: the costliest step that a recipe allows, a save and an evaluation, with their memory."""

import resource
import secrets
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cluster.jobs.inputs import read_inputs
from cluster.jobs.resuming import check_lasting, sole_writer
from cluster.jobs.train import job
from cluster.recipes.conflicts import check_conflicts
from cluster.recipes.rewards import load_rewards
from cluster.recipes.schema import Checkpoints, Recipe, Track
from sampling.checkpoints.downloads import downloading
from sampling.run.directory import RunDirectory
from sampling.run.manifest import read_manifest
from sampling.run.remote.copy import WorkingCopy, working_copy
from sampling.run.remote.folder import RemoteFolder, is_url
from sampling.types import Completion, Prompt, TrajectoryGroup

if TYPE_CHECKING:
    from cluster.jobs.train.actors import Actors
    from cluster.jobs.train.setup import TrainSetup

_PROBLEMS = 2


def smoke(recipe: Recipe) -> str:
    """It works in a folder of its own within `out`, and removes it."""
    check_conflicts(recipe)
    memory: list[str] = []
    with job.naming_a_full_disk(), downloading(), _scratch_run(recipe.out) as copy:
        # It measures what the plan only estimates, so the plan does not stop it.
        cluster = recipe.cluster.model_copy(update={"check_fit": False})
        run, recipe = (
            RunDirectory(copy.path),
            recipe.model_copy(update={"out": copy.path, "cluster": cluster}),
        )
        with sole_writer(run.path, run.lock_file):
            inputs = read_inputs(recipe)
            prepared = _one_step(job.checked(recipe, inputs, load_rewards(recipe.rewards, inputs.train)))
            job.begin(run, prepared, {}, [])
            job.train_on_ray(prepared, copy, lambda actors: memory.extend(_peaks(actors)))
        [step], sizes = run.metrics(), [_saved_size(run.folder(part, 1)) for part in ("checkpoints", "state")]
    evaluated = " and evaluated" if prepared.benchmarks else ""
    return "\n".join(
        [
            f"One step of {step['tokens']:,} completion tokens was trained, saved{evaluated}.",
            "A checkpoint takes {}, and the state {}.".format(*map(_size, sizes)),
            "Peak memory:",
            *memory,
        ]
    )


def _one_step(prepared: "TrainSetup") -> "TrainSetup":
    """Replies that a teacher or the model itself would write are stood in for, at the greatest length."""
    recipe, train = prepared.recipe, prepared.recipe.train
    prompts, limit = _longest(prepared.prompts, train.prompts_per_step), recipe.rollout.max_new_tokens

    def replies(
        given: Sequence[TrajectoryGroup], wanting: Sequence[Prompt], count: int
    ) -> list[TrajectoryGroup]:
        made_up = [
            TrajectoryGroup.single_turn(
                own, (Completion(np.resize(own.token_ids, limit), np.zeros(limit, np.float32), "", False),)
            )
            for own in _longest(wanting, count)
        ]
        return sorted(
            [*given, *made_up], key=lambda own: len(own.prompt.token_ids) + len(own.completions[0].token_ids)
        )[-count:]

    one = train.model_copy(update={"steps": 1, "epochs": None, "resample": 0})
    without = {"guard": None, "teacher": None, "track": Track(), "checkpoints": Checkpoints()}
    return replace(
        prepared,
        recipe=recipe.model_copy(update={"train": one, **without}),
        # Adam's moments are made by the first update, so only a second one shows them beside activations.
        learning=replace(prepared.learning, passes=2),
        prompts=prompts,
        sampling=replace(prepared.sampling, full_length=True),
        benchmarks=[replace(own, prompts=_longest(own.prompts, _PROBLEMS)) for own in prepared.benchmarks],
        guarded=[],
        unanswered=[],
        demonstrations=replies(prepared.demonstrations, prompts if recipe.teacher else [], len(prompts)),
        replay=replies(
            prepared.replay, prepared.unanswered, train.replay.rows_per_step if train.replay else 1
        ),
    )


def _longest(prompts: Sequence[Prompt], count: int) -> list[Prompt]:
    return sorted(prompts, key=lambda prompt: len(prompt.token_ids))[-count:]


def _peaks(actors: "Actors") -> Iterator[str]:
    import ray

    named = {f"learner {number}": rank for number, rank in enumerate(actors.learners.ranks)}
    for team in (actors.samplers, *actors.evaluators):
        team.crew.wait_until_started()
        named |= {member.name: member.worker for member in team.crew.members if member.state == "idle"}
    for name, actor in named.items():
        yield f"  {name}: {ray.get(actor.__ray_call__.remote(_own_peak))}"


def _own_peak(_: object) -> str:
    import torch

    main = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    if not torch.cuda.is_initialized():
        return _size(main)
    free, total = torch.cuda.mem_get_info()
    return (
        f"{_size(torch.cuda.max_memory_reserved())} on its GPU, where {_size(total - free)} of "
        f"{_size(total)} is now in use, and {_size(main)} of main memory"
    )


def _saved_size(folder: Path) -> int:
    return sum(file["bytes"] for file in read_manifest(folder)["files"].values())


def _size(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


@contextmanager
def _scratch_run(out: Path | str) -> Iterator[WorkingCopy]:
    place = f"{str(out).rstrip('/')}/smoke-{secrets.token_hex(4)}"
    if is_url(place):
        remote = RemoteFolder(place)
        try:
            with working_copy(place) as copy:
                yield copy
        finally:
            with suppress(FileNotFoundError):  # of the bucket, which has been told
                for name in remote.sizes():
                    remote.remove(name)
        return
    check_lasting(Path(place))
    made = [folder for folder in Path(place).parents if not folder.exists()]
    try:
        yield WorkingCopy(Path(place))
    finally:
        shutil.rmtree(place, ignore_errors=True)
        with suppress(OSError):
            for folder in made:
                folder.rmdir()
