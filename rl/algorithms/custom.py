"""A user's advantage or loss. Its source travels with it, and what it returns is checked at every call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rewards.user_code import UserFunction
from sampling.records.errors import UsageError


@dataclass
class _Custom:
    function: UserFunction

    def __reduce__(self) -> tuple[type, tuple[UserFunction]]:
        return type(self), (self.function,)  # without what has been loaded

    @cached_property
    def _loaded(self) -> Callable[..., Any]:
        return self.function.load()

    def _call(self, work: Callable[[Callable[..., Any]], Any]) -> Any:
        try:
            return work(self._loaded)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            raise UsageError(f"{self.function} failed: {type(error).__name__}: {error}") from error


class CustomAdvantages(_Custom):
    def __call__(self, rewards: Sequence[float]) -> NDArray[np.float64]:
        values = self._call(lambda own: np.asarray(own(np.array(rewards)), dtype=np.float64))
        if values.shape != (len(rewards),) or not np.isfinite(values).all():
            raise UsageError(
                f"{self.function} gave {values.tolist()} for the rewards {rewards}. "
                "It must give a finite number for each."
            )
        return values

    def try_out(self, samples: int) -> None:
        self([1.0] + [0.0] * (samples - 1))
        self([0.0] * samples)


class CustomLoss(_Custom):
    def __call__(self, logprobs: Tensor, old: Tensor, advantages: Tensor, sequences: Tensor) -> Tensor:
        losses = self._call(lambda own: own(logprobs, old, advantages, sequences))
        if not (isinstance(losses, Tensor) and losses.shape == logprobs.shape and losses.requires_grad):
            raise UsageError(
                f"{self.function} must give a tensor with an entry for each token, computed from its first "
                "argument. The learner takes the mean."
            )
        return losses

    def try_out(self) -> None:
        old = torch.tensor([-1.0, -2.0, -0.5])
        self(old.clone().requires_grad_(), old, torch.tensor([1.0, 1.0, -1.0]), torch.tensor([0, 0, 1]))
