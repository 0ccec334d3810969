"""One step of training."""

import time
from dataclasses import asdict
from typing import Any

import ray

from cluster.launch import Actors
from cluster.preparation import Prepared
from rl.settings import Dials
from sampling.records.metrics import Outcome
from sampling.seeds import derive_seed


def train_step(
    prepared: Prepared, actors: Actors, step: int, dials: Dials, rollbacks: int = 0, evaluating: bool = False
) -> dict[str, Any]:
    """Generate, grade, learn, and push the weights to the engines. Gives the step's line of metrics.

    A run that imitates generates nothing, so its engines get the weights only for `evaluating`.
    """
    train, started = prepared.recipe.train, time.perf_counter()
    if train.imitates:
        rollouts, graded = [ray.put(prepared.demonstrated(step))], {"reward": None}
    else:
        rollouts, outcome = _sample(prepared, actors, step, rollbacks)
        graded = asdict(outcome)
    sampled = time.perf_counter()
    replay = prepared.replayed(step) if dials.replay else []
    update = actors.learners.train(
        rollouts, dials, replay, train.prompts_per_step if train.resample else None
    )
    learned = time.perf_counter()
    if evaluating or not train.imitates:
        actors.samplers.load_weights(actors.learners.weights())
    ended = time.perf_counter()

    return {
        "step": step,
        **graded,
        **asdict(update),
        "lr": dials.lr,
        "kl_weight": dials.kl,
        "replay_weight": dials.replay,
        "seconds": ended - started,
        "sample_seconds": sampled - started,
        "learn_seconds": learned - sampled,
        "push_seconds": ended - learned,
    }


def _sample(
    prepared: Prepared, actors: Actors, step: int, rollbacks: int
) -> tuple[list[ray.ObjectRef], Outcome]:
    """One batch, and up to `train.resample` more while too few rollouts have rewards that differ."""
    recipe, rollouts = prepared.recipe, []
    for retry in range(recipe.train.resample + 1):
        prompts, again = prepared.batch(step, retry), (rollbacks, retry) if rollbacks or retry else ()
        seeds = [derive_seed(recipe.seed, "rollout", step, place, *again) for place in range(len(prompts))]
        rollouts += actors.samplers.sample(prompts, seeds, prepared.sampling, training=True)
        outcome = actors.samplers.outcome(rollouts)
        if outcome.mixed * (retry + 1) > 1 - 1e-9:
            break
    if recipe.rollout.save_every and step % recipe.rollout.save_every == 0:
        ray.get(actors.store.write_rollouts.remote(step, *rollouts))
    return rollouts, outcome
