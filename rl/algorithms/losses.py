"""The terms of the loss. Every tensor has one entry for each completion token, [T].

A policy term takes the log-probabilities now and as they were when the batch was sampled, the advantages,
and the number of each token's completion, from 0. In each, `ρ = exp(logp − logp_old)`.
"""

from collections.abc import Callable

import torch
from torch import Tensor

PolicyLossFn = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]

_MAX_LOG_RATIO = 20.0
_DUAL_CLIP = 3.0
_MISMATCH_CAP = 2.0


def clipped_loss(
    logprobs: Tensor, old: Tensor, advantages: Tensor, _: Tensor, low: float = 0.8, high: float = 1.2
) -> Tensor:
    """`max(−ρA, −clip(ρ)·A)`, and at most `−3A` where A < 0.

    PPO's clipped objective (Schulman et al., 2017) with the dual clip of Ye et al. (2020).
    """
    loss = _pessimistic(_ratio(logprobs - old), advantages, low, high)
    return torch.where(advantages < 0, torch.minimum(loss, -_DUAL_CLIP * advantages), loss)


def gspo_loss(
    logprobs: Tensor, old: Tensor, advantages: Tensor, sequences: Tensor, low: float, high: float
) -> Tensor:
    """PPO's clip on one ratio for each completion, `exp(mean log ρ)`. From Zheng et al. (2025)."""
    lengths = sequences.bincount()
    sums = logprobs.new_zeros(len(lengths)).index_add(0, sequences, logprobs - old)
    return _pessimistic(_ratio(sums / lengths)[sequences], advantages, low, high)


def cispo_loss(
    logprobs: Tensor, old: Tensor, advantages: Tensor, _: Tensor, low: float, high: float
) -> Tensor:
    """`−stop_grad(clip(ρ))·A·logp`, so every token keeps a gradient. From MiniMax (2025), "MiniMax-M1"."""
    return -_ratio(logprobs - old).clamp(low, high).detach() * advantages * logprobs


def likelihood_loss(logprobs: Tensor, *_: Tensor) -> Tensor:
    """Cross-entropy, for completions that are to be imitated."""
    return -logprobs


def truncated_importance_weight(old: Tensor, engine: Tensor) -> Tensor:
    """`min(exp(logp_old − logp_engine), 2)`: truncated importance sampling from the engine to the learner."""
    return _ratio(old - engine).clamp(max=_MISMATCH_CAP)


def kl_penalty(logprobs: Tensor, reference_logprobs: Tensor) -> Tensor:
    """`exp(d) − d − 1`, at most 10, with `d = logp_ref − logp`: the k3 estimate of KL(policy ‖ reference)."""
    difference = (reference_logprobs - logprobs).clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)
    return (difference.exp() - difference - 1).clamp(max=10)


def _ratio(log_ratio: Tensor) -> Tensor:
    return log_ratio.clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO).exp()


def _pessimistic(ratio: Tensor, advantages: Tensor, low: float, high: float) -> Tensor:
    return torch.maximum(-ratio * advantages, -ratio.clamp(low, high) * advantages)
