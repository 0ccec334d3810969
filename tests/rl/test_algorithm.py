"""Extending the learner: what a loss is given, and adding a method."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from rl.algorithms.algorithm import Algorithm
from rl.algorithms.losses import LossInputs
from rl.algorithms.methods import METHODS
from rl.config import LearnerConfig
from tests.rl.ranks import HYPERPARAMS, new_learner
from tests.rl.test_batching import GROUPS, masked_scores
from tests.tiny import tiny_model


class WithTeacher(Algorithm):
    """Its teacher gives each token a log-probability of minus the token's id."""

    def annotate(self, groups):
        samples = super().annotate(groups)
        return [replace(sample, teacher_logprobs=-sample.tokens.astype(np.float32)) for sample in samples]


def inputs_of_two_passes(model, algorithm, groups):
    """Return the `LossInputs` of each micro-batch on this rank, as arrays."""
    seen = []

    def loss(inputs):
        seen.append({key: t if t is None else t.detach().cpu().numpy() for key, t in vars(inputs).items()})
        return -inputs.logprobs

    learner = new_learner(model, LearnerConfig(algorithm(policy_loss=loss), passes=2))
    learner.train(groups, HYPERPARAMS)
    return seen


@pytest.mark.slow
def test_a_loss_gets_every_kind_of_log_probability_for_each_trained_token(two_ranks, model_folder):
    episode = GROUPS[0].trajectories[1]
    groups = [replace(GROUPS[0], trajectories=(episode,))]
    (first, second), (filler, _) = two_ranks(inputs_of_two_passes, model_folder, WithTeacher, groups)
    start = masked_scores(tiny_model(), episode)[0].detach()
    for inputs in (first, second):
        np.testing.assert_allclose(inputs["old_logprobs"], start, atol=1e-5)
        np.testing.assert_allclose(inputs["reference_logprobs"], start, atol=1e-5)
        np.testing.assert_array_equal(inputs["sampler_logprobs"], episode.logprobs[episode.loss_mask])
        np.testing.assert_array_equal(inputs["teacher_logprobs"], -episode.tokens[episode.loss_mask])
    np.testing.assert_allclose(first["logprobs"], start, atol=1e-5)
    assert second["logprobs"].sum() > start.sum() + 0.1
    assert filler["teacher_logprobs"].shape == filler["logprobs"].shape  # the other rank has no episode

    (untaught, _), _ = two_ranks(inputs_of_two_passes, model_folder, Algorithm, groups)
    assert untaught["teacher_logprobs"] is None


@pytest.mark.parametrize("name", METHODS)
def test_a_loss_is_marked_as_needing_an_advantage_just_if_it_has_no_gradient_without_one(name):
    algorithm = Algorithm.from_method(METHODS[name])
    logprobs, old = torch.tensor([-1.0, -2.0], requires_grad=True), torch.tensor([-1.0, -3.0])
    losses = algorithm.loss(LossInputs(logprobs, old, old, torch.zeros(2), torch.tensor([0, 1])))
    [gradient] = torch.autograd.grad(losses.sum(), logprobs)
    assert algorithm.needs_advantage == (not (losses.any() or gradient.any()))
