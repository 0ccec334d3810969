"""The memory of one learner rank, as `rl.learner.zero` sets DeepSpeed up."""

from dataclasses import dataclass

from cluster.jobs.train.learner_config import zero_stage
from cluster.launch.plan.budget import GIB, Item
from cluster.launch.plan.shape import Shape
from cluster.recipes.schema import Recipe
from rl.config import LearnerConfig
from rl.learner.head import CHUNK_LOGITS, KEPT_CHUNKS

# A process with its libraries: on a GPU, CUDA's context and NCCL's buffers.
PROCESS = {"cuda": 1.5 * GIB, "cpu": 0.75 * GIB}
# Bytes of a weight or an activation: bf16 or fp32.
WIDTH = {"cuda": 2, "cpu": 4}
# DeepSpeed's defaults, in elements: `reduce_bucket_size`, `stage3_max_live_parameters`, `sub_group_size`.
_BUCKET, _GATHERED, _SUB_GROUP = 5e8, 1e9, 1e9


@dataclass(frozen=True)
class LearnerMemory:
    """`kept` stays between steps, and `offloaded` is in main memory.

    On top of what is kept come `passing`, during the forward and backward passes, or `updating`, during
    Adam's step, or `sending`, while the weights are read out. `loading` is the peak at the start.
    """

    kept: list[Item]
    passing: list[Item]
    updating: list[Item]
    sending: list[Item]
    offloaded: list[Item]
    loading: list[Item]

    @property
    def working(self) -> list[Item]:
        return max(self.passing, self.updating, key=lambda items: sum(item.size for item in items))


def learner_memory(recipe: Recipe, shape: Shape, device: str, ranks: int) -> LearnerMemory:
    train, stage, width = recipe.train, zero_stage(recipe, device), WIDTH[device]
    sharded = stage == 3
    offload, offload_idle = (train.offload, train.offload_idle) if device == "cuda" else (None, False)
    stepped = shape.trained / (ranks if stage else 1)  # the elements that this rank's Adam steps
    model = width * shape.parameters

    process = Item("the process itself", PROCESS[device], estimated=True)
    kept, passing, updating, offloaded = [process], list[Item](), list[Item](), list[Item]()
    loading = [process, Item("the whole model", model)]

    weights = Item("weights", (model + width * shape.adapter) / (ranks if sharded else 1))
    (offloaded if offload == "all" else kept).append(weights)
    if train.kl and not train.lora:
        reference = Item("KL reference", model / (ranks if sharded else 1))
        places = (
            [offloaded] if offload == "all" else [offloaded, passing] if offload_idle else [kept, loading]
        )
        for place in places:
            place.append(reference)

    if width == 4 and stage in (0, 3):  # the weights are their own master copy
        optimiser = Item("Adam's moments", 8 * stepped)
    else:
        optimiser = Item("fp32 weights and Adam's moments", 12 * stepped)
    for place in [offloaded] if offload else [offloaded, updating] if offload_idle else [kept]:
        place.append(optimiser)

    gradients = Item("gradients", 4 * stepped if stage >= 2 else width * shape.trained)
    if offload:  # stage 3 has a second buffer of gradients there, and the others one of bf16 weights
        offloaded.append(Item("gradients", 4 * stepped))
        offloaded.append(Item("buffers", (4 if sharded else width) * stepped, estimated=True))
    for place in [passing, updating] if not sharded else [] if offload else [kept]:
        place.append(gradients)

    tokens = pass_tokens(recipe, ranks)
    longest = recipe.rollout.max_prompt_tokens + recipe.rollout.max_new_tokens
    saved = activations(shape, tokens, longest, width, bool(train.gradient_checkpointing))
    passing.append(Item(f"activations of {tokens:,} tokens", saved + _head(shape, tokens, device), True))
    bucket = Item("DeepSpeed's bucket of gradients", width * min(_BUCKET, shape.trained) * bool(stage), True)
    kept.append(bucket)
    if sharded:
        gathered = width * min(_GATHERED + shape.largest, shape.parameters)
        passing.append(Item("gathered weights", gathered, estimated=True))

    # For Adam's step, DeepSpeed makes a flat fp32 copy of the gradients where it has none.
    copied = min(stepped, _SUB_GROUP) if sharded else 0 if stage == 2 or (stage, width) == (0, 4) else stepped
    # Before that, it takes the norm of each gradient on a copy in fp64.
    scratch = max(4 * copied, 8 * min(shape.largest, stepped) * bool(stage))
    updating.append(Item("a copy of gradients for the update", 0 if offload else scratch, estimated=True))
    whole = width * shape.largest if sharded or shape.adapter else 0
    sending = [Item("a tensor being gathered or merged", whole, estimated=True)]
    return LearnerMemory(kept, passing, updating, sending, offloaded, loading)


def pass_tokens(recipe: Recipe, ranks: int) -> int:
    """The most in one pass: a micro-batch, if an update has that many, or a longer sequence alone."""
    train, rollout = recipe.train, recipe.rollout
    longest = rollout.max_prompt_tokens + rollout.max_new_tokens
    sequences = (train.mini_batch_prompts or train.prompts_per_step) * (
        1 if train.imitates else rollout.samples
    )
    return max(
        longest,
        min(train.micro_batch_tokens or LearnerConfig.micro_batch_tokens, -(-sequences // ranks) * longest),
    )


def activations(shape: Shape, tokens: int, longest: int, width: int, recomputed: bool) -> int:
    """Return the bytes that the layers save for the backward pass, and one layer's gradients.

    The pass has so many `tokens`, in sequences of up to `longest`.
    """
    queries, keys = shape.heads * shape.head_size, shape.key_heads * shape.head_size
    norms = 4 * shape.hidden + shape.normed_heads * (queries + keys)
    layer = width * (norms + 3 * queries + 4 * keys + 3 * shape.inner)  # a tree copies keys
    if shape.eager_attention:  # the softmax, which may be in fp32, and its copy that multiplies the values
        layer += (4 + width) * shape.heads * longest
    saved = shape.layers * width * shape.hidden + layer if recomputed else shape.layers * layer
    return tokens * (saved + layer)


def _head(shape: Shape, tokens: int, device: str) -> int:
    """The fp32 logits that are kept, two more tensors of a chunk's size, and the head's whole gradient."""
    gradient = 0 if shape.adapter else WIDTH[device] * shape.vocabulary * shape.hidden
    logits, chunk = tokens * shape.vocabulary, CHUNK_LOGITS[device]
    return 4 * (min(logits, KEPT_CHUNKS[device] * chunk) + 2 * min(logits, chunk)) + gradient
