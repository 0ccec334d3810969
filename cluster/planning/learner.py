"""The memory of one learner rank, as `rl.zero` sets DeepSpeed up."""

from dataclasses import dataclass

from cluster.learning import zero_stage
from cluster.planning.budget import GIB, Item
from cluster.planning.shape import Shape
from cluster.recipes.schema import Recipe
from rl.head import CHUNK_LOGITS, KEPT_CHUNKS

# A process with its libraries: on a GPU, CUDA's context and NCCL's buffers.
PROCESS = {"cuda": 1.5 * GIB, "cpu": 0.75 * GIB}
# Bytes of a weight or an activation: bf16 or fp32.
WIDTH = {"cuda": 2, "cpu": 4}
# DeepSpeed's defaults, in elements: `reduce_bucket_size`, `stage3_max_live_parameters`, `sub_group_size`.
_BUCKET, _GATHERED, _SUB_GROUP = 5e8, 1e9, 1e9


@dataclass(frozen=True)
class LearnerMemory:
    """`kept` stays between steps, `working` comes on top during one, and `offloaded` is in main memory.

    `loading` is the peak at the start, when the model is still whole.
    """

    kept: list[Item]
    working: list[Item]
    offloaded: list[Item]
    loading: list[Item]


def learner_memory(recipe: Recipe, shape: Shape, device: str, ranks: int) -> LearnerMemory:
    train, stage, width = recipe.train, zero_stage(recipe, device), WIDTH[device]
    sharded, offload = stage == 3, train.offload if device == "cuda" else None
    own = shape.trained / (ranks if stage else 1)  # the elements that this rank's Adam steps
    model = width * shape.parameters

    weights = [Item("weights", (model + width * shape.adapter) / (ranks if sharded else 1))]
    if train.kl and not train.lora:
        weights.append(Item("KL reference", model / (ranks if sharded else 1)))
    if width == 4 and stage in (0, 3):  # the weights are their own master copy
        optimiser = [Item("Adam's moments", 8 * own)]
    else:
        optimiser = [Item("fp32 weights and Adam's moments", 12 * own)]
    summed = Item("gradients", 4 * own)
    whole = Item("gradients", width * shape.trained)

    process = Item("the process itself", PROCESS[device], estimated=True)
    kept, working, offloaded = [process], list[Item](), list[Item]()
    (offloaded if offload == "all" else kept).extend(weights)
    (offloaded if offload else kept).extend(optimiser)
    if offload:  # stage 3 has a second buffer of gradients there, and the others one of bf16 weights
        offloaded += [summed, Item("buffers", (4 if sharded else width) * own, estimated=True)]
    if not sharded:
        working.append(summed if stage == 2 else whole)
    elif not offload:
        kept.append(summed)

    buffers = width * min(_BUCKET, shape.trained) if stage else 0.0
    if sharded:
        buffers += width * min(_GATHERED + shape.largest, shape.parameters)
    # For Adam's step, DeepSpeed makes a flat fp32 copy of the gradients where it has none.
    copied = min(own, _SUB_GROUP) if sharded else 0 if stage == 2 or (stage, width) == (0, 4) else own
    tokens = pass_tokens(recipe, ranks)
    passing = activations(shape, tokens, width, train.gradient_checkpointing) + _head(shape, tokens, device)
    stepping = 0 if offload else 4 * copied
    if passing >= stepping:
        working.append(Item(f"activations of {tokens:,} tokens", passing, estimated=True))
    else:
        working.append(Item("a copy of the gradients for Adam", stepping, estimated=True))
    working.append(Item("DeepSpeed's buffers", buffers, estimated=True))

    loading = [process, Item("the whole model", model)]
    if offload != "all":
        loading += weights[1:]
    return LearnerMemory(kept, working, offloaded, loading)


def pass_tokens(recipe: Recipe, ranks: int) -> int:
    """The most in one pass: a micro-batch, if an update has that many, or a longer sequence alone."""
    train, rollout = recipe.train, recipe.rollout
    longest = rollout.max_prompt_tokens + rollout.max_new_tokens
    sequences = (train.mini_batch_prompts or train.prompts_per_step) * (
        1 if train.imitates else rollout.samples
    )
    return max(longest, min(train.micro_batch_tokens, -(-sequences // ranks) * longest))


def activations(shape: Shape, tokens: int, width: int, recomputed: bool) -> int:
    """What the layers save for the backward pass, and the gradients of the one that it is going through."""
    queries, keys = shape.heads * shape.head_size, shape.key_heads * shape.head_size
    norms = 4 * shape.hidden + shape.normed_heads * (queries + keys)
    layer = width * (norms + 3 * queries + 4 * keys + 3 * shape.inner)  # a tree copies keys
    saved = shape.layers * width * shape.hidden + layer if recomputed else shape.layers * layer
    return tokens * (saved + layer)


def _head(shape: Shape, tokens: int, device: str) -> int:
    """The fp32 logits that are kept, two more tensors of a chunk's size, and the head's whole gradient."""
    gradient = 0 if shape.adapter else WIDTH[device] * shape.vocabulary * shape.hidden
    logits, chunk = tokens * shape.vocabulary, CHUNK_LOGITS[device]
    return 4 * (min(logits, KEPT_CHUNKS[device] * chunk) + 2 * min(logits, chunk)) + gradient
