"""One rank of the GRPO learner."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from rl.advantages import grpo_advantages
from rl.batches import Trajectory
from rl.losses import kl_penalty, policy_loss
from rl.packing import pack
from rl.policy import Policy
from rl.settings import Learning
from rl.zero import ZeroOptimiser, frozen, whole_weights
from sampling.models import ModelSource
from sampling.records.metrics import Update
from sampling.records.rollout import Rollout

# What a rank with nothing left to do runs, at weight 0, to keep up with the others' collectives.
_FILLER = Trajectory(np.zeros(2, dtype=np.int32), 1, 0.0, np.zeros(1, dtype=np.float32))


class Learner:
    """Needs a process group (see `rl.group`). Every rank must make the same calls, in the same order."""

    def __init__(
        self, source: ModelSource, learning: Learning, device: torch.device, dtype: torch.dtype
    ) -> None:
        def load() -> Policy:
            return Policy(source.load(dtype).to(device), learning.temperature, learning.prefix_trees)

        self._source, self._learning = source, learning
        self._reference = frozen(load(), learning.zero) if learning.kl else None
        self.policy = load()
        self._optimiser = ZeroOptimiser(self.policy, learning.zero, learning.deepspeed)

    def train(self, rollouts: Sequence[Rollout], lr: float) -> Update:
        """One update. Each rank is handed all the step's graded rollouts, and takes its own share."""
        trajectories = [trajectory for rollout in rollouts for trajectory in _trajectories(rollout)]
        tokens = sum(len(trajectory.targets) for trajectory in trajectories)
        budget, tree = self._learning.micro_batch_tokens, self.policy.why_plain is None
        shard = pack(trajectories, dist.get_world_size(), budget, tree)[dist.get_rank()]
        totals = torch.stack([self._accumulate(micro_batch, tokens) for micro_batch in shard]).sum(dim=0)
        dist.all_reduce(totals)
        grad_norm = self._optimiser.step(lr)
        loss, kl, entropy, gap, model_tokens = totals.tolist()
        return Update(
            loss=loss / tokens,
            kl=kl / tokens if self._reference else None,
            entropy=entropy / tokens,
            grad_norm=grad_norm,
            skipped=grad_norm is None,
            logprob_gap=gap / tokens,
            tokens=tokens,
            model_tokens=round(model_tokens),
        )

    def _accumulate(self, micro_batch: Sequence[Trajectory], step_tokens: int) -> Tensor:
        """Add a micro-batch's gradient. Gives its sums of loss, KL, entropy, gap and model tokens."""
        batch = self.policy.batch(micro_batch or [_FILLER])
        weight = 1.0 if micro_batch else 0.0
        with torch.no_grad():
            reference = self._reference(batch)[0] if self._reference else None
        logprobs, entropy = self._optimiser.engine(batch)
        # There is one update for each batch, so the policy that sampled it is this one.
        losses = policy_loss(logprobs, logprobs.detach(), batch.advantages)
        kl = torch.zeros_like(losses) if reference is None else kl_penalty(logprobs, reference)
        losses = losses + self._learning.kl * kl
        if self._learning.entropy:
            losses = losses - self._learning.entropy * entropy
        self._optimiser.backward(weight * losses.sum() / step_tokens)
        sums = (
            torch.stack([losses, kl, entropy, (logprobs - batch.engine_logprobs).abs()]).detach().sum(dim=1)
        )
        return weight * torch.cat([sums, sums.new_tensor([batch.input_ids.numel()])])

    def weights(self) -> Iterator[tuple[str, Tensor]]:
        """The whole `state_dict`, with a tied head under both its names. Each is valid until the next."""
        return whole_weights(self.policy.model)

    def digest(self) -> str:
        """SHA-256 of the weights' names and bytes, on rank 0. The other ranks only help to gather them."""
        digest = hashlib.sha256()
        for name, tensor in self.weights():
            if dist.get_rank() == 0:
                digest.update(name.encode())
                digest.update(tensor.cpu().flatten().view(torch.uint8).numpy().data)
        return digest.hexdigest()

    def export(self, folder: Path) -> None:
        """Rank 0 writes a model folder that `from_pretrained` and vLLM load as it is."""
        model = self.policy.model
        live = model.state_dict(keep_vars=True)
        # Tied weights must stay one tensor for `save_pretrained` to store them once.
        copies = {
            id(live[name]): tensor.to("cpu", copy=True)
            for name, tensor in self.weights()
            if dist.get_rank() == 0
        }
        if dist.get_rank() == 0:
            self._source.save(model, {name: copies[id(tensor)] for name, tensor in live.items()}, folder)

    def save_state(self, folder: Path) -> None:
        self._optimiser.save(folder)

    def load_state(self, folder: Path) -> None:
        """Go on from `save_state`. The KL reference stays the starting model."""
        self._optimiser.load(folder)


def _trajectories(rollout: Rollout) -> Iterator[Trajectory]:
    prompt = rollout.prompt.token_ids
    advantages = grpo_advantages([grade.reward for grade in rollout.grades])
    for completion, advantage in zip(rollout.completions, advantages, strict=True):
        token_ids = np.concatenate([prompt, completion.token_ids])
        yield Trajectory(token_ids, len(prompt), float(advantage), completion.logprobs)
