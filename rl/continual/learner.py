"""The continual learner: supervised fine-tuning on a stream, with one update for each example as it comes.

It is not told which task an example belongs to. What it trains is an `AdapterBank`, or, as the baseline
that forgets, all the model's weights.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from rl.algorithms.algorithm import SFT, TrainingSample
from rl.config import ContinualConfig
from rl.continual.bank import AdapterBank
from rl.continual.optimiser import WarmupAdam
from rl.learner.batching import depth_first
from rl.learner.policy import Policy
from sampling.checkpoints.files import tensors_digest
from sampling.demonstrations import example_demonstrations
from sampling.models import ModelSource, compute_dtype
from sampling.prompts import PromptStyle
from sampling.records.problem import TextOrChat
from sampling.records.teaching import RoutedWeights, TeachingExample, TeachMetrics, Topic
from sampling.tokenizer import Tokenizer

_STATE_FILE = "pupil.pt"  # the name is part of the run format


class ContinualLearner:
    """Learns examples one at a time, in one process.

    `method` holds the trained weights and chooses those that answer a prompt. `base` is the starting model.
    """

    def __init__(
        self, source: ModelSource, config: ContinualConfig, style: PromptStyle, device: torch.device
    ) -> None:
        self._style, self._tokenizer = style, Tokenizer(source)
        # An update of one example is too small for bf16 to hold, so whatever is trained is in fp32.
        model = source.load(compute_dtype(device) if config.lora else torch.float32).to(device)
        self.base = RoutedWeights(None, tensors_digest(model.state_dict().items()))
        self._policy = Policy(model, temperature=1.0)
        self.method: AdapterBank | FullFineTune
        if config.lora:
            revision = source.args.get("revision")
            self.method = AdapterBank(
                model, config.lora, config.adapters, config.lr, self.base.digest, revision
            )
        else:
            self.method = FullFineTune(model, source, config.lr, self.base.digest)
        self._cached_losses: dict[TeachingExample, tuple[RoutedWeights, float]] = {}

    def learn(self, example: TeachingExample, topic: Topic | None = None) -> TeachMetrics:
        """Make one update, on the mean cross-entropy of the reply and its stop token.

        A `topic` comes with the first example of a lesson of facts, which gets an adapter to itself.
        """
        adapter, undone = self.method.before_update(example.prompt, topic)
        [sample] = self._training_samples([example])
        logprobs, _ = self._policy(self._policy.batch([sample]))
        loss = -logprobs.mean()
        loss.backward()
        grad_norm = self.method.optimiser.step()
        self.method.after_update()
        return TeachMetrics(loss.item(), grad_norm, len(logprobs), len(sample.tokens), adapter, undone)

    @torch.no_grad()
    def losses(self, examples: Sequence[TeachingExample]) -> list[float]:
        """Return each example's mean cross-entropy under the weights that would answer its prompt.

        A loss is computed again only when those weights have changed.
        """
        stale: dict[RoutedWeights, list[TeachingExample]] = defaultdict(list)
        for example in examples:
            expert = self.method.route(example.prompt)
            if example not in self._cached_losses or self._cached_losses[example][0] != expert:
                stale[expert].append(example)
        for expert, routed in stale.items():
            for example, loss in zip(routed, self._losses_under(expert, routed), strict=True):
                self._cached_losses[example] = expert, loss
        return [self._cached_losses[example][1] for example in examples]

    def save_state(self, folder: Path) -> None:
        """Write all that an exact resume needs: the trained weights, the router and the optimiser."""
        state = {"method": self.method.state_dict(), "optimiser": self.method.optimiser.state_dict()}
        with (folder / _STATE_FILE).open("wb") as file:  # given a path, torch hides that the disk is full
            torch.save(state, file)

    def load_state(self, folder: Path) -> None:
        """Resume from what `save_state` wrote."""
        state = torch.load(folder / _STATE_FILE, map_location="cpu")
        self.method.load_state_dict(state["method"])
        self.method.optimiser.load_state_dict(state["optimiser"])

    def _losses_under(self, expert: RoutedWeights, examples: Sequence[TeachingExample]) -> list[float]:
        """Return each example's mean cross-entropy under one expert, from a single forward pass."""
        samples = self._training_samples(examples)
        ordered = depth_first(samples)
        batch = self._policy.batch(ordered)
        with self.method.acting_as(expert):
            logprobs, _ = self._policy(batch)
        sequence_id = {id(sample): index for index, sample in enumerate(ordered)}
        return [-logprobs[batch.sequence_ids == sequence_id[id(sample)]].mean().item() for sample in samples]

    def _training_samples(self, examples: Sequence[TeachingExample]) -> list[TrainingSample]:
        return SFT.annotate(example_demonstrations(examples, self._style, self._tokenizer))


class FullFineTune:
    """The baseline that trains all of a model's weights. It has the same methods as an `AdapterBank`."""

    def __init__(self, model: PreTrainedModel, source: ModelSource, lr: float, base_digest: str) -> None:
        self._model, self._source = model, source
        self._digest: str | None = base_digest
        self.optimiser = WarmupAdam((list(model.parameters()), lr))
        self.trainable_parameters = model.num_parameters()

    def before_update(self, prompt: TextOrChat, topic: Topic | None) -> tuple[str | None, int]:
        """Report that no adapter will learn the prompt, and that no update was undone."""
        return None, 0

    def after_update(self) -> None:
        """Forget the digest, since the weights have changed."""
        self._digest = None

    def route(self, prompt: TextOrChat) -> RoutedWeights:
        """Return the current weights, which answer every prompt."""
        return RoutedWeights(None, self.digest())

    def experts(self) -> list[RoutedWeights]:
        """Return the adapters in use, of which there are none."""
        return []

    def lessons(self) -> dict[str, str]:
        """Return the lessons that have an adapter to themselves, of which there are none."""
        return {}

    def digest(self) -> str:
        """Return the SHA-256 of the weights, which is computed at most once between updates."""
        self._digest = self._digest or tensors_digest(self._model.state_dict().items())
        return self._digest

    def acting_as(self, expert: RoutedWeights) -> AbstractContextManager[None]:
        """Return a context that does nothing, since the model already has the weights that answer."""
        return nullcontext()

    def weights(self, expert: RoutedWeights) -> Iterator[tuple[str, Tensor]]:
        """Yield the current `state_dict`, or for any other expert the starting model's, loaded afresh."""
        model = self._model if expert.digest == self.digest() else self._source.load(self._model.dtype)
        return iter(model.state_dict().items())

    def export(self, folder: Path) -> None:
        """Write a checkpoint that `from_pretrained` loads."""
        self._source.save(self._model, self._model.state_dict(), folder)

    def state_dict(self) -> dict[str, Any]:
        """Return what a resume needs, apart from the optimiser's state."""
        return self._model.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what `state_dict` returned."""
        self._model.load_state_dict(state)
        self._digest = None
