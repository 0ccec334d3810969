"""Which batches are asked for and learned from, with stand-ins for the actors."""

from concurrent.futures import Future
from unittest.mock import MagicMock

import pytest
from ray.exceptions import ObjectLostError

from actors.teams.samplers import Shard
from cluster.jobs.train.rollouts import Stepper
from cluster.recipes.files import load_recipe
from rl.config import StepHyperparams
from sampling.run.metrics import RolloutMetrics, TrainMetrics


@pytest.mark.parametrize(("staleness", "expected"), [(0, [1, 2, 2, 3, 4]), (1, [1, 2, 3, 2, 4])])
def test_rollouts_that_were_lost_with_their_node_are_sampled_again(job, monkeypatch, staleness, expected):
    asked, lost = [], [2]

    def sample(prompts, *_, training):
        asked.extend(prompts)
        (shard := Future()).set_result(Shard(prompts[0], 1))
        return [shard]

    def outcome(step):
        if step in lost:
            lost.remove(step)
            raise ObjectLostError("", None, "")
        return RolloutMetrics(0, 1, 0, 1, 0)

    monkeypatch.setattr("ray.get", lambda value: value)
    recipe = load_recipe(job, [f"rollout.staleness={staleness}", "rollout.save_every=null"])
    prepared, actors = MagicMock(recipe=recipe, steps=4, batch=lambda step, _: [step]), MagicMock()
    actors.samplers.sample, actors.evaluator.outcome.remote = sample, outcome
    actors.engine.vllm = {}
    actors.learners.train.return_value = TrainMetrics(0, 0, 0, 0, False, 0, 1, 1)
    stepper = Stepper(prepared, actors, MagicMock(signals=0), 0, 0)
    lines = [stepper.step(step, StepHyperparams(0, 0, 0)) for step in range(1, 5)]

    assert asked == expected
    assert [call.args[0] for call in actors.learners.train.call_args_list] == [[1], [2], [3], [4]]
    assert max(line["staleness"] for line in lines) == staleness
