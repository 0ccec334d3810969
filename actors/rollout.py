"""The rollout worker: an engine in an actor.

Ray imports this module in every actor that holds a worker's handle, so it does not import torch.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import ray

from actors.store import download
from sampling.engines.protocol import Sampling
from sampling.records.rollout import Prompt, Rollout

if TYPE_CHECKING:
    from sampling.engines.choice import EngineSpec


class RolloutWorker:
    def start(self, spec: "EngineSpec") -> None:
        """Not the constructor, so that a failure reaches the caller as itself and not as a dead actor."""
        self._spec = spec
        self._engine = spec.start()

    def generate(self, prompts: list[Prompt], seeds: list[int], sampling: Sampling) -> list[Rollout]:
        completions = self._engine.generate([prompt.token_ids for prompt in prompts], seeds, sampling)
        return list(map(Rollout, prompts, completions))

    def load_weights(self, buckets: list[ray.ObjectRef]) -> None:
        from actors.transfer import get_weights

        self._engine.load_weights(get_weights(buckets))

    def load_checkpoint(self, store: ray.actor.ActorHandle, step: int) -> None:
        with TemporaryDirectory() as folder:
            download(store, "checkpoints", step, Path(folder))
            self._engine.load_weights(self._spec.checkpoint_weights(folder))
