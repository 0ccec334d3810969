"""The sizes of a model that decide what it needs. They come from its architecture, built without weights."""

from dataclasses import dataclass
from typing import Any

from transformers import PreTrainedConfig

from cluster.recipes.training import LoraConfig
from rl import config as settings
from sampling.models import ModelSource, obstacle_to_sharing
from sampling.records.errors import UsageError


@dataclass(frozen=True)
class Shape:
    """Counts of elements. A tied head counts once, and an `adapter` is beside the `parameters`."""

    config: PreTrainedConfig
    parameters: int
    adapter: int
    largest: int  # of any one tensor
    vocabulary: int
    layers: int
    hidden: int
    inner: int  # the width of the MLP, or of the experts that a token goes to
    heads: int
    key_heads: int
    head_size: int
    normed_heads: bool  # whether queries and keys have norms of their own
    eager_attention: bool  # whether the learner's attention keeps a score for each pair of tokens

    @property
    def trained(self) -> int:
        return self.adapter or self.parameters

    def cached(self, tensor_parallel: int = 1) -> int:
        """A token's keys and values on each GPU of an engine. A sliding window counts as full attention."""
        text = self.config.get_text_config()
        kinds = getattr(text, "layer_types", None) or ["full_attention"] * self.layers
        layers = sum(kind in ("full_attention", "sliding_attention", "chunked_attention") for kind in kinds)
        if latent := getattr(text, "kv_lora_rank", None):
            return (layers or self.layers) * (latent + text.qk_rope_head_dim)
        return (layers or self.layers) * 2 * max(1, self.key_heads // tensor_parallel) * self.head_size


def shape_of(model: ModelSource, lora: LoraConfig | None) -> Shape:
    try:
        skeleton = model.skeleton()
    except (OSError, ValueError, TypeError, KeyError, ImportError) as error:
        raise UsageError(
            f"Cannot build {model.name} from its configuration: {str(error).splitlines()[0]}\n"
            "Set model to the hub name of a causal language model, or to a folder with its config.json, and "
            "check model_args. A gated model needs HF_TOKEN."
        ) from error
    sizes = [own.numel() for own in skeleton.parameters()]
    if lora:
        from rl.learner.lora import Adapter

        Adapter(skeleton, settings.LoraSettings(lora.rank, lora.rank, tuple(lora.targets)))
    text = skeleton.config.get_text_config()

    def first(*names: str, otherwise: int) -> Any:
        found = (getattr(text, name, None) for name in names)
        return next((max(own) if isinstance(own, list) else own for own in found if own), otherwise)

    hidden, heads = text.hidden_size, first("num_attention_heads", otherwise=1)
    inner = first("moe_intermediate_size", "intermediate_size", "ffn_dim", "n_inner", otherwise=4 * hidden)
    return Shape(
        config=model.config(),
        parameters=sum(sizes),
        adapter=sum(own.numel() for own in skeleton.parameters()) - sum(sizes),
        largest=max(sizes),
        vocabulary=text.vocab_size,
        layers=text.num_hidden_layers,
        hidden=hidden,
        inner=inner * first("num_experts_per_tok", otherwise=1),
        heads=heads,
        key_heads=first("num_key_value_heads", otherwise=heads),
        head_size=first("head_dim", otherwise=hidden // heads),
        normed_heads=any(name.endswith(".q_norm") for name, _ in skeleton.named_modules()),
        eager_attention=text._attn_implementation == "eager" and bool(obstacle_to_sharing(skeleton)),
    )
