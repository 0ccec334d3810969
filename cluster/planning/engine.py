"""The memory of an engine, on each of its GPUs."""

from dataclasses import dataclass

from cluster.asking import context_of, eval_sampling
from cluster.placement import COLOCATED_MEMORY, Placement
from cluster.planning.budget import GIB, Item
from cluster.planning.learner import PROCESS, WIDTH
from cluster.planning.shape import Shape
from cluster.recipes.schema import Recipe
from sampling.engines.buckets import BUCKET_BYTES
from sampling.engines.choice import EngineName
from sampling.engines.memory import CPU_CACHE_BYTES
from sampling.engines.transformers_engine import BATCH_TOKENS
from sampling.records.errors import UsageError

# vLLM's defaults: its share of a GPU, and the tokens and sequences of a pass on small and on large GPUs.
_SHARE, _SMALL_PASS, _LARGE_PASS, _LARGE_GPU = 0.92, (8192, 256), (16384, 1024), 70 * GIB
_GRAPHS = 0.5 * GIB


@dataclass(frozen=True)
class EngineMemory:
    """vLLM takes `share` bytes whatever it `needs`, and fills the rest with KV cache, `per_token` at a time.

    `beside` is outside the share, and `asleep` is what a colocated engine does not give back.
    """

    needs: list[Item]
    share: float | None
    beside: list[Item]
    asleep: Item
    per_token: int
    longest: int

    @property
    def awake(self) -> list[Item]:
        taken = self.needs if self.share is None else [Item("vLLM's share", self.share, estimated=True)]
        return [*taken, *self.beside]

    @property
    def cache_tokens(self) -> int | None:
        if self.share is None:
            return None
        return int(self.longest + (self.share - sum(own.size for own in self.needs)) // self.per_token)


def engine_memory(
    recipe: Recipe, shape: Shape, engine: EngineName, placement: Placement, gpu_memory: float
) -> EngineMemory:
    device, split = placement.device, max(1, len(placement.workers[0].gpus))
    width, longest = WIDTH[device], longest_tokens(recipe, shape)
    per_token, vllm_on_gpu = width * shape.cached(split), engine == "vllm" and device == "cuda"
    tokens, rows = _LARGE_PASS if vllm_on_gpu and gpu_memory >= _LARGE_GPU else _SMALL_PASS
    passing = width * tokens * (4 * shape.hidden + 3 * shape.inner / split) + 12 * rows * shape.vocabulary
    graphs = _GRAPHS if vllm_on_gpu and not recipe.rollout.vllm.get("enforce_eager") else 0
    needs = [
        Item("weights", width * shape.parameters / split),
        Item("activations and logits", passing + graphs, estimated=True),
    ]
    # With tensor parallelism the actor has a process of its own on the first GPU, which buckets pass through.
    processes = PROCESS[device] * (1 if split == 1 else 2)
    beside = [Item("the process itself", processes, estimated=True)]
    asleep = Item("the resting engine", processes + graphs, estimated=True)

    if engine == "transformers":
        cached = max(BATCH_TOKENS, recipe.rollout.samples * longest)
        cached = min(cached, recipe.train.prompts_per_step * recipe.rollout.samples * longest)
        needs.append(Item(f"KV cache of {cached:,} tokens", cached * per_token, estimated=True))
        return EngineMemory(needs, None, beside, asleep, per_token, longest)

    others = sum(own.size for own in needs)
    needs.append(Item(f"KV cache of one sequence of {longest:,} tokens", longest * per_token))
    if cache := _number(recipe, "kv_cache_memory_bytes", 0 if vllm_on_gpu else CPU_CACHE_BYTES):
        share = others + cache
    else:
        usual = COLOCATED_MEMORY if placement.colocated else _SHARE
        share = gpu_memory * _number(recipe, "gpu_memory_utilization", usual)
    if not (vllm_on_gpu and placement.colocated):  # there they come while the KV cache is still given back
        # A bucket that vLLM is loading and the next one. It also builds each layer anew, but in the room
        # that it has set aside for activations.
        arriving = BUCKET_BYTES[device] + max(BUCKET_BYTES[device], width * shape.largest)
        beside.append(Item("new weights on their way", min(arriving, width * shape.parameters), True))
    return EngineMemory(needs, share, beside, asleep, per_token, longest)


def longest_tokens(recipe: Recipe, shape: Shape) -> int:
    """The data is not read, so every prompt is taken to be as long as a training prompt may be."""
    new = [
        eval_sampling(own, name).max_new_tokens
        for own in (recipe, recipe.as_guard())
        for name in own.eval.benchmarks
    ]
    longest = recipe.rollout.max_prompt_tokens + max([recipe.rollout.max_new_tokens, *new])
    return min(longest, context_of(shape.config) or longest)


def _number(recipe: Recipe, key: str, usual: float) -> float:
    given = recipe.rollout.vllm.get(key)
    if given is not None and (not isinstance(given, int | float) or given <= 0):
        raise UsageError(f"rollout.vllm.{key} is {given!r}. Give a number above 0.")
    if key == "gpu_memory_utilization" and (given or 0) > 1:
        raise UsageError(f"rollout.vllm.{key} is {given!r}. Give a share of the GPU, such as 0.9.")
    return given or usual
