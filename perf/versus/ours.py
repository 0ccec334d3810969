"""Our side: the whole of `cluster.train`, with a pause round each step."""

import time
from collections import Counter
from dataclasses import replace
from functools import wraps
from typing import Any
from unittest.mock import patch

from perf.versus.turns import Pause


def run(pause: Pause, overrides: list[str], full_length: bool) -> None:
    from cluster import load_recipe, train
    from cluster.jobs.train.rollouts import Stepper

    own_step = Stepper.step

    def step(stepper: Stepper, number: int, *arguments: Any) -> dict[str, Any]:
        import ray

        prepared, actors = stepper._prepared, stepper._actors
        gauged = [actors.learners.ranks[0], actors.samplers.crew.members[0].worker]
        if number == 1:
            stepper._prepared = replace(
                prepared, sampling=replace(prepared.sampling, full_length=full_length)
            )
            ray.get([actor.__ray_call__.remote(_fit_gauges) for actor in gauged])
            pause({})
        line = own_step(stepper, number, *arguments)
        learner, engine = ray.get([actor.__ray_call__.remote(_read_gauges) for actor in gauged])
        pause({"tokens": line["tokens"], "model_tokens": line["model_tokens"], **learner, **engine})
        return line

    with patch.object(Stepper, "step", step):
        train(load_recipe("demo", overrides))


def _fit_gauges(actor: Any) -> None:
    """Time the work inside the actor. The rest of a step is Ray, grading and the weights' update."""
    from perf.flops import useful_flops

    actor.gauges = Counter()

    def clock(owner: Any, method: str, name: str) -> None:
        @wraps(own := getattr(owner, method))
        def timed(*arguments: Any) -> Any:
            started, result = time.perf_counter(), own(*arguments)
            actor.gauges[name] += time.perf_counter() - started
            return result

        setattr(owner, method, timed)

    def count(policy: Any, inputs: tuple[Any, ...], scores: tuple[Any, ...]) -> None:
        actor.gauges["learner_flops"] += useful_flops(policy.model, inputs[0], scores[0].requires_grad)

    if learner := getattr(actor, "_learner", None):
        clock(learner, "train", "learner_seconds")
        for policy in filter(None, (learner.policy, learner._reference)):
            policy.register_forward_hook(count)
    else:
        clock(actor._engine, "step", "engine_seconds")


def _read_gauges(actor: Any) -> dict[str, float]:
    readings = dict(actor.gauges)
    actor.gauges.clear()
    return readings
