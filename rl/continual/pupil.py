"""A model that learns from each example as it comes, and is told nothing else."""

from collections.abc import Sequence
from pathlib import Path

import torch

from rl.algorithms.methods import SFT
from rl.config import ContinualConfig
from rl.continual.bank import Bank
from rl.continual.whole import WholeModel
from rl.learner.batching import TrainingSample, depth_first
from rl.learner.policy import Policy
from sampling.checkpoints.digests import digest_of
from sampling.demonstrations import worked
from sampling.models import ModelSource, compute_dtype
from sampling.prompts import PromptStyle
from sampling.run.example import Example, Expert, Learned
from sampling.run.topic import Topic
from sampling.tokenizer import Tokenizer

_STATE = "pupil.pt"


class ContinualLearner:
    def __init__(
        self, source: ModelSource, teaching: ContinualConfig, style: PromptStyle, device: torch.device
    ) -> None:
        self._style, self._tokenizer = style, Tokenizer(source)
        # An update of one example is too small for bf16 to hold, so what is trained is in fp32.
        model = source.load(compute_dtype(device) if teaching.lora else torch.float32).to(device)
        self.base = Expert(None, digest_of(model.state_dict().items()))
        self._policy = Policy(model, temperature=1.0)
        self.method: Bank | WholeModel
        if teaching.lora:
            revision = source.args.get("revision")
            self.method = Bank(
                model, teaching.lora, teaching.adapters, teaching.lr, self.base.digest, revision
            )
        else:
            self.method = WholeModel(model, source, teaching.lr, self.base.digest)
        self._losses: dict[Example, tuple[Expert, float]] = {}

    def learn(self, example: Example, topic: Topic | None = None) -> Learned:
        """One update, on the mean cross-entropy of the reply and its end. A `topic` opens a lesson."""
        adapter, undone = self.method.turn_to(example.prompt, topic)
        [trajectory] = self._trajectories([example])
        logprobs, _ = self._policy(self._policy.batch([trajectory]))
        (loss := -logprobs.mean()).backward()
        norm = self.method.optimiser.step()
        self.method.updated()
        return Learned(loss.item(), norm, len(logprobs), len(trajectory.token_ids), adapter, undone)

    @torch.no_grad()
    def losses(self, examples: Sequence[Example]) -> list[float]:
        """Each one's, under the weights that would answer it. It is computed again only if those change."""
        stale: dict[Expert, list[Example]] = {}
        for example in examples:
            expert = self.method.expert(example.prompt)
            if self._losses.get(example, [None])[0] != expert:
                stale.setdefault(expert, []).append(example)
        for expert, own in stale.items():
            trajectories = self._trajectories(own)
            owners = {id(trajectory): example for trajectory, example in zip(trajectories, own, strict=True)}
            batch = self._policy.batch(ordered := depth_first(trajectories))
            with self.method.acting_as(expert):
                logprobs, _ = self._policy(batch)
            for place, trajectory in enumerate(ordered):
                loss = -logprobs[batch.sequences == place].mean().item()
                self._losses[owners[id(trajectory)]] = expert, loss
        return [self._losses[example][1] for example in examples]

    def save_state(self, folder: Path) -> None:
        state = {"method": self.method.state(), "optimiser": self.method.optimiser.state()}
        with (folder / _STATE).open("wb") as file:  # given a path, torch hides that the disk is full
            torch.save(state, file)

    def load_state(self, folder: Path) -> None:
        state = torch.load(folder / _STATE, map_location="cpu")
        self.method.restore(state["method"])
        self.method.optimiser.restore(state["optimiser"])

    def _trajectories(self, examples: Sequence[Example]) -> list[TrainingSample]:
        return SFT.trajectories(worked(examples, self._style, self._tokenizer))
