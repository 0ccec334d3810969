"""The training loop."""

from cluster.evaluating import Evaluations
from cluster.guarding import Watch
from cluster.launch import Actors
from cluster.learning import dials_at
from cluster.preparation import Prepared
from cluster.progress import Progress
from cluster.resuming import has_stopped, start_afresh
from cluster.retention import tidy_checkpoints
from cluster.stepping import train_step
from sampling.records.checkpoint import Checkpoint
from sampling.records.errors import UsageError
from sampling.records.looks import GuardLog
from sampling.records.run import RunDirectory


def run_training(prepared: Prepared, actors: Actors, run: RunDirectory, progress: Progress) -> None:
    """Go on from the last checkpoint to the last step, evaluating the base model and every checkpoint."""
    recipe, guard, looks = prepared.recipe, prepared.recipe.guard, GuardLog(run)
    evaluations = Evaluations(actors, prepared.benchmarks, run, progress)
    watch = Watch(guard, prepared.guarded, prepared.steps, actors, run, progress) if guard else None

    # The engines start out holding the base model. A resumed run first catches up on its evaluations.
    base = _base_model(actors, run)
    if watch:
        watch.begin(base)
    for checkpoint in (base, *run.checkpoints()):
        evaluations.submit(checkpoint, in_rollout_engines=checkpoint is base)
    if recipe.rolls_back and not looks.good() and not run.folder("state", 0).exists():
        actors.learners.save_start()

    restore = run.last_step() > 0
    while (latest := [base, *run.checkpoints()][-1]).step < prepared.steps and not has_stopped(recipe, run):
        if restore:
            with progress.doing(f"Going on from step {latest.step}"):
                actors.learners.restore(latest.step)
                actors.samplers.load_weights(actors.learners.weights())
        _attempt(prepared, latest, actors, run, progress, evaluations, watch)
        evaluations.finish()
        looks.rewind()  # after a rollback, this moves aside all that came after the last good checkpoint
        restore = True
    evaluations.finish()
    tidy_checkpoints(recipe, run)


def _attempt(
    prepared: Prepared,
    latest: Checkpoint,
    actors: Actors,
    run: RunDirectory,
    progress: Progress,
    evaluations: Evaluations,
    watch: Watch | None,
) -> None:
    """Train until the last step, or until the guard stops the run or rolls it back."""
    recipe, looks = prepared.recipe, GuardLog(run)
    saves, rollbacks = recipe.checkpoints.steps(prepared.steps), looks.rollbacks()
    metrics = next(reversed(run.metrics()), None)
    for step in range(latest.step + 1, prepared.steps + 1):
        looking = watch is not None and step in watch.steps
        dials = dials_at(recipe, step, prepared.steps, rollbacks, metrics)
        metrics = train_step(prepared, actors, step, dials, rollbacks, evaluating=looking or step in saves)
        actors.log(metrics)
        progress.step(metrics)

        action = "pass"
        if watch and looking:
            model = Checkpoint(step, actors.learners.digest())
            action = watch.look(model, newest=step if step in saves else latest.step).action
        if action == "stop" or (step in saves and action != "rollback"):
            with progress.doing(f"Saving step {step}"):
                latest = actors.learners.commit(step, latest, keep_state=looks.good() * recipe.rolls_back)
            evaluations.submit(latest, in_rollout_engines=True)
            tidy_checkpoints(recipe, run)
        if action in ("stop", "rollback"):
            return


def _base_model(actors: Actors, run: RunDirectory) -> Checkpoint:
    """Step 0. A hub name or a folder may have come to hold other weights since the run began."""
    base = Checkpoint(0, actors.learners.digest())
    if (run.info() or {}).get("base_digest") != base.digest:
        if run.last_step():
            raise UsageError(
                f"The model's weights are not those that {run.path} started from, or are in another "
                "precision. Restore them (model_args.revision pins a hub model), or choose another out."
            )
        start_afresh(run)
        run.update_info(base_digest=base.digest)
    return base
