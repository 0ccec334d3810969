"""The baseline that fine-tunes all of a model's weights, with the same methods as a `Bank`."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from torch import Tensor
from transformers import PreTrainedModel

from rl.continual.optimiser import Optimiser
from sampling.checkpoints.digests import digest_of
from sampling.models import ModelSource
from sampling.records.problem import Asked
from sampling.run.example import Expert
from sampling.run.topic import Topic


class WholeModel:
    def __init__(self, model: PreTrainedModel, source: ModelSource, lr: float, base: str) -> None:
        self._model, self._source = model, source
        self._digest: str | None = base
        self.optimiser = Optimiser((list(model.parameters()), lr))
        self.trainable = model.num_parameters()

    def turn_to(self, prompt: Asked, topic: Topic | None) -> tuple[str | None, int]:
        return None, 0

    def updated(self) -> None:
        self._digest = None

    def expert(self, prompt: Asked) -> Expert:
        return Expert(None, self.digest())

    def experts(self) -> list[Expert]:
        return []

    def lessons(self) -> dict[str, str]:
        return {}

    def digest(self) -> str:
        self._digest = self._digest or digest_of(self._model.state_dict().items())
        return self._digest

    def acting_as(self, expert: Expert) -> AbstractContextManager[None]:
        return nullcontext()

    def weights(self, expert: Expert) -> Iterator[tuple[str, Tensor]]:
        model = self._model if expert.digest == self.digest() else self._source.load(self._model.dtype)
        return iter(model.state_dict().items())

    def export(self, folder: Path) -> None:
        self._source.save(self._model, self._model.state_dict(), folder)

    def state(self) -> dict[str, Any]:
        return self._model.state_dict()

    def restore(self, state: dict[str, Any]) -> None:
        self._model.load_state_dict(state)
        self._digest = None
