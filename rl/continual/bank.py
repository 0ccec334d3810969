"""A fixed-size bank of LoRA adapters, which learns a stream of tasks without forgetting the earlier ones.

A router watches the prompts, notices when the task changes, and says which adapter is *live*: the one
that the stream is training. The others are frozen. The same router picks the adapter that answers a prompt.
"""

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
from rl.continual.optimiser import WarmupAdam
from rl.learner.lora import LoraAdapter
from sampling.records.errors import UsageError
from sampling.records.problem import TextOrChat
from sampling.records.teaching import RoutedWeights, Topic
from sampling.routing.router import ROUTER_FILE, WINDOW, Router, adapter_folder, adapter_name

# An adapter is an average over its updates, in which the nth counts as n to this power. A skill improves
# to the end. Facts are known early, and after that their weights only wander.
_RECENCY_OF_SKILLS, _RECENCY_OF_FACTS = 7, 1
# LoRA's B matrices, which start at zero, learn so many times faster, as in LoRA+ (Hayou et al., 2024).
_LORA_B_LR_RATIO = 8


class AdapterBank:
    """`size` adapters, each the running average of the model's one working adapter while it was live.

    The router notices a change of task a few examples late. So the bank remembers the live adapter as it
    was before each of its last updates, and undoes the stray ones bit for bit. With no `size` there is no
    router, and one adapter learns and answers everything.
    """

    def __init__(
        self,
        model: PreTrainedModel,
        lora: LoraSettings,
        size: int | None,
        lr: float,
        base_digest: str,
        revision: str | None,
    ) -> None:
        self._model, self._base_digest = model, base_digest
        self._adapter = LoraAdapter(model, lora, revision)
        lora_a = [weight for name, weight in model.named_parameters() if ".lora_A." in name]
        lora_b = [weight for name, weight in model.named_parameters() if ".lora_B." in name]
        trained = [*lora_a, *lora_b]
        # The working adapter's parameters become views of one fp32 vector, so one copy swaps them all.
        self._working = torch.nn.utils.parameters_to_vector(trained).detach().float()
        parts = self._working.split([parameter.numel() for parameter in trained])
        for parameter, part in zip(trained, parts, strict=True):
            parameter.data = part.view_as(parameter)
        self.optimiser = WarmupAdam((lora_a, lr), (lora_b, _LORA_B_LR_RATIO * lr))

        self._router = Router() if size else None
        self._averages = self._working.new_zeros(size or 1, len(self._working))  # a row for each adapter
        self._update_counts: list[int] = []  # of each adapter in use
        # A ring buffer, never on a GPU: the live adapter before its update n is in row n % WINDOW.
        self._history = torch.zeros(WINDOW if size else 0, len(self._working))
        self._untrained = self._working.to("cpu", copy=True)
        self._digests: dict[int, str] = {}

    @property
    def trainable_parameters(self) -> int:
        """The number of parameters in the whole bank, plus any of the model's own that are not frozen."""
        unfrozen = sum(weight.numel() for weight in self._model.parameters() if weight.requires_grad)
        return self._averages.numel() + unfrozen - len(self._working)

    @property
    def _live(self) -> int:
        return self._router.live if self._router else 0

    def before_update(self, prompt: TextOrChat, topic: Topic | None) -> tuple[str | None, int]:
        """Show the router the next prompt to be learned, and switch adapters if the task has changed.

        Returns the name of the adapter that will learn it, and how many updates of the previous adapter
        were undone because they belonged to the new task.
        """
        change = self._router.observe(prompt, topic) if self._router else None
        if change is None:
            self._update_counts = self._update_counts or [0]
            return adapter_name(self._live), 0
        previous, live = change.previous, change.adapter
        if live == len(self._averages):
            raise UsageError(f"All {live} adapters are in use, and the examples call for another.")

        undone = change.prompts - 1
        if undone:
            self._update_counts[previous] -= undone
            self._averages[previous] = self._history[self._update_counts[previous] % WINDOW]
            self._digests.pop(previous, None)
        if change.is_new:
            # The working adapter has begun to learn the new skill, and carries on. But a lesson of facts
            # starts from nothing, and passes nothing on.
            if topic or self._holds_facts(previous):
                self._restart_from(self._untrained)
            self._update_counts.append(0)
            self._averages[live] = self._working
        else:
            self._restart_from(self._averages[live])
        self._update_counts[live] += undone
        self._history[:] = self._averages[live]
        return adapter_name(live), undone

    def after_update(self) -> None:
        """Fold the working adapter, which the optimiser has just stepped, into the live one's average."""
        live = self._live
        if self._router:
            self._history[self._update_counts[live] % WINDOW] = self._averages[live]
        self._update_counts[live] += 1
        recency = _RECENCY_OF_FACTS if self._holds_facts(live) else _RECENCY_OF_SKILLS
        self._averages[live].lerp_(self._working, (recency + 1) / (recency + self._update_counts[live]))
        self._digests.pop(live, None)

    def route(self, prompt: TextOrChat) -> RoutedWeights:
        """Return the weights that should answer a prompt: one of the adapters, or the base model."""
        lone_adapter = 0 if self._update_counts else None
        index = self._router.route(prompt) if self._router else lone_adapter
        return RoutedWeights(None, self._base_digest) if index is None else self._expert_at(index)

    def experts(self) -> list[RoutedWeights]:
        """Return the adapters that are in use, in the order in which they were first trained."""
        return [self._expert_at(index) for index in range(len(self._update_counts))]

    def lessons(self) -> dict[str, str]:
        """Return the name of each lesson of facts, by the name of the adapter that holds it."""
        return self._router.lessons() if self._router else {}

    def digest(self) -> str:
        """Return a SHA-256 of all that decides an answer: the base model, the adapters and the router."""
        if not self._router:
            return self.route("").digest
        return hashlib.sha256(self._router_json().encode()).hexdigest()

    @contextmanager
    def acting_as(self, expert: RoutedWeights) -> Iterator[None]:
        """Give the model an expert's weights for the length of the context, and then the working ones."""
        working = self._working.clone()
        self._working[:] = self._averages[self.experts().index(expert)] if expert.adapter else 0
        try:
            yield
        finally:
            self._working.copy_(working)

    def weights(self, expert: RoutedWeights) -> Iterator[tuple[str, Tensor]]:
        """Yield the model's `state_dict` with an expert merged in. Iterate to the end before training on."""
        with self.acting_as(expert):
            yield from self._adapter.merged()

    def export(self, folder: Path) -> None:
        """Write the router, and a PEFT folder for each adapter. A lone adapter goes in `folder` itself."""
        for expert in self.experts():
            with self.acting_as(expert):
                self._adapter.save(folder / adapter_folder(str(expert.adapter)) if self._router else folder)
        if self._router:
            (folder / ROUTER_FILE).write_text(self._router_json())

    def state_dict(self) -> dict[str, Any]:
        """Return what a resume needs, apart from the optimiser's state. The keys are a file format."""
        return {
            "working": self._working,
            "kept": self._averages[: len(self._update_counts)].clone(),
            "before": self._history,
            "updates": self._update_counts,
            "router": json.dumps(self._router.state() if self._router else None),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what `state_dict` returned."""
        self._update_counts, self._digests = state["updates"], {}
        self._working.copy_(state["working"])
        self._averages[: len(self._update_counts)] = state["kept"]
        self._history.copy_(state["before"])
        if self._router:
            self._router = Router.restored(json.loads(state["router"]))

    def _holds_facts(self, index: int) -> bool:
        return self._router is not None and index in self._router.topics.by_adapter

    def _restart_from(self, weights: Tensor) -> None:
        self._working.copy_(weights)
        self.optimiser.reset()

    def _expert_at(self, index: int) -> RoutedWeights:
        if index not in self._digests:
            digest = hashlib.sha256(self._base_digest.encode())
            digest.update(self._averages[index].cpu().numpy().data)
            self._digests[index] = digest.hexdigest()
        return RoutedWeights(adapter_name(index), self._digests[index])

    def _router_json(self) -> str:
        """Return the text of a checkpoint's router file, which also has each adapter's digest."""
        assert self._router
        adapters = {expert.adapter: expert.digest for expert in self.experts()}
        return json.dumps({"adapters": adapters, **self._router.state(resumable=False)})
