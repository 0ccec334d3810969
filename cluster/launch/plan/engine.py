"""The memory of an inference engine, on each of its GPUs."""

import math
from dataclasses import dataclass

from cluster.launch.placement import Placement
from cluster.launch.plan.budget import GIB, BudgetItem, total_size
from cluster.launch.plan.learner import ELEMENT_BYTES, PROCESS_BYTES
from cluster.launch.plan.machines import Machines
from cluster.launch.plan.shape import ModelShape
from cluster.recipes.schema import Recipe
from sampling.engines.buckets import BUCKET_BYTES
from sampling.engines.choice import CPU_CACHE_BYTES
from sampling.engines.transformers_engine import BATCH_TOKENS
from sampling.records.errors import UsageError

# vLLM's defaults: the tokens and sequences of a pass on small and on large GPUs.
_SMALL_PASS, _LARGE_PASS, _LARGE_GPU = (8192, 256), (16384, 1024), 70 * GIB
_CUDA_GRAPH_BYTES = 0.5 * GIB


@dataclass(frozen=True)
class EngineMemory:
    """What an engine holds on each of its GPUs.

    vLLM takes `share` bytes whatever it `needs`, and fills the rest of them with more KV cache. Other engines
    take only what they need, and have None for `share` and `cache_tokens`.
    """

    needs: list[BudgetItem]
    share: float | None
    overhead: list[BudgetItem]  # outside the share
    asleep: BudgetItem  # what a colocated engine does not give back while the learner trains
    cache_tokens: int | None  # the capacity of the whole KV cache

    @property
    def awake(self) -> list[BudgetItem]:
        """All that the engine holds while it samples."""
        if self.share is None:
            return [*self.needs, *self.overhead]
        return [BudgetItem("vLLM's share", self.share, estimated=True), *self.overhead]


def engine_memory(
    recipe: Recipe,
    shape: ModelShape,
    engine: str,
    placement: Placement,
    machines: Machines,
    longest: int,
    learner_bytes: float,
) -> EngineMemory:
    """Return the memory of an engine that samples sequences of up to `longest` tokens.

    Unless the recipe sets vLLM's share of a GPU, it is all that a colocated learner's `learner_bytes` leave.
    """
    device, engine_gpus = placement.device, max(1, len(placement.workers[0].gpus))
    element_bytes, rollout = ELEMENT_BYTES[device], recipe.rollout
    kv_bytes_per_token = element_bytes * shape.kv_per_token(engine_gpus)
    vllm_on_gpu = engine == "vllm" and device == "cuda"
    tokens, sequences = _LARGE_PASS if vllm_on_gpu and machines.gpu_memory >= _LARGE_GPU else _SMALL_PASS
    activations = element_bytes * tokens * (4 * shape.hidden + 3 * shape.inner / engine_gpus)
    logits = 12 * sequences * shape.vocabulary
    graphs = _CUDA_GRAPH_BYTES if vllm_on_gpu and not rollout.vllm.get("enforce_eager") else 0
    needs = [
        BudgetItem("weights", element_bytes * shape.parameters / engine_gpus),
        BudgetItem("activations and logits", activations + logits + graphs, estimated=True),
    ]
    # With tensor parallelism the actor has a process of its own on the first GPU, which weights pass through.
    processes = PROCESS_BYTES[device] * (1 if engine_gpus == 1 else 2)
    overhead = [BudgetItem("the process itself", processes, estimated=True)]
    asleep = BudgetItem("the resting engine", processes + graphs, estimated=True)

    if engine != "vllm":
        group_tokens = rollout.samples * longest
        cached = min(max(BATCH_TOKENS, group_tokens), recipe.train.prompts_per_step * group_tokens)
        needs.append(
            BudgetItem(f"KV cache of {cached:,} tokens", cached * kv_bytes_per_token, estimated=True)
        )
        return EngineMemory(needs, None, overhead, asleep, None)

    if not (vllm_on_gpu and placement.colocated):  # there, weights arrive while the KV cache is released
        # A bucket that vLLM is loading and the next one. It also builds each layer anew, but in the room
        # that it has set aside for activations.
        arriving = BUCKET_BYTES[device] + max(BUCKET_BYTES[device], element_bytes * shape.largest)
        arriving = min(arriving, element_bytes * shape.parameters)
        overhead.append(BudgetItem("new weights on their way", arriving, estimated=True))
    before_cache = total_size(needs)
    fixed_cache = _vllm_number(recipe, "kv_cache_memory_bytes") or (0 if vllm_on_gpu else CPU_CACHE_BYTES)
    if fixed_cache:
        share = before_cache + fixed_cache
    else:
        left = machines.gpu_room - learner_bytes - total_size(overhead)
        percent = max(1, math.floor(100 * left / machines.gpu_memory))
        share = machines.gpu_memory * (_vllm_number(recipe, "gpu_memory_utilization") or percent / 100)
    least = _least_cache_tokens(recipe, longest) if vllm_on_gpu else longest
    needs.append(BudgetItem(f"the least KV cache, of {least:,} tokens", least * kv_bytes_per_token))
    cache_tokens = max(0, int((share - before_cache) // kv_bytes_per_token))
    return EngineMemory(needs, share, overhead, asleep, cache_tokens)


def _least_cache_tokens(recipe: Recipe, longest: int) -> int:
    """Return the smallest useful KV cache: two of the longest sequences, and at least one rollout group.

    With less, a GPU decodes little more than one sequence at a time.
    """
    if recipe.train.imitates:
        return 2 * longest
    return max(2 * longest, rollout_group_tokens(recipe))


def rollout_group_tokens(recipe: Recipe) -> int:
    """Return the most KV cache that one rollout group takes, in tokens. Its prompt is cached once."""
    rollout = recipe.rollout
    return rollout.max_prompt_tokens + rollout.samples * rollout.max_new_tokens


def _vllm_number(recipe: Recipe, key: str) -> float | None:
    """Return a positive number from `rollout.vllm`, or None if it is not set. Raises `UsageError`."""
    given = recipe.rollout.vllm.get(key)
    if given is not None and (not isinstance(given, int | float) or given <= 0):
        raise UsageError(f"rollout.vllm.{key} is {given!r}. Give a number above 0.")
    if key == "gpu_memory_utilization" and (given or 0) > 1:
        raise UsageError(f"rollout.vllm.{key} is {given!r}. Give a share of the GPU, such as 0.9.")
    return given
