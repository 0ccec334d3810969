"""The learner of a `teach` job in an actor, with the engine that reads its panels."""

import os
import secrets
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from ray.actor import ActorHandle

from actors.model_files import ensure_local
from actors.store import deliver, download
from rl.config import ContinualConfig
from rl.continual.answers import Answers
from rl.continual.pupil import ContinualLearner
from sampling.checkpoints import scratch
from sampling.engines.choice import EngineSpec
from sampling.prompts import PromptStyle
from sampling.records.problem import Asked
from sampling.run.directory import Part
from sampling.run.example import Example, Expert, Learned
from sampling.run.manifest import Described
from sampling.run.topic import Topic
from sampling.types import Completion, Prompt, SamplingParams


class TeachingLearner:
    def start(
        self, spec: EngineSpec, teaching: ContinualConfig, style: PromptStyle, store: ActorHandle
    ) -> None:
        self._scratch, self._store = scratch.claim(f"learner-{os.getpid()}"), store
        spec = replace(spec, model=ensure_local(spec.model))
        engine = spec.start()
        self._pupil = ContinualLearner(spec.model, teaching, style, torch.device(spec.device))
        self._answers = Answers(self._pupil, engine)

    def base(self) -> Expert:
        return self._pupil.base

    def learn(self, example: Example, topic: Topic | None) -> Learned:
        return self._pupil.learn(example, topic)

    def losses(self, examples: Sequence[Example]) -> list[float]:
        return self._pupil.losses(examples)

    def experts(self, prompts: Sequence[Asked]) -> list[Expert]:
        return list(map(self._pupil.method.expert, prompts))

    def lessons(self) -> dict[str, str]:
        return self._pupil.method.lessons()

    def answers(self, expert: Expert, asked: Sequence[tuple[Prompt, SamplingParams]]) -> list[Completion]:
        return self._answers.give(expert, asked)

    def describe(self) -> tuple[str, list[Expert], int]:
        """Its digest, its open adapters and the number of trainable parameters."""
        method = self._pupil.method
        return method.digest(), method.experts(), method.trainable

    def save(self, step: int, parts: Sequence[Part]) -> tuple[str, dict[Part, dict[str, Described]]]:
        """Stage the parts in the store. Gives the token that they are under, and their files."""
        writers = {"checkpoints": self._pupil.method.export, "state": self._pupil.save_state}
        token = f"-{secrets.token_hex(4)}"
        with TemporaryDirectory(dir=self._scratch) as folder:
            for part in parts:
                (own := Path(folder, token, part)).mkdir(parents=True)
                writers[part](own)
            return token, deliver(self._store, Path(folder, token), parts, step, token)

    def restore(self, step: int) -> None:
        with TemporaryDirectory(dir=self._scratch) as folder:
            download(self._store, "state", step, Path(folder))
            self._pupil.load_state(Path(folder))
