"""The user's own functions, from `train.advantage` and `train.loss`, in the shape that `Algorithm` calls.

Their source travels with them to every rank, and what they return is checked at every call.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rewards.custom.user_code import UserFunction
from rl.algorithms.losses import LossInputs
from sampling.records.errors import UsageError


@dataclass
class _CustomFunction:
    """A user's function that is loaded on first use, and pickled as its source alone."""

    function: UserFunction

    def __reduce__(self) -> tuple[type, tuple[UserFunction]]:
        return type(self), (self.function,)

    @cached_property
    def _loaded(self) -> Callable[..., Any]:
        return self.function.load()

    @contextmanager
    def _as_usage_error(self) -> Iterator[None]:
        """Report a failure as the user's mistake. Running out of memory is not one, and has its own hint."""
        try:
            yield
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            raise UsageError(f"{self.function} failed: {type(error).__name__}: {error}") from error


class CustomAdvantages(_CustomFunction):
    """Calls `function(rewards)` with a NumPy array of one group's rewards."""

    def __call__(self, rewards: Sequence[float]) -> NDArray[np.float64]:
        """Return the user's advantage for each of one group's rewards."""
        with self._as_usage_error():
            advantages = np.asarray(self._loaded(np.array(rewards)), dtype=np.float64)
        if advantages.shape != (len(rewards),) or not np.isfinite(advantages).all():
            raise UsageError(
                f"{self.function} gave {advantages.tolist()} for the rewards {rewards}. "
                "It must give a finite number for each."
            )
        return advantages

    def check(self, group_size: int) -> None:
        """Raise `UsageError` if it fails on a group with one success, or on one with none."""
        self([1.0] + [0.0] * (group_size - 1))
        self([0.0] * group_size)


class CustomLoss(_CustomFunction):
    """Calls `function(logprobs, old_logprobs, advantages, sequences)`, the signature in the manual."""

    def __call__(self, inputs: LossInputs) -> Tensor:
        """Return the user's loss for each token."""
        logprobs = inputs.logprobs
        with self._as_usage_error():
            losses = self._loaded(logprobs, inputs.old_logprobs, inputs.advantages, inputs.sequence_ids)
        if not (isinstance(losses, Tensor) and losses.shape == logprobs.shape and losses.requires_grad):
            raise UsageError(
                f"{self.function} must give a tensor with an entry for each token, computed from its first "
                "argument. The learner takes the mean."
            )
        return losses

    def check(self) -> None:
        """Raise `UsageError` if it fails on a micro-batch of two episodes and three tokens."""
        logprobs = torch.tensor([-1.0, -2.0, -0.5])
        self(
            LossInputs(
                logprobs=logprobs.clone().requires_grad_(),
                old_logprobs=logprobs,
                sampler_logprobs=logprobs,
                advantages=torch.tensor([1.0, 1.0, -1.0]),
                sequence_ids=torch.tensor([0, 0, 1]),
            )
        )
