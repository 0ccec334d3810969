"""Running an idle engine until it has finished, with no scheduler in between."""

import asyncio

from sampling.rollout import RolloutRequest, roll_out
from sampling.types import Prompt


def all_samples(engine, prompts, seeds, sampling):
    """Each prompt's completions, sampled as training samples them."""

    async def collect():
        request = RolloutRequest([Prompt(None, "", tokens) for tokens in prompts], seeds, sampling)
        return {
            index: group async for groups in roll_out(engine, request, 0) for index, group in groups.items()
        }

    return [group.completions for _, group in sorted(asyncio.run(collect()).items())]


def complete(engine, requests):
    """Each request's completion."""
    engine.add(requests)
    done = {}
    while len(done) < len(requests):
        done |= engine.step()
    return [done[request.id] for request in requests]
