"""What each step trains on, and how fast. Both follow from the step's number, so a resume cannot drift."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from sampling.seeds import derive_seed

Decay = Literal["constant", "cosine", "linear"]

MOST_KL = 10.0


def learning_rate(step: int, steps: int, peak: float, warmup_steps: int, decay: Decay) -> float:
    """The rate of step 1 to `steps`: a linear rise to `peak`, then level or falling towards 0."""
    if step <= warmup_steps:
        return peak * step / warmup_steps
    if decay == "constant":
        return peak
    if decay == "linear":
        return peak * (steps - step + 1) / (steps - warmup_steps)
    return peak * (1 + math.cos(math.pi * (step - warmup_steps - 1) / (steps - warmup_steps))) / 2


def adapted_kl(weight: float, kl: float, target: float, least: float) -> float:
    """The next step's KL weight: doubled above 1.5 × `target`, and halved below `target` / 1.5.

    The rule is from Schulman et al. (2017). A run starts with no KL at all, so the weight has a floor.
    """
    factor = 2 if kl > 1.5 * target else 0.5 if kl < target / 1.5 else 1
    return max(least, min(weight * factor, MOST_KL))


class DataOrder:
    """An endless stream of row numbers: every row once in each epoch, with the groups shuffled afresh.

    A group's rows stay next to each other. A claim and its twin then meet in one update, where the
    pull of each towards its own verdict cancels and only the difference between them is left to learn.
    """

    def __init__(self, groups: Sequence[str], per_step: int, seed: int) -> None:
        self._group_of_row = np.unique(groups, return_inverse=True)[1]
        self._per_step, self._seed = per_step, seed

    def batch(self, step: int) -> list[int]:
        """The rows of step 1, 2, …. A batch runs on from the end of one epoch into the next."""
        size = len(self._group_of_row)
        first, start = divmod((step - 1) * self._per_step, size)
        epochs = range(first, first + math.ceil((start + self._per_step) / size))
        return np.concatenate([self._epoch(epoch) for epoch in epochs])[
            start : start + self._per_step
        ].tolist()

    def _epoch(self, epoch: int) -> np.ndarray:
        generator = np.random.default_rng(derive_seed(self._seed, "epoch", epoch))
        places = generator.permutation(self._group_of_row.max() + 1)
        return np.argsort(places[self._group_of_row], kind="stable")
