"""A plain optimiser for one example at a time."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import Parameter

_CLIP = 1.0
_WARM_UP = 8


class Optimiser:
    def __init__(self, *groups: tuple[Sequence[Parameter], float]) -> None:
        """Each group of parameters has its learning rate."""
        self._parameters, self._steps = [own for group, _ in groups for own in group], 0
        rated = [{"params": group, "peak": lr} for group, lr in groups]
        self._adam = torch.optim.Adam(rated, betas=(0.9, 0.99), fused=True)

    def step(self) -> float | None:
        """Gives the gradient's norm before clipping. One that is not finite moves nothing, and gives None."""
        norm = torch.nn.utils.clip_grad_norm_(self._parameters, _CLIP)
        if finite := bool(norm.isfinite()):
            self._steps += 1
            for group in self._adam.param_groups:
                group["lr"] = group["peak"] * min(1, self._steps / _WARM_UP)
            self._adam.step()
        self._adam.zero_grad()
        return float(norm) if finite else None

    def reset(self) -> None:
        self._steps = 0
        self._adam.state.clear()

    def state(self) -> dict[str, Any]:
        return {"steps": self._steps, "adam": self._adam.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        self._steps = state["steps"]
        self._adam.load_state_dict(state["adam"])
