"""The rollout worker: an engine in an actor."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import ray
import torch

from actors.store import download
from actors.transfer import get_weights
from sampling.engines.choice import EngineSpec
from sampling.engines.protocol import Sampling
from sampling.models import compute_dtype
from sampling.records.rollout import Prompt, Rollout


class RolloutWorker:
    def start(self, spec: EngineSpec) -> None:
        """Not the constructor, so that a failure reaches the caller as itself and not as a dead actor."""
        self._spec = spec
        self._engine = spec.start()

    def generate(self, prompts: list[Prompt], seeds: list[int], sampling: Sampling) -> list[Rollout]:
        completions = self._engine.generate([prompt.token_ids for prompt in prompts], seeds, sampling)
        return list(map(Rollout, prompts, completions))

    def load_weights(self, buckets: list[ray.ObjectRef]) -> None:
        self._engine.load_weights(get_weights(buckets))

    def load_checkpoint(self, store: ray.actor.ActorHandle, step: int) -> None:
        with TemporaryDirectory() as folder:
            download(store, "checkpoints", step, Path(folder))
            # Through a model, because the files hold a tied head only once and the engine needs both.
            source = replace(self._spec.model, name=folder)
            model = source.load(compute_dtype(torch.device(self._spec.device)))
            self._engine.load_weights(model.state_dict().items())
