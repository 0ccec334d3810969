"""The rollout worker: an engine in an actor.

Ray imports this module in every actor that holds a worker's handle, so it does not import torch.
"""

import os
from dataclasses import replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import ray

from actors.model_files import ensure_local
from actors.store import download
from actors.weight_sync import Receiver
from sampling.checkpoints import scratch
from sampling.checkpoints.steps import saved_in
from sampling.engines.feed import Weights
from sampling.engines.protocol import generate
from sampling.likelihood import choose_options
from sampling.types import Prompt, SamplingParams, TrajectoryGroup

if TYPE_CHECKING:
    from actors.weight_sync.link import Address
    from sampling.engines.choice import EngineSpec


class RolloutWorker(Receiver):
    def start(self, spec: "EngineSpec") -> None:
        """Not the constructor, so that a failure reaches the caller as itself and not as a dead actor."""
        self._spec = replace(spec, model=ensure_local(spec.model))
        self._engine = self._spec.start()

    def generate(
        self, prompts: list[Prompt], seeds: list[int], sampling: SamplingParams, grade: ray.actor.ActorMethod
    ) -> tuple[list[TrajectoryGroup], None]:
        """Return graded rollouts, and a second result that the driver can await without fetching them."""
        if prompts[0].options:
            answers = zip(prompts, choose_options(self._engine, prompts), strict=True)
            rollouts = ray.get(
                grade.remote([TrajectoryGroup.single_turn(prompt, (answer,)) for prompt, answer in answers])
            )
        else:
            rollouts = self._sampled(prompts, seeds, sampling, grade)
        return rollouts, None

    def begin_receiving(self, device: str) -> "tuple[str | None, Address | None]":
        self.sleep()  # on a shared GPU, the new weights need the room that the KV cache has
        return super().begin_receiving(device)

    def sleep(self) -> None:
        self._engine.sleep()

    def load_checkpoint(self, store: ray.actor.ActorHandle, step: int) -> None:
        from sampling.checkpoints.bases import recorded_model
        from sampling.checkpoints.weights import read_weights

        with TemporaryDirectory(dir=scratch.claim(f"engine-{os.getpid()}")) as folder:
            download(store, "checkpoints", step, Path(folder))
            model, saved = self._spec.model, saved_in(Path(folder))
            if saved.layout == "adapter":
                saved = replace(saved, base=recorded_model(model.name, model.args.get("revision")))
            self._engine.load_weights(read_weights(saved, folder, self._spec.dtype, model.hub_args))

    def _load(self, weights: Weights) -> None:
        self._engine.load_weights(weights)

    def _sampled(
        self, prompts: list[Prompt], seeds: list[int], sampling: SamplingParams, grade: ray.actor.ActorMethod
    ) -> list[TrajectoryGroup]:
        """Each goes to the grader as it finishes, while the others are generated."""
        places: list[int] = []
        grading = []
        for finished in generate(self._engine, [prompt.token_ids for prompt in prompts], seeds, sampling):
            places += finished
            grading.append(
                grade.remote(
                    [TrajectoryGroup.single_turn(prompts[place], own) for place, own in finished.items()]
                )
            )
        graded = dict(zip(places, chain.from_iterable(ray.get(grading)), strict=True))
        return [graded[place] for place in range(len(prompts))]


class EvaluationWorker(RolloutWorker):
    """One that only evaluates, under a name of its own in Ray's lists and logs."""
