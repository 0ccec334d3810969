"""Episodes on the real `transformers` engine."""

import asyncio

import numpy as np
import pytest

from sampling.engines.choice import EngineSpec
from sampling.env import SingleTurnEnv, StepResult
from sampling.models import ModelSource
from sampling.rollout import RolloutRequest, roll_out
from sampling.types import GenerationRequest, Prompt, SamplingParams
from tests.evaluations import on_engine
from tests.tiny import BOS, plain_scores, tiny_model

PROMPTS = [Prompt(None, "", np.array([BOS, 9, *range(10, end)], np.int32)) for end in (12, 15)]
SAMPLING = SamplingParams(3, 4, full_length=True)


@pytest.fixture(scope="module")
def engine(model_folder):
    return EngineSpec("transformers", ModelSource(str(model_folder)), "cpu", 64).start()


def groups_of(engine, make_env):
    async def collect():
        request = RolloutRequest(PROMPTS, [5, 6], SAMPLING, make_env)
        return {
            index: group async for groups in roll_out(engine, request, 7) for index, group in groups.items()
        }

    return asyncio.run(collect())


def test_an_episode_of_one_turn_is_the_engines_own_sample(engine):
    for index, group in groups_of(engine, SingleTurnEnv).items():
        requests = [GenerationRequest(0, PROMPTS[index].token_ids, 5 + index, n, SAMPLING) for n in range(3)]
        expected = [completion.token_ids.tolist() for completion in on_engine(engine)(requests)]
        assert [completion.token_ids.tolist() for completion in group.completions] == expected


class SlowEcho(SingleTurnEnv):
    """Answers the first reply with two tokens, after a while, and ends at the second."""

    def __init__(self, prompt):
        super().__init__(prompt)
        self.__dict__["replies"] = []

    async def step(self, action):
        self.replies.append(action)
        await asyncio.sleep(0.01)
        return StepResult(np.array([20, action.token_ids[0]], np.int32) if len(self.replies) == 1 else None)


def test_a_second_turn_extends_the_tokens_and_only_the_models_are_masked_in(engine):
    groups = groups_of(engine, SlowEcho)
    assert sorted(groups) == [0, 1]
    for index, group in groups.items():
        length = len(PROMPTS[index].token_ids)
        for episode in group.trajectories:
            assert episode.loss_mask.tolist() == [False] * length + [True] * 4 + [False] * 2 + [True] * 4
            assert episode.tokens[length + 4 : length + 6].tolist() == [20, episode.tokens[length]]
            assert episode.policy_versions.tolist() == (7 * episode.loss_mask).tolist()
            expected = plain_scores(tiny_model(), episode.tokens[:1], episode.tokens[1:])[0].detach()
            np.testing.assert_allclose(episode.logprobs[1:], expected * episode.loss_mask[1:], atol=1e-5)
