"""A language model as the learner sees it: a batch in, a score for each completion token out."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers import GradientCheckpointingLayer, PreTrainedModel

from rl.learner.batching import Batch, TrainingSample, plain_batch, tree_batch
from rl.learner.head import ChunkedHead
from sampling.kernels import fuse
from sampling.models import obstacle_to_sharing, rounding
from sampling.records.errors import UsageError
from sampling.tree_attention import IMPLEMENTATION, OwnMaskError, attend_to_ancestors, tree_mask


class Policy(torch.nn.Module):
    """Scores prefix trees, or plain batches where `why_plain` gives a reason.

    Both the tree and the chunked head go round parts of the model's own forward pass, so each is tried
    against it on a few tokens first.
    """

    def __init__(self, model: PreTrainedModel, temperature: float, trees: bool = True) -> None:
        super().__init__()
        self.model = model
        self.head = ChunkedHead(model, temperature)
        self.why_plain: str | None = "not tried yet"
        probe = _probe(model, temperature)
        fuse(model)
        # Rounding errors in the logits are divided by the temperature too.
        self._tolerance = rounding(model.dtype) / temperature
        if not self._agrees_with(probe):
            raise UsageError(
                f"The {model.config.model_type} architecture changes its logits in a way that the learner "
                "does not reproduce. Choose another model."
            )
        self.why_plain = obstacle_to_sharing(model) if trees else "train.prefix_trees is off"
        if self.why_plain is None:
            own_attention = model.config._attn_implementation
            model.set_attn_implementation(IMPLEMENTATION)
            try:
                self.why_plain = None if self._agrees_with(probe) else "a tree changes its log-probabilities"
            except OwnMaskError:
                self.why_plain = "it makes its own attention mask"
            if self.why_plain:
                model.set_attn_implementation(own_attention)

    def checkpoint_layers(self) -> None:
        """Recompute each layer in the backward pass. The model's own switch would also turn dropout on."""
        layers = [own for own in self.model.modules() if isinstance(own, GradientCheckpointingLayer)]
        if not layers:
            raise UsageError(
                "This architecture has no layers to recompute. Drop train.gradient_checkpointing."
            )
        for layer in layers:
            layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)

    def batch(self, trajectories: Sequence[TrainingSample]) -> Batch:
        return (plain_batch if self.why_plain else tree_batch)(trajectories, self.model.device)

    def forward(self, batch: Batch, tempered: bool = True) -> tuple[Tensor, Tensor]:
        """Each completion token's log-probability and entropy, at the sampling temperature if `tempered`."""
        inputs = {"input_ids": batch.input_ids, "use_cache": False}
        if batch.subtree_ends is not None:
            tree = tree_mask(batch.subtree_ends, self.model.dtype)
            inputs |= {"position_ids": batch.position_ids, "attend": partial(attend_to_ancestors, tree)}
        hidden = self.model.base_model(**inputs).last_hidden_state
        return self.head(hidden.flatten(0, 1), batch.predictors, batch.targets, tempered)

    @torch.no_grad()
    def _agrees_with(self, probe: Sequence[TrainingSample]) -> bool:
        batch = self.batch(probe)
        logprobs, _ = self(batch)
        return bool((logprobs - batch.engine_logprobs).abs().mean() < self._tolerance)


@torch.no_grad()
def _probe(model: PreTrainedModel, temperature: float) -> list[TrainingSample]:
    """Two sequences with a common opening, scored by the model's own forward pass."""
    vocabulary = model.get_output_embeddings().out_features
    token_ids = np.random.default_rng(0).integers(min(vocabulary, 1000), size=(2, 12), dtype=np.int32)
    token_ids[1, :4] = token_ids[0, :4]
    inputs = torch.tensor(token_ids, dtype=torch.long, device=model.device)
    logits = model(input_ids=inputs[:, :-1], use_cache=False).logits.float() / temperature
    logprobs = logits.log_softmax(dim=-1).gather(-1, inputs[:, 1:, None]).squeeze(-1).cpu().numpy()
    return [TrainingSample(ids, 1, 0.0, scores) for ids, scores in zip(token_ids, logprobs, strict=True)]
