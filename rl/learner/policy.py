"""The policy: a language model that takes a micro-batch and scores each of its trained tokens."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers import GradientCheckpointingLayer, PreTrainedModel

from rl.algorithms.algorithm import TrainingSample
from rl.learner.batching import MicroBatch, plain_batch, tree_batch
from rl.learner.head import ChunkedHead
from sampling.kernels import fuse_layers
from sampling.models import logprob_tolerance, obstacle_to_sharing
from sampling.records.errors import UsageError
from sampling.tree_attention import IMPLEMENTATION, CustomMaskError, attend_to_ancestors, tree_mask


class Policy(torch.nn.Module):
    """A `transformers` model that gives log-probabilities and entropies, on prefix trees where it can.

    The chunked head and the tree's attention both bypass parts of the model's own forward pass, so each
    is first checked against it on a few tokens. A model that fails the head's check is refused. One that
    cannot use trees gets plain batches, and `plain_batch_reason` then has the reason; otherwise it is None.
    """

    def __init__(self, model: PreTrainedModel, temperature: float, trees: bool = True) -> None:
        super().__init__()
        self.model = model
        self.head = ChunkedHead(model, temperature)
        self.plain_batch_reason: str | None = "not tried yet"
        probe = _probe_samples(model, temperature)
        fuse_layers(model)
        # Rounding errors in the logits are divided by the temperature too.
        self._tolerance = logprob_tolerance(model.dtype) / temperature
        if not self._reproduces(probe):
            raise UsageError(
                f"The {model.config.model_type} architecture changes its logits in a way that the learner "
                "does not reproduce. Choose another model."
            )
        self.plain_batch_reason = obstacle_to_sharing(model) if trees else "train.prefix_trees is off"
        if self.plain_batch_reason is None:
            self._try_tree_attention(probe)

    def enable_gradient_checkpointing(self) -> None:
        """Recompute each layer in the backward pass. The model's own switch would also turn dropout on."""
        layers = [module for module in self.model.modules() if isinstance(module, GradientCheckpointingLayer)]
        if not layers:
            raise UsageError(
                "This architecture has no layers to recompute. Drop train.gradient_checkpointing."
            )
        for layer in layers:
            layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)

    def batch(self, samples: Sequence[TrainingSample]) -> MicroBatch:
        """Lay samples out on the model's device: as a prefix tree if it can use one, or else padded."""
        lay_out = plain_batch if self.plain_batch_reason else tree_batch
        return lay_out(samples, self.model.device)

    def forward(self, batch: MicroBatch, tempered: bool = True) -> tuple[Tensor, Tensor]:
        """Return each trained token's log-probability, and the entropy of the distribution that it is from.

        Both are [T], at the sampling temperature if `tempered`, and otherwise at temperature 1.
        """
        inputs = {"input_ids": batch.input_ids, "use_cache": False}
        if batch.subtree_ends is not None:
            mask = tree_mask(batch.subtree_ends, self.model.dtype)
            inputs |= {"position_ids": batch.position_ids, "attend": partial(attend_to_ancestors, mask)}
        hidden = self.model.base_model(**inputs).last_hidden_state
        return self.head(hidden.flatten(0, 1), batch.logit_indices, batch.targets, tempered)

    def _try_tree_attention(self, probe: Sequence[TrainingSample]) -> None:
        """Switch the model to tree attention. If its scores then change, switch back and record why."""
        original = self.model.config._attn_implementation
        self.model.set_attn_implementation(IMPLEMENTATION)
        try:
            if not self._reproduces(probe):
                self.plain_batch_reason = "a tree changes its log-probabilities"
        except CustomMaskError:
            self.plain_batch_reason = "it makes its own attention mask"
        if self.plain_batch_reason:
            self.model.set_attn_implementation(original)

    @torch.no_grad()
    def _reproduces(self, probe: Sequence[TrainingSample]) -> bool:
        """Return whether `forward` gives the log-probabilities that the samples carry, within rounding."""
        batch = self.batch(probe)
        logprobs, _ = self(batch)
        return bool((logprobs - batch.sampler_logprobs).abs().mean() < self._tolerance)


@torch.no_grad()
def _probe_samples(model: PreTrainedModel, temperature: float) -> list[TrainingSample]:
    """Return two random sequences with a common prefix, scored by the model's own forward pass."""
    vocabulary, length = model.get_output_embeddings().out_features, 12
    tokens = np.random.default_rng(0).integers(min(vocabulary, 1000), size=(2, length), dtype=np.int32)
    tokens[1, :4] = tokens[0, :4]
    input_ids = torch.tensor(tokens, dtype=torch.long, device=model.device)
    logits = model(input_ids=input_ids[:, :-1], use_cache=False).logits.float() / temperature
    logprobs = np.zeros(tokens.shape, np.float32)
    logprobs[:, 1:] = logits.log_softmax(dim=-1).gather(-1, input_ids[:, 1:, None]).squeeze(-1).cpu().numpy()
    loss_mask = np.arange(length) > 0
    return [TrainingSample(row, loss_mask, scores) for row, scores in zip(tokens, logprobs, strict=True)]
