"""A fixed bank of adapters, of which a stream of examples trains one at a time."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from rl.config import LoraSettings
from rl.continual.optimiser import Optimiser
from rl.learner.lora import Adapter
from sampling.records.errors import UsageError
from sampling.records.problem import Asked
from sampling.routing.layout import ROUTER, adapter_folder, adapter_name
from sampling.routing.router import WINDOW, Router
from sampling.run.example import Expert
from sampling.run.topic import Topic

# An adapter averages its updates, with the nth of them counting as n to this power. A skill improves to
# the end. Facts are known early, and after that their weights only wander.
_RECENCY_OF_SKILLS, _RECENCY_OF_FACTS = 7, 1
# The matrices that start at zero learn so much faster, as in LoRA+ (Hayou et al., 2024).
_QUICKER = 8


class Bank:
    """The model holds one working adapter. Each of the bank's is a running average of it while it was live.

    The router notices a turn in the stream a few examples late. So the bank remembers the live adapter as it
    was before each of the last updates, and gives it back bit for bit. With no `size` there is no router,
    and one adapter learns and answers everything.
    """

    def __init__(
        self,
        model: PreTrainedModel,
        lora: LoraSettings,
        size: int | None,
        lr: float,
        base: str,
        revision: str | None,
    ) -> None:
        self._model, self._adapter, self._base = model, Adapter(model, lora, revision), base
        down, up = ([own for name, own in model.named_parameters() if f".lora_{m}." in name] for m in "AB")
        trained = [*down, *up]
        self._working = torch.nn.utils.parameters_to_vector(trained).detach().float()
        for parameter, part in zip(trained, self._working.split([p.numel() for p in trained]), strict=True):
            parameter.data = part.view_as(parameter)
        self.optimiser = Optimiser((down, lr), (up, _QUICKER * lr))
        self._router = Router() if size else None
        self._kept = self._working.new_zeros(size or 1, len(self._working))
        self._updates: list[int] = []  # of each open adapter
        self._before = torch.zeros(WINDOW if size else 0, len(self._working))  # never on a GPU
        self._blank = self._working.to("cpu", copy=True)
        self._digests: dict[int, str] = {}

    @property
    def trainable(self) -> int:
        """The bank's parameters, and any of the model's own that have come unfrozen."""
        unfrozen = sum(own.numel() for own in self._model.parameters() if own.requires_grad)
        return self._kept.numel() + unfrozen - len(self._working)

    @property
    def _live(self) -> int:
        return self._router.live if self._router else 0

    def turn_to(self, prompt: Asked, topic: Topic | None) -> tuple[str | None, int]:
        """Get ready to learn this prompt. Gives the adapter's name, and how many updates were taken back."""
        if not self._router or not (turn := self._router.observe(prompt, topic)):
            self._updates = self._updates or [0]
            return adapter_name(self._live), 0
        if turn.adapter == len(self._kept):
            raise UsageError(f"All {turn.adapter} adapters are in use, and the examples call for another.")
        if undone := turn.prompts - 1:
            self._updates[turn.was] -= undone
            self._kept[turn.was] = self._before[self._updates[turn.was] % WINDOW]
            self._digests.pop(turn.was, None)
        if turn.is_new:  # the working adapter has begun to learn a skill, and carries on
            if topic or turn.was in self._router.topics.by_adapter:  # but no fact passes to another lesson
                self._working.copy_(self._blank)
                self.optimiser.reset()
            self._updates.append(0)
            self._kept[turn.adapter] = self._working
        else:
            self._working.copy_(self._kept[turn.adapter])
            self.optimiser.reset()
        self._updates[turn.adapter] += undone
        self._before[:] = self._kept[turn.adapter]
        return adapter_name(turn.adapter), undone

    def updated(self) -> None:
        live = self._live
        if self._router:
            self._before[self._updates[live] % WINDOW] = self._kept[live]
        self._updates[live] += 1
        is_facts = self._router and live in self._router.topics.by_adapter
        recency = _RECENCY_OF_FACTS if is_facts else _RECENCY_OF_SKILLS
        self._kept[live].lerp_(self._working, (recency + 1) / (recency + self._updates[live]))
        self._digests.pop(live, None)

    def expert(self, prompt: Asked) -> Expert:
        number = self._router.route(prompt) if self._router else 0 if self._updates else None
        return Expert(None, self._base) if number is None else self._expert(number)

    def experts(self) -> list[Expert]:
        return [self._expert(number) for number in range(len(self._updates))]

    def lessons(self) -> dict[str, str]:
        return self._router.lessons() if self._router else {}

    def digest(self) -> str:
        if not self._router:
            return self.expert("").digest
        return hashlib.sha256(self._described().encode()).hexdigest()

    @contextmanager
    def acting_as(self, expert: Expert) -> Iterator[None]:
        working, numbers = self._working.clone(), {own: n for n, own in enumerate(self.experts())}
        self._working[:] = self._kept[numbers[expert]] if expert.adapter else 0
        try:
            yield
        finally:
            self._working.copy_(working)

    def weights(self, expert: Expert) -> Iterator[tuple[str, Tensor]]:
        with self.acting_as(expert):
            yield from self._adapter.merged()

    def export(self, folder: Path) -> None:
        for expert in self.experts():
            with self.acting_as(expert):
                self._adapter.save(folder / adapter_folder(str(expert.adapter)) if self._router else folder)
        if self._router:
            (folder / ROUTER).write_text(self._described())

    def state(self) -> dict[str, Any]:
        kept, router = self._kept[: len(self._updates)].clone(), self._router and self._router.state()
        tensors = {"working": self._working, "kept": kept, "before": self._before}
        return {**tensors, "updates": self._updates, "router": json.dumps(router)}

    def restore(self, state: dict[str, Any]) -> None:
        self._updates, self._digests = state["updates"], {}
        self._working.copy_(state["working"])
        self._kept[: len(self._updates)] = state["kept"]
        self._before.copy_(state["before"])
        self._router = self._router and Router.restored(json.loads(state["router"]))

    def _expert(self, number: int) -> Expert:
        if number not in self._digests:
            digest = hashlib.sha256(self._base.encode())
            digest.update(self._kept[number].cpu().numpy().data)
            self._digests[number] = digest.hexdigest()
        return Expert(adapter_name(number), self._digests[number])

    def _described(self) -> str:
        assert self._router
        adapters = {expert.adapter: expert.digest for expert in self.experts()}
        return json.dumps({"adapters": adapters, **self._router.state(resumable=False)})
