"""The continual learner's optimiser. It trains one example at a time in one process, without DeepSpeed."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import Parameter

_MAX_GRAD_NORM = 1.0
_WARMUP_STEPS = 8


class WarmupAdam:
    """Adam with gradient clipping, and a linear warm-up that starts again after each `reset`."""

    def __init__(self, *groups: tuple[Sequence[Parameter], float]) -> None:
        """Take groups of parameters, each with its peak learning rate."""
        self._parameters = [parameter for parameters, _ in groups for parameter in parameters]
        self._steps = 0
        param_groups = [{"params": parameters, "peak": lr} for parameters, lr in groups]
        self._adam = torch.optim.Adam(param_groups, betas=(0.9, 0.99), fused=True)

    def step(self) -> float | None:
        """Update the weights, clear the gradient, and return its norm before clipping.

        If the gradient is not finite, nothing is updated, and the result is None.
        """
        norm = torch.nn.utils.clip_grad_norm_(self._parameters, _MAX_GRAD_NORM)
        is_finite = bool(norm.isfinite())
        if is_finite:
            self._steps += 1
            for group in self._adam.param_groups:
                group["lr"] = group["peak"] * min(1, self._steps / _WARMUP_STEPS)
            self._adam.step()
        self._adam.zero_grad()
        return float(norm) if is_finite else None

    def reset(self) -> None:
        """Forget Adam's moments, and start the warm-up again."""
        self._steps = 0
        self._adam.state.clear()

    def state_dict(self) -> dict[str, Any]:
        """Return Adam's state and the progress of the warm-up."""
        return {"steps": self._steps, "adam": self._adam.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what `state_dict` returned."""
        self._steps = state["steps"]
        self._adam.load_state_dict(state["adam"])
