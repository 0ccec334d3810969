"""The one actor of a `teach` job: a learner, with the engine that answers its panels beside it."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from ray.actor import ActorHandle

from actors.engine_worker import EngineWorker
from actors.model_files import ensure_local
from actors.store import Snapshot, download, write_snapshot
from rl.config import ContinualConfig
from rl.continual.learner import ContinualLearner
from sampling.checkpoints import scratch
from sampling.engines.choice import EngineSpec
from sampling.engines.protocol import Weights
from sampling.engines.scheduler import EngineScheduler
from sampling.prompts import PromptStyle
from sampling.records.problem import TextOrChat
from sampling.records.teaching import RoutedWeights, TeachingExample, TeachMetrics, Topic
from sampling.run.directory import Part


class TeachingLearner(EngineWorker):
    """Learns from one example at a time. To the engine pool it serves each adapter, by its digest."""

    def start(self, spec: EngineSpec, config: ContinualConfig, style: PromptStyle) -> None:
        """Load the starting model, once for the engine and once for the learner."""
        self._scratch = scratch.claim(f"learner-{os.getpid()}")
        spec = replace(spec, model=ensure_local(spec.model))
        engine = spec.start()
        self._learner = ContinualLearner(spec.model, config, style, torch.device(spec.device))
        self._scheduler = EngineScheduler(engine, self._learner.base.digest, self._weights)

    def base(self) -> RoutedWeights:
        """Return the starting model, which answers whatever no adapter does."""
        return self._learner.base

    def learn(self, example: TeachingExample, topic: Topic | None) -> TeachMetrics:
        """Make one update. A `topic` opens a lesson of facts."""
        return self._learner.learn(example, topic)

    def losses(self, examples: Sequence[TeachingExample]) -> list[float]:
        """Return each example's loss, under the weights that would answer it."""
        return self._learner.losses(examples)

    def route(self, prompts: Sequence[TextOrChat]) -> list[RoutedWeights]:
        """Return the weights that the router chooses for each prompt."""
        return list(map(self._learner.method.route, prompts))

    def lessons(self) -> dict[str, str]:
        """Return the name of the lesson that each adapter holds, where that is known."""
        return self._learner.method.lessons()

    def digest(self) -> str:
        """Return the digest of all that has been learned."""
        return self._learner.method.digest()

    def describe(self) -> tuple[list[RoutedWeights], int]:
        """Return the adapters in use, and the number of trainable parameters."""
        return self._learner.method.experts(), self._learner.method.trainable_parameters

    def snapshot(self, parts: Sequence[Part], token: str) -> Snapshot:
        """Write a checkpoint, or the training state, to this node's disk."""
        writers = {"checkpoints": self._learner.method.export, "state": self._learner.save_state}
        return write_snapshot(self._scratch / token, {part: writers[part] for part in parts})

    def restore(self, store: ActorHandle, step: int) -> None:
        """Load the training state that was saved at `step`."""
        with TemporaryDirectory(dir=self._scratch) as folder:
            download(store, "state", step, Path(folder))
            self._learner.load_state(Path(folder))

    def _weights(self, digest: str) -> Weights:
        adapters = {expert.digest: expert for expert in self._learner.method.experts()}
        return self._learner.method.weights(adapters.get(digest, RoutedWeights(None, digest)))
