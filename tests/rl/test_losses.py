import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rl.algorithms.losses import LossInputs, clipped_loss, kl_penalty


def one_token(logprob, old_logprob, advantage):
    return LossInputs(logprob, old_logprob, old_logprob, advantage, sequence_ids=torch.tensor(0))


@given(st.floats(-30, 0), st.floats(-30, 0), st.floats(-3, 3))
def test_the_policy_term_is_clipped_and_capped_as_defined(new, old, advantage):
    ratio = math.exp(min(max(new - old, -20), 20))
    expected = max(-ratio * advantage, -min(max(ratio, 0.8), 1.2) * advantage)
    if advantage < 0:
        expected = min(expected, -3 * advantage)
    inputs = one_token(*torch.tensor([new, old, advantage], dtype=torch.float64))
    assert clipped_loss(inputs).item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("ratio", "advantage", "gradient"),
    [(1, 2, -2), (1, -2, 2), (1.3, 1, 0), (0.7, -1, 0), (2, -1, 2), (4, -1, 0)],
)
def test_only_tokens_inside_the_clip_and_the_cap_have_a_gradient(ratio, advantage, gradient):
    logprob = torch.tensor(math.log(ratio), requires_grad=True)
    clipped_loss(one_token(logprob, *torch.tensor([0.0, advantage]))).backward()
    assert logprob.grad.item() == pytest.approx(gradient)


def test_the_kl_term_averages_to_the_true_divergence():
    policy, reference = torch.tensor([0.7, 0.2, 0.1]), torch.tensor([0.3, 0.3, 0.4])
    estimate = (policy * kl_penalty(policy.log(), reference.log())).sum()
    assert estimate.item() == pytest.approx((policy * (policy / reference).log()).sum().item())


def test_the_kl_term_is_bounded_and_keeps_a_finite_gradient():
    logprobs = torch.tensor([-500.0, 0.0], requires_grad=True)
    penalty = kl_penalty(logprobs, torch.tensor([0.0, -500.0]))
    penalty.sum().backward()
    assert penalty.tolist() == [10, 10]
    assert logprobs.grad.tolist() == [0, 0]
