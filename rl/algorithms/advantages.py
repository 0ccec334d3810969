"""From rewards to advantages: how much better each rollout did than the others in its group.

An advantage function takes the rewards of one rollout group and returns an advantage for each. All of
those here give exact zeros where the rewards are equal, and so for a group of one.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sampling.types import TrajectoryGroup

AdvantageFn = Callable[[Sequence[float]], ArrayLike]


def centred_advantages(rewards: Sequence[float]) -> NDArray[np.float64]:
    """Return `r − mean`. This is Dr. GRPO, from Liu et al. (2025), "Understanding R1-Zero-like training"."""
    values = np.asarray(rewards, dtype=np.float64)
    return values - values.mean() if np.ptp(values) else np.zeros_like(values)


def grpo_advantages(rewards: Sequence[float]) -> NDArray[np.float64]:
    """Return `(r − mean) / (std + 1e-6)`, with the n − 1 deviation. From Shao et al. (2024), DeepSeekMath."""
    centred = centred_advantages(rewards)
    return centred / (centred.std(ddof=1) + 1e-6) if centred.any() else centred


def rloo_advantages(rewards: Sequence[float]) -> NDArray[np.float64]:
    """Return each reward minus the mean of the others. From Ahmadian et al. (2024), "Back to basics"."""
    return centred_advantages(rewards) * len(rewards) / max(1, len(rewards) - 1)


def overlong_penalty(length: int, limit: int, buffer: int) -> float:
    """Return what to add to the reward for a reply's length. From Yu et al. (2025), "DAPO".

    It is 0 up to `limit − buffer` tokens, and then falls linearly to −1 at `limit`.
    """
    return min(0.0, (limit - buffer - length) / buffer)


def filter_zero_variance_groups(groups: Sequence[TrajectoryGroup], count: int) -> list[TrajectoryGroup]:
    """Return the first `count` groups whose rewards differ, as in DAPO's dynamic sampling.

    If no group's rewards differ, return the first `count` of all, so that the step still has a batch.
    """
    varied = [group for group in groups if group.has_reward_variance]
    return (varied or list(groups))[:count]
