"""The terms of the GRPO loss. Every argument and result has one entry for each completion token."""

import torch
from torch import Tensor

_MAX_LOG_RATIO = 20.0


def policy_loss(
    logprobs: Tensor,
    old_logprobs: Tensor,
    advantages: Tensor,
    clip: tuple[float, float] = (0.8, 1.2),
    cap: float = 3.0,
) -> Tensor:
    """`max(−ρA, −clip(ρ)·A)`, and at most `−cap·A` where A < 0, with `ρ = exp(logp − logp_old)`.

    PPO's clipped objective (Schulman et al., 2017) with the dual clip of Ye et al. (2020).
    """
    ratio = (logprobs - old_logprobs).clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO).exp()
    loss = torch.maximum(-ratio * advantages, -ratio.clamp(*clip) * advantages)
    return torch.where(advantages < 0, torch.minimum(loss, -cap * advantages), loss)


def kl_penalty(logprobs: Tensor, reference_logprobs: Tensor) -> Tensor:
    """`exp(d) − d − 1`, at most 10, with `d = logp_ref − logp`: the k3 estimate of KL(policy ‖ reference)."""
    difference = (reference_logprobs - logprobs).clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)
    return (difference.exp() - difference - 1).clamp(max=10)
