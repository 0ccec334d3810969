"""The main job: check everything, train on Ray, and write the report.

The slow imports wait until the checks that do not need them have passed.
"""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from cluster.jobs.inputs import Inputs, read_inputs
from cluster.jobs.report import report_run
from cluster.jobs.resuming import (
    check_resume,
    differences,
    is_finished,
    locked_run,
    on_its_ranks,
    record_start,
    recording_status,
    relabel_samples,
    start_afresh,
)
from cluster.jobs.train.retention import tidy_checkpoints
from cluster.launch.session import is_embedded, ray_session
from cluster.recipes.conflicts import check_conflicts
from cluster.recipes.rewards import load_rewards
from cluster.recipes.schema import Recipe
from rewards.custom import RewardMix
from sampling.checkpoints.downloads import downloading
from sampling.records.errors import UsageError
from sampling.run.catching_up import catch_up
from sampling.run.directory import RunDirectory
from sampling.run.files import no_room
from sampling.run.remote.copy import WorkingCopy, working_copy

if TYPE_CHECKING:
    from cluster.jobs.train.actors import Actors
    from cluster.jobs.train.setup import TrainSetup

_log = logging.getLogger(__name__)


def train(recipe: Recipe) -> str:
    """Run the recipe to its end, from wherever `recipe.out` left off. Gives the report's summary.

    A mistake in the recipe, its files or its model raises `UsageError` before Ray starts.
    """
    check_conflicts(recipe)
    with (
        naming_a_full_disk(),
        downloading(),
        working_copy(recipe.out) as copy,
        locked_run(RunDirectory(copy.path)),
    ):
        return copy.shown(_train(recipe.model_copy(update={"out": copy.path}), copy))


def _train(recipe: Recipe, copy: WorkingCopy) -> str:
    run = RunDirectory(copy.path)
    catch_up(run, is_local=not copy.url)
    inputs = read_inputs(recipe)
    rewards = load_rewards(recipe.rewards, inputs.train)
    digests = inputs.digests() | ({"rewards": rewards.digest()} if rewards.functions else {})
    changes = differences(run, recipe, digests)
    check_resume(run, recipe, changes)
    if is_finished(run, recipe) and not changes:
        _log.info("%s has already ended, at step %d.", copy.url or run.path, run.last_step())
        tidy_checkpoints(recipe, run)
        return report_run(run, run.path)

    prepared = checked(on_its_ranks(recipe, run), inputs, rewards, copy.url)
    if changes:
        start_afresh(run)
    begin(run, prepared, digests, list(inputs.steering(recipe)))
    with recording_status(run):
        train_on_ray(prepared, copy)
    return report_run(run, run.path)


@contextmanager
def naming_a_full_disk() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, UsageError) or not no_room(error):
            raise
        raise UsageError(
            f"A disk is full: {str(error).strip().splitlines()[-1]}\nMake room in `out` and in each node's "
            "TMPDIR, or set checkpoints.keep. `retainrl plan` says how much a run needs. The same command "
            "goes on from what was saved."
        ) from error


def checked(recipe: Recipe, inputs: Inputs, rewards: RewardMix, url: str | None = None) -> "TrainSetup":
    _log.info("Checking %s and its prompts…", recipe.model)
    from cluster.jobs.models import download_weights
    from cluster.jobs.train.setup import prepare
    from cluster.launch.plan.preflight import preflight
    from sampling.engines.choice import check_engine

    prepared = prepare(recipe, inputs, rewards)
    check_engine(recipe.rollout.engine)
    preflight(prepared, url)
    if inputs.teacher:
        from sampling.checkpoints.checks import check_models

        check_models(
            inputs.teacher.checkpoints,
            recipe.model_args if recipe.teacher and recipe.teacher.model == recipe.model else {},
        )
    for note in prepared.notes:
        _log.warning(note)
    if is_embedded():
        download_weights(prepared.model)
    return prepared


def begin(run: RunDirectory, prepared: "TrainSetup", digests: Mapping[str, str], steered: list[str]) -> None:
    relabel_samples(run, prepared.benchmarks)
    record_start(run, prepared.recipe, data=digests, notes=prepared.notes, steered=steered)


def train_on_ray(
    prepared: "TrainSetup", copy: WorkingCopy, at_the_end: Callable[["Actors"], object] = id
) -> None:
    from cluster.jobs.train.actors import launch
    from cluster.jobs.train.recovery import train_to_the_end
    from cluster.jobs.train.step_log import Progress
    from cluster.jobs.train.tracking import tracking

    _log.info("Starting Ray…")
    run = RunDirectory(copy.path)
    with ray_session(), tracking(prepared.recipe, copy) as record, ExitStack() as stack:
        if prepared.recipe.teacher or prepared.unanswered:
            from cluster.jobs.train.teacher import with_replies

            said, prepared = len(prepared.notes), with_replies(prepared, run)
            for note in prepared.notes[said:]:
                _log.warning(note)
        # A smoke test cuts every completion off, and its rewards mean nothing.
        progress = Progress(run.saved_step(), prepared.steps, record, warns=not prepared.sampling.full_length)
        stack.enter_context(progress.display)
        actors = stack.enter_context(launch(prepared, copy))
        engine = actors.engine
        run.update_info(engine=engine.name, device=engine.device, rows=prepared.rows, notes=prepared.notes)
        train_to_the_end(prepared, actors, copy, progress)
        at_the_end(actors)
