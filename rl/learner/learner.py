"""One rank of the learner."""

import gc
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from rl.algorithms.losses import kl_penalty, truncated_importance_weight
from rl.algorithms.methods import SFT
from rl.config import LearnerConfig, StepHyperparams
from rl.learner.batching import Batch, TrainingSample
from rl.learner.offload import Offloaded
from rl.learner.packing import Costs, pack
from rl.learner.policy import Policy
from rl.learner.zero import ZeroOptimiser, frozen, state_files, whole_weights
from sampling.checkpoints.digests import digest_of
from sampling.models import ModelSource
from sampling.run.metrics import TrainMetrics
from sampling.types import TrajectoryGroup

# What a rank with nothing left to do runs, at weight 0, to keep up with the others' collectives.
_FILLER = TrainingSample(np.zeros(2, dtype=np.int32), 1, 0.0, np.zeros(1, dtype=np.float32), weight=0.0)


class Learner:
    """Needs a process group. Every rank must make the same calls, in the same order."""

    def __init__(
        self, source: ModelSource, learning: LearnerConfig, device: torch.device, dtype: torch.dtype
    ) -> None:
        def load() -> Policy:
            return Policy(source.load(dtype).to(device), learning.temperature, learning.prefix_trees)

        self._source, self._learning, self._adapter = source, learning, None
        self._device = device
        self._reference, self._reference_weights = None, Offloaded()
        if learning.reference and not learning.lora:
            self._reference, self._reference_weights = frozen(load(), learning)
        self.policy = load()
        if learning.lora:
            from rl.learner.lora import Adapter

            self._adapter = Adapter(self.policy.model, learning.lora, source.args.get("revision"))
        if learning.gradient_checkpointing:
            self.policy.checkpoint_layers()
        self._optimiser = ZeroOptimiser(self.policy, learning)

    def train(
        self,
        rollouts: Sequence[TrajectoryGroup],
        dials: StepHyperparams,
        replay: Sequence[TrajectoryGroup] = (),
    ) -> TrainMetrics:
        """A step: an update for each mini-batch in each pass, with all of `replay` in every one.

        Each rank is handed all the step's rollouts, and takes its own share of each mini-batch.
        """
        learning, objective = self._learning, self._learning.objective
        size = learning.mini_batch_prompts or len(rollouts)
        parts = [self._split(rollouts[start : start + size]) for start in range(0, len(rollouts), size)]
        shares = [self._share(taught) or [self.policy.batch([_FILLER])] for taught, _ in parts]
        # The first update's weights are still those that sampled, so it needs no pass of its own for them.
        olds = [
            [
                self._logprobs(batch) if objective.sampled and (n or learning.passes > 1) else None
                for batch in own
            ]
            for n, own in enumerate(shares)
        ]
        replayed = self._share(SFT.trajectories(replay)) if replay else []
        with torch.no_grad():  # what teaches nothing is only measured, and there is then no reference
            idle = self._share([trajectory for _, own in parts for trajectory in own])
            sums = [self._accumulate(batch, None, 0) for batch in idle] * learning.passes

        replay_loss, norms = torch.zeros(1, device=self.policy.model.device), []
        for share, own in [*zip(shares, olds, strict=True)] * learning.passes:
            with self._reference_weights.on_device():
                sums += [self._accumulate(b, old, dials.kl) for b, old in zip(share, own, strict=True)]
            for batch in replayed:
                replay_loss += self._replay(batch, dials.replay)
            norms.append(self._optimiser.step(dials.lr))
        totals = torch.cat([torch.stack(sums).sum(dim=0), replay_loss])
        dist.all_reduce(totals)
        loss, kl, entropy, gap, model_tokens, imitated = totals.tolist()
        tokens = sum(len(own.token_ids) for rollout in rollouts for own in rollout.completions)
        seen, finite = tokens * learning.passes, [norm for norm in norms if norm is not None]
        return TrainMetrics(
            loss=loss / len(norms),
            kl=kl / seen if learning.reference else None,
            entropy=entropy / seen,
            grad_norm=fmean(finite) if finite else None,
            skipped=len(finite) < len(norms),
            logprob_gap=gap / seen if objective.sampled else None,
            tokens=tokens,
            model_tokens=round(model_tokens / learning.passes),
            replay_loss=imitated / len(norms) if replay else None,
        )

    def _split(
        self, rollouts: Sequence[TrajectoryGroup]
    ) -> tuple[list[TrainingSample], list[TrainingSample]]:
        """The trajectories to learn from, and those of rollouts that have no gradient."""
        learning = self._learning
        trajectories = iter(learning.objective.trajectories(rollouts))
        may_skip = learning.objective.needs_advantage and not (learning.reference or learning.entropy)
        taught, idle = list[TrainingSample](), list[TrainingSample]()
        for rollout in rollouts:
            own = list(islice(trajectories, len(rollout.completions)))
            (idle if may_skip and not any(t.advantage for t in own) else taught).extend(own)
        return taught, idle

    def _share(self, trajectories: Sequence[TrainingSample]) -> list[Batch]:
        budget, tree = self._learning.micro_batch_tokens, self.policy.why_plain is None
        costs = Costs.on(self._device.type, self.policy.model.get_output_embeddings().in_features)
        shard = pack(trajectories, dist.get_world_size(), budget, tree, costs)[dist.get_rank()]
        return [self.policy.batch(micro_batch or [_FILLER]) for micro_batch in shard]

    def _accumulate(self, batch: Batch, old: Tensor | None, kl_weight: float) -> Tensor:
        """Add a micro-batch's gradient. Gives its loss, and its sums of KL, entropy, gap and model tokens."""
        objective, reference = self._learning.objective, self._reference_logprobs(batch)
        logprobs, entropy = self._optimiser.engine(batch)
        old = logprobs.detach() if old is None else old
        losses = objective.loss(logprobs, old, batch.advantages, batch.sequences)
        if objective.mismatch_correction:
            losses = losses * truncated_importance_weight(old, batch.engine_logprobs)
        kl = torch.zeros_like(losses) if reference is None else kl_penalty(logprobs, reference)
        losses = losses + kl_weight * kl
        if self._learning.entropy:
            losses = losses - self._learning.entropy * entropy
        losses = losses * batch.weights
        if torch.is_grad_enabled():
            self._optimiser.backward(losses.sum())
        sums = torch.stack([losses, kl, entropy, (old - batch.engine_logprobs).abs()]).detach().sum(dim=1)
        return batch.weights.any() * torch.cat([sums, sums.new_tensor([batch.input_ids.numel()])])

    def _replay(self, batch: Batch, weight: float) -> Tensor:
        loss = -(self._optimiser.engine(batch, tempered=False)[0] * batch.weights).sum()
        self._optimiser.backward(weight * loss)
        return loss.detach()

    @torch.no_grad()
    def _logprobs(self, batch: Batch) -> Tensor:
        return self._optimiser.engine(batch)[0]

    @torch.no_grad()
    def _reference_logprobs(self, batch: Batch) -> Tensor | None:
        if self._adapter and self._learning.reference:
            with self._adapter.switched_off():
                return self._logprobs(batch)
        return self._reference(batch)[0] if self._reference else None

    def weights(self) -> Iterator[tuple[str, Tensor]]:
        """The whole `state_dict`, an adapter merged in, a tied head twice. Each is valid until the next."""
        return self._adapter.merged() if self._adapter else whole_weights(self.policy.model)

    def digest(self) -> str:
        """That of the weights, on rank 0. The other ranks only help to gather them."""
        return digest_of(named for named in self.weights() if dist.get_rank() == 0)

    def export(self, folder: Path) -> None:
        """Rank 0 writes a folder that `from_pretrained`, or PEFT, and vLLM load as it is."""
        if self._adapter:
            self._adapter.save(folder if dist.get_rank() == 0 else None)
            if dist.get_rank() == 0:
                self._source.tokenizer().save_pretrained(folder)
            return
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
        """Each rank writes files of other names into a folder of its own. Together they are the state."""
        self._optimiser.save(folder)

    def state_files(self, names: Sequence[str]) -> list[str]:
        """Of all the relative file names of a saved state, those that this rank must fetch. Maybe none."""
        return state_files(names)

    def load_state(self, folder: Path) -> None:
        """Go on from a state saved by any ranks at any stage. `folder` holds this rank's `state_files`.

        The KL reference stays the starting model.
        """
        self._optimiser.load(folder)

    def rest(self) -> None:
        """Give back the GPU memory that is only cached, for an engine on the same GPU that is to wake."""
        if self._device.type == "cuda":
            gc.collect()
            torch.cuda.empty_cache()
