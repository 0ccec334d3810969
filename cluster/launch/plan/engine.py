"""The memory of an engine, on each of its GPUs."""

import math
from dataclasses import dataclass

from cluster.jobs.prompt_inheritance import TrainingTask
from cluster.jobs.prompts import eval_sampling
from cluster.launch.placement import Placement
from cluster.launch.plan.budget import GIB, Item
from cluster.launch.plan.learner import PROCESS, WIDTH
from cluster.launch.plan.machines import Machines
from cluster.launch.plan.shape import Shape
from cluster.recipes.schema import Recipe
from sampling.engines.buckets import BUCKET_BYTES
from sampling.engines.choice import EngineName
from sampling.engines.memory import CPU_CACHE_BYTES
from sampling.engines.transformers_engine import BATCH_TOKENS
from sampling.records.errors import UsageError

# vLLM's defaults: the tokens and sequences of a pass on small and on large GPUs.
_SMALL_PASS, _LARGE_PASS, _LARGE_GPU = (8192, 256), (16384, 1024), 70 * GIB
_GRAPHS = 0.5 * GIB


@dataclass(frozen=True)
class EngineMemory:
    """vLLM takes `share` bytes whatever it `needs`, and fills the rest with more KV cache.

    `beside` is outside the share, and `asleep` is what a colocated engine does not give back.
    `cache_tokens` is all that the cache holds, which is None for the `transformers` engine.
    """

    needs: list[Item]
    share: float | None
    beside: list[Item]
    asleep: Item
    cache_tokens: int | None

    @property
    def awake(self) -> list[Item]:
        taken = self.needs if self.share is None else [Item("vLLM's share", self.share, estimated=True)]
        return [*taken, *self.beside]


def engine_memory(
    recipe: Recipe,
    shape: Shape,
    engine: EngineName,
    placement: Placement,
    machines: Machines,
    longest: int,
    learner_keeps: float,
) -> EngineMemory:
    """Unless the recipe gives vLLM's share of a GPU, that is all that the learner on it, if any, leaves."""
    device, split = placement.device, max(1, len(placement.workers[0].gpus))
    width, rollout = WIDTH[device], recipe.rollout
    per_token, vllm_on_gpu = width * shape.cached(split), engine == "vllm" and device == "cuda"
    tokens, rows = _LARGE_PASS if vllm_on_gpu and machines.gpu_memory >= _LARGE_GPU else _SMALL_PASS
    passing = width * tokens * (4 * shape.hidden + 3 * shape.inner / split) + 12 * rows * shape.vocabulary
    graphs = _GRAPHS if vllm_on_gpu and not rollout.vllm.get("enforce_eager") else 0
    needs = [
        Item("weights", width * shape.parameters / split),
        Item("activations and logits", passing + graphs, estimated=True),
    ]
    # With tensor parallelism the actor has a process of its own on the first GPU, which buckets pass through.
    processes = PROCESS[device] * (1 if split == 1 else 2)
    beside = [Item("the process itself", processes, estimated=True)]
    asleep = Item("the resting engine", processes + graphs, estimated=True)

    if engine != "vllm":
        cached = max(BATCH_TOKENS, rollout.samples * longest)
        cached = min(cached, recipe.train.prompts_per_step * rollout.samples * longest)
        needs.append(Item(f"KV cache of {cached:,} tokens", cached * per_token, estimated=True))
        return EngineMemory(needs, None, beside, asleep, None)

    if not (vllm_on_gpu and placement.colocated):  # there they come while the KV cache is given back
        # A bucket that vLLM is loading and the next one. It also builds each layer anew, but in the room
        # that it has set aside for activations.
        arriving = BUCKET_BYTES[device] + max(BUCKET_BYTES[device], width * shape.largest)
        beside.append(Item("new weights on their way", min(arriving, width * shape.parameters), True))
    before_cache = sum(item.size for item in needs)
    if cache := _number(recipe, "kv_cache_memory_bytes") or (0 if vllm_on_gpu else CPU_CACHE_BYTES):
        share = before_cache + cache
    else:
        left = machines.gpu_room - learner_keeps - sum(item.size for item in beside)
        percent = max(1, math.floor(100 * left / machines.gpu_memory))
        share = machines.gpu_memory * (_number(recipe, "gpu_memory_utilization") or percent / 100)
    least = _least_cache(recipe, longest) if vllm_on_gpu else longest
    needs.append(Item(f"the least KV cache, of {least:,} tokens", least * per_token))
    return EngineMemory(needs, share, beside, asleep, max(0, int((share - before_cache) // per_token)))


def longest_tokens(recipe: Recipe) -> int:
    """Return the most that a prompt and its completion come to, if any prompt is as long as one may be."""
    new = [
        eval_sampling(TrainingTask(()).without_prompt(section, name), name).max_new_tokens
        for section in (recipe, recipe.as_guard())
        for name in section.eval.benchmarks
    ]
    return recipe.rollout.max_prompt_tokens + max([recipe.rollout.max_new_tokens, *new])


def _least_cache(recipe: Recipe, longest: int) -> int:
    """Two of the longest sequences, and a whole rollout group. With less, a GPU decodes nearly alone."""
    rollout = recipe.rollout
    group = (
        0 if recipe.train.imitates else rollout.max_prompt_tokens + rollout.samples * rollout.max_new_tokens
    )
    return max(2 * longest, group)


def _number(recipe: Recipe, key: str) -> float | None:
    given = recipe.rollout.vllm.get(key)
    if given is not None and (not isinstance(given, int | float) or given <= 0):
        raise UsageError(f"rollout.vllm.{key} is {given!r}. Give a number above 0.")
    if key == "gpu_memory_utilization" and (given or 0) > 1:
        raise UsageError(f"rollout.vllm.{key} is {given!r}. Give a share of the GPU, such as 0.9.")
    return given
