"""How the engine's and the learner's time grows with prompts, samples and lengths. It runs without Ray."""

import asyncio
import json
import os
import sys
from collections.abc import Iterator
from functools import partial
from statistics import median

import cyclopts
import torch

from cluster import load_recipe
from cluster.launch.launcher import CPU_ALLOCATOR
from perf.flops import seconds_of
from perf.learner import random_rollouts
from rl.config import LearnerConfig, StepHyperparams
from rl.learner.learner import Learner
from rl.learner.process_group import join_group, open_rendezvous
from sampling.engines.choice import EngineSpec
from sampling.engines.transformers_engine import TransformersEngine
from sampling.models import ModelSource
from sampling.rollout import RolloutRequest, roll_out
from sampling.types import SamplingParams, TrajectoryGroup

BASE = {"prompts": 2, "length": 128, "samples": 4, "new": 16}


def shapes(factor: int) -> Iterator[dict[str, int]]:
    yield BASE
    yield from (BASE | {key: factor * size} for key, size in BASE.items())


def sample(engine: TransformersEngine, rollouts: list[TrajectoryGroup]) -> None:
    completions = rollouts[0].completions
    sampling = SamplingParams(len(completions), len(completions[0].token_ids), full_length=True)
    request = RolloutRequest([group.prompt for group in rollouts], range(len(rollouts)), sampling)

    async def run_all() -> None:
        async for _ in roll_out(engine, request, 0):
            pass

    asyncio.run(run_all())


def main(*, factor: int = 4, rounds: int = 3) -> None:
    """Print a line of JSON for a small step, and one for each of its four sizes multiplied by `factor`."""
    device, source = torch.device("cpu"), ModelSource(load_recipe("demo", ["out=unused"]).model)
    rendezvous, _server = open_rendezvous("127.0.0.1")
    join_group(rendezvous, 0, 1, device)
    engine, learner = (
        TransformersEngine(EngineSpec("transformers", source, str(device), max_tokens=0)),
        Learner(source, LearnerConfig(), device, torch.float32),
    )
    parts = {
        "engine_seconds": partial(sample, engine),
        "learner_seconds": partial(learner.train, hyperparams=StepHyperparams(0, kl=0.001)),
    }
    steps = [random_rollouts(**shape, vocabulary=engine.model.config.vocab_size) for shape in shapes(factor)]
    times: list[dict[str, list[float]]] = [{name: [] for name in parts} for _ in steps]
    for _ in range(rounds + 1):  # the first warms up
        for rollouts, timings in zip(steps, times, strict=True):
            for name, part in parts.items():
                timings[name].append(seconds_of(partial(part, rollouts), device))
    for shape, timings in zip(shapes(factor), times, strict=True):
        print(json.dumps(shape | {name: round(median(seconds[1:]), 2) for name, seconds in timings.items()}))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    if not CPU_ALLOCATOR.items() <= os.environ.items():  # glibc reads them as a process starts
        os.execve(sys.executable, sys.orig_argv, os.environ | CPU_ALLOCATOR)
    cyclopts.run(main)
