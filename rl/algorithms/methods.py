"""The training methods. Each is a value that is handed to the one learner."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from rl.algorithms.advantages import centred_advantages, grpo_advantages, overlong_penalty, rloo_advantages
from rl.algorithms.losses import PolicyLossFn, cispo_loss, clipped_loss, gspo_loss, likelihood_loss
from rl.learner.batching import TrainingSample
from sampling.types import TrajectoryGroup


@dataclass(frozen=True)
class Algorithm:
    """A mini-batch's loss is the mean over its `tokens`, the mean of its `sequences`' means, or the sum
    over a `constant`: its sequences × `limit`, the most tokens that a completion may have.

    `sampled` completions come from the policy, with the engine's log-probabilities. Others are imitated.
    """

    advantages: Callable[[Sequence[float]], ArrayLike] = grpo_advantages
    loss: PolicyLossFn = clipped_loss
    average: Literal["tokens", "sequences", "constant"] = "tokens"
    limit: int = 1
    overlong_buffer: int = 0
    mismatch_correction: bool = False
    sampled: bool = True

    @property
    def needs_advantage(self) -> bool:
        """Whether the policy term is surely 0 where the advantage is."""
        return getattr(self.loss, "func", self.loss) in (clipped_loss, gspo_loss, cispo_loss)

    def trajectories(self, rollouts: Sequence[TrajectoryGroup]) -> list[TrainingSample]:
        """Those of a whole mini-batch, over all ranks, since the weight of a token depends on them all."""
        pairs = [(rollout.prompt.token_ids, own) for rollout in rollouts for own in rollout.completions]
        advantages = np.concatenate([self._advantages(rollout) for rollout in rollouts])
        lengths = np.array([len(own.token_ids) for _, own in pairs])
        shares = {"tokens": lengths.mean(), "sequences": lengths, "constant": self.limit}[self.average]
        weights = np.broadcast_to(1 / (len(pairs) * shares), len(pairs))
        return [
            TrainingSample(
                np.concatenate([prompt, own.token_ids]), len(prompt), advantage, own.logprobs, weight
            )
            for (prompt, own), advantage, weight in zip(pairs, advantages, weights, strict=True)
        ]

    def _advantages(self, rollout: TrajectoryGroup) -> ArrayLike:
        if not self.sampled:
            return np.ones(len(rollout.completions))
        rewards = np.array([grade.reward for grade in rollout.grades], dtype=np.float64)
        if self.overlong_buffer:
            lengths = (len(own.token_ids) for own in rollout.completions)
            rewards += [overlong_penalty(length, self.limit, self.overlong_buffer) for length in lengths]
        return self.advantages(rewards.tolist())


SFT = Algorithm(loss=likelihood_loss, sampled=False)
METHODS = {
    "grpo": Algorithm(),
    "dr_grpo": Algorithm(centred_advantages, average="constant"),
    "dapo": Algorithm(loss=partial(clipped_loss, high=1.28)),
    "rloo": Algorithm(rloo_advantages),
    "gspo": Algorithm(loss=partial(gspo_loss, low=1 - 3e-4, high=1 + 4e-4), average="sequences"),
    "cispo": Algorithm(loss=partial(cispo_loss, low=0, high=5)),
    "sft": SFT,
    "distill": SFT,
}


def filter_zero_variance_groups(rollouts: Sequence[TrajectoryGroup], count: int) -> list[TrajectoryGroup]:
    """The first `count` whose rewards differ. If there are none, any will do to keep the step."""
    return ([rollout for rollout in rollouts if rollout.has_reward_variance] or list(rollouts))[:count]
