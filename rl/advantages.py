"""Advantages: how much better than its siblings each completion of a rollout did."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


def grpo_advantages(rewards: Sequence[float]) -> NDArray[np.float64]:
    """`(r − mean) / (std + 1e-6)` over one rollout, with the n − 1 standard deviation.

    Equal rewards, and so a rollout of one, give zeros. From Shao et al. (2024), "DeepSeekMath".
    """
    values = np.asarray(rewards, dtype=np.float64)
    if np.ptp(values) == 0:
        return np.zeros_like(values)
    return (values - values.mean()) / (values.std(ddof=1) + 1e-6)
