"""Steps of training, and the rollouts that are sampled ahead for them."""

import time
from collections import deque
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

import ray

from actors.failures import again_if_lost
from actors.teams.samplers import Shard
from cluster.jobs.shutdown import GracefulShutdown
from cluster.jobs.train.actors import Actors
from cluster.jobs.train.setup import TrainSetup
from cluster.jobs.train.step_warnings import check_logprob_gap
from rl.config import StepHyperparams
from sampling.run.metrics import RolloutMetrics
from sampling.seeds import derive_seed


@dataclass(frozen=True)
class _Batch:
    """The rollouts for `step`, from the weights that step `weights` ended with."""

    step: int
    weights: int
    shards: list[Future[Shard]]

    def is_ready(self) -> bool:
        return all(shard.done() for shard in self.shards)


class Stepper:
    """The learner and the engines must both hold the weights of step `done`.

    The engines are given as many batches as `rollout.staleness` lets their weights serve.
    """

    def __init__(
        self, prepared: TrainSetup, actors: Actors, stop: GracefulShutdown, done: int, rollbacks: int
    ) -> None:
        self._prepared, self._actors, self._stop, self._rollbacks = prepared, actors, stop, rollbacks
        self._weights = done
        self._ahead: deque[_Batch] = deque()

    def step(self, step: int, dials: StepHyperparams, evaluating: bool = False) -> dict[str, Any]:
        """Generate, grade, learn, and push the weights to the engines. Gives the step's line of metrics.

        With `evaluating`, the engines end idle and with the new weights. A run that imitates needs no more.
        """
        prepared, actors = self._prepared, self._actors
        train, started = prepared.recipe.train, time.perf_counter()
        with self._stop.allowed():
            if train.imitates:
                rollouts, graded = [ray.put(prepared.demonstrated(step))], dict[str, Any](reward=None)
            else:
                if step == 1:  # not needed for the weights, but it lets this step's gap expose a faulty push
                    actors.samplers.load_weights()
                rollouts, outcome, staleness = again_if_lost(lambda: self._rollouts(step))
                graded = asdict(outcome) | {"staleness": staleness}
            if actors.engine.enable_sleep_mode:
                actors.samplers.sleep()
        sampled = time.perf_counter()
        replay = prepared.replayed(step) if dials.replay else []
        update = actors.learners.train(
            rollouts, dials, replay, train.prompts_per_step if train.resample else None
        )
        learned = time.perf_counter()
        if graded.get("staleness") == 0:
            check_logprob_gap(update.logprob_gap or 0, step, prepared.recipe, actors.engine)
        if evaluating or not (train.imitates or self._can_wait()):
            self._push(step)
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

    def _rollouts(self, step: int) -> tuple[list[ray.ObjectRef], RolloutMetrics, int]:
        """One batch, and up to `train.resample` more while too few rollouts have rewards that differ."""
        recipe, evaluator = self._prepared.recipe, self._actors.evaluator
        last = min(self._weights + 1 + recipe.rollout.staleness, self._prepared.steps)
        if self._ahead and self._ahead[0].step > step:  # this step's were lost
            self._ahead.appendleft(_Batch(step, self._weights, self._ask(step, 0)))
        for later in range(step + len(self._ahead), last + 1):
            self._ahead.append(_Batch(later, self._weights, self._ask(later, 0)))
        batch, rollouts = self._ahead.popleft(), []
        for retry in range(recipe.train.resample + 1):
            shards = self._ask(step, retry) if retry else batch.shards
            rollouts += [shard.result().rollouts for shard in shards]
            outcome = ray.get(evaluator.outcome.remote(*rollouts))
            if outcome.mixed * (retry + 1) > 1 - 1e-9:
                break
        if recipe.rollout.save_every and step % recipe.rollout.save_every == 0:
            ray.get(evaluator.write_rollouts.remote(step, *rollouts))
        return rollouts, outcome, step - 1 - batch.weights

    def _ask(self, step: int, retry: int) -> list[Future[Shard]]:
        prepared, rollbacks = self._prepared, self._rollbacks
        prompts, again = prepared.batch(step, retry), (rollbacks, retry) if rollbacks or retry else ()
        seeds = [derive_seed(prepared.recipe.seed, "rollout", step, n, *again) for n in range(len(prompts))]
        return self._actors.samplers.sample(prompts, seeds, prepared.sampling, training=True)

    def _can_wait(self) -> bool:
        """Whether the learner has its next batch while the engines are still busy with a later one."""
        return bool(self._ahead) and self._ahead[0].is_ready() and not self._ahead[-1].is_ready()

    def _push(self, step: int) -> None:
        # The update has been made, so a run that is asked to stop must still log it.
        with suppress(KeyboardInterrupt), self._stop.allowed():
            wait([shard for batch in self._ahead for shard in batch.shards])
        if not self._stop.signals:
            self._actors.samplers.load_weights()
            self._weights = step
