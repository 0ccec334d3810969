"""The training loop."""

import time
from dataclasses import asdict
from typing import Any

import ray

from cluster.evaluating import Evaluations
from cluster.launch import Actors
from cluster.preparation import Prepared
from cluster.progress import Progress
from rl.schedule import learning_rate
from sampling.records.checkpoint import Checkpoint
from sampling.records.errors import UsageError
from sampling.records.run import RunDirectory
from sampling.seeds import derive_seed


def run_training(prepared: Prepared, actors: Actors, run: RunDirectory, progress: Progress) -> None:
    """Go on from the last checkpoint to the last step, evaluating the base model and every checkpoint."""
    recipe = prepared.recipe
    saves = recipe.checkpoints.steps(recipe.train.steps)
    evaluations = Evaluations(actors, prepared.benchmarks, run, progress)

    # The engines start out holding the base model. A resumed run first catches up on its evaluations.
    history = [_base_model(actors, run), *run.checkpoints()]
    for checkpoint in history:
        evaluations.submit(checkpoint, in_rollout_engines=checkpoint.step == 0)
    latest = history[-1]
    if 0 < latest.step < recipe.train.steps:
        with progress.doing(f"Resuming from step {latest.step}"):
            actors.learners.restore(latest.step)
            actors.samplers.load_weights(actors.learners.weights())

    for step in range(latest.step + 1, recipe.train.steps + 1):
        metrics = train_step(prepared, actors, step)
        ray.get(actors.store.log.remote(metrics))
        progress.step(metrics)
        if step in saves:
            with progress.doing(f"Saving step {step}"):
                latest = actors.learners.commit(step, parent=latest)
            evaluations.submit(latest, in_rollout_engines=True)
    evaluations.finish()


def train_step(prepared: Prepared, actors: Actors, step: int) -> dict[str, Any]:
    """Generate, grade, learn, and push the weights to the engines. Gives the step's line of metrics."""
    train = prepared.recipe.train
    lr = learning_rate(step, train.steps, train.lr, train.warmup_steps, train.schedule)
    prompts = prepared.batch(step)
    seeds = [derive_seed(prepared.recipe.seed, "rollout", step, place) for place in range(len(prompts))]

    started = time.perf_counter()
    rollouts = actors.samplers.sample(prompts, seeds, prepared.sampling, training=True)
    outcome = actors.samplers.outcome(rollouts)
    sampled = time.perf_counter()
    update = actors.learners.train(rollouts, lr)
    learned = time.perf_counter()
    actors.samplers.load_weights(actors.learners.weights())
    ended = time.perf_counter()

    return {
        "step": step,
        **asdict(outcome),
        **asdict(update),
        "lr": lr,
        "seconds": ended - started,
        "sample_seconds": sampled - started,
        "learn_seconds": learned - sampled,
        "push_seconds": ended - learned,
    }


def _base_model(actors: Actors, run: RunDirectory) -> Checkpoint:
    """Step 0. A hub name or a folder may have come to hold other weights since the run began."""
    base = Checkpoint(0, actors.learners.digest())
    if (run.info() or {}).get("base_digest") != base.digest:
        if run.last_step():
            raise UsageError(
                f"The model's weights are not those that {run.path} started from, or are in another "
                "precision. Restore them (model_args.revision pins a hub model), or choose another out."
            )
        run.drop_samples()
        run.update_info(base_digest=base.digest)
    return base
