"""The training methods. Each is a value that is handed to the one learner."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from rl.advantages import centred_advantages, grpo_advantages, overlong_penalty, rloo_advantages
from rl.batches import Trajectory
from rl.losses import PolicyTerm, cispo_loss, clipped_loss, gspo_loss, likelihood_loss
from sampling.records.rollout import Rollout


@dataclass(frozen=True)
class Objective:
    """A mini-batch's loss is the mean over its `tokens`, the mean of its `sequences`' means, or the sum
    over a `constant`: its sequences × `limit`, the most tokens that a completion may have.

    `sampled` completions come from the policy, with the engine's log-probabilities. Others are imitated.
    """

    advantages: Callable[[Sequence[float]], ArrayLike] = grpo_advantages
    loss: PolicyTerm = clipped_loss
    average: Literal["tokens", "sequences", "constant"] = "tokens"
    limit: int = 1
    overlong_buffer: int = 0
    mismatch_correction: bool = False
    sampled: bool = True

    @property
    def needs_advantage(self) -> bool:
        """Whether the policy term is surely 0 where the advantage is."""
        return getattr(self.loss, "func", self.loss) in (clipped_loss, gspo_loss, cispo_loss)

    def trajectories(self, rollouts: Sequence[Rollout]) -> list[Trajectory]:
        """Those of a whole mini-batch, over all ranks, since the weight of a token depends on them all."""
        pairs = [(rollout.prompt.token_ids, own) for rollout in rollouts for own in rollout.completions]
        advantages = np.concatenate([self._advantages(rollout) for rollout in rollouts])
        lengths = np.array([len(own.token_ids) for _, own in pairs])
        shares = {"tokens": lengths.mean(), "sequences": lengths, "constant": self.limit}[self.average]
        weights = np.broadcast_to(1 / (len(pairs) * shares), len(pairs))
        return [
            Trajectory(np.concatenate([prompt, own.token_ids]), len(prompt), advantage, own.logprobs, weight)
            for (prompt, own), advantage, weight in zip(pairs, advantages, weights, strict=True)
        ]

    def _advantages(self, rollout: Rollout) -> ArrayLike:
        if not self.sampled:
            return np.ones(len(rollout.completions))
        rewards = np.array([grade.reward for grade in rollout.grades], dtype=np.float64)
        if self.overlong_buffer:
            lengths = (len(own.token_ids) for own in rollout.completions)
            rewards += [overlong_penalty(length, self.limit, self.overlong_buffer) for length in lengths]
        return self.advantages(rewards.tolist())


IMITATION = Objective(loss=likelihood_loss, sampled=False)
METHODS = {
    "grpo": Objective(),
    "dr_grpo": Objective(centred_advantages, average="constant"),
    "dapo": Objective(loss=partial(clipped_loss, high=1.28)),
    "rloo": Objective(rloo_advantages),
    "gspo": Objective(loss=partial(gspo_loss, low=1 - 3e-4, high=1 + 4e-4), average="sequences"),
    "cispo": Objective(loss=partial(cispo_loss, low=0, high=5)),
    "sft": IMITATION,
    "distill": IMITATION,
}


def informative(rollouts: Sequence[Rollout], count: int) -> list[Rollout]:
    """The first `count` whose rewards differ. If there are none, any will do to keep the step."""
    return ([rollout for rollout in rollouts if rollout.is_mixed] or list(rollouts))[:count]
