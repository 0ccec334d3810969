"""One live engine for many checkpoints: adapters share its batches, and whole weights take turns."""

import time
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from operator import attrgetter
from typing import Any

import torch

from sampling.checkpoints.saved import SavedModel
from sampling.checkpoints.swapping import engine_key
from sampling.checkpoints.weights import read_weights
from sampling.engines.choice import EngineSpec
from sampling.models import ModelSource
from sampling.types import Completion, GenerationRequest


@dataclass(frozen=True)
class ModelGroup:
    """Models that one engine can serve, by digest: whole weights, or one base with its `adapters`."""

    models: Mapping[str, SavedModel]
    adapters: frozenset[str]
    model_args: Mapping[str, Any]

    @property
    def first(self) -> SavedModel:
        """The weights that the engine starts with."""
        saved = next(iter(self.models.values()))
        return saved.base or saved

    @property
    def source(self) -> ModelSource:
        saved = next(iter(self.models.values()))
        arguments = saved.loading_args(self.model_args)
        return ModelSource(saved.architecture, arguments, saved.tokenizer, self.first.layout != "fsdp")


def group_models(models: Iterable[SavedModel], model_args: Mapping[str, Any]) -> list[ModelGroup]:
    """As few engines as these models need."""
    distinct = {saved.digest: saved for saved in models}
    keys = {digest: engine_key(saved, model_args) for digest, saved in distinct.items()}
    # Digests are cached, and travel with their models to nodes that could not compute them.
    firsts = {digest: (saved.base or saved).digest for digest, saved in distinct.items()}
    bases = {
        digest: firsts[digest]
        for digest, saved in distinct.items()
        if saved.base and saved.layout == "adapter" and not saved.merge_because
    }
    with_adapters = {(keys[digest], base) for digest, base in bases.items()}
    groups: dict[Hashable, dict[str, SavedModel]] = {}
    for digest, saved in distinct.items():
        key = keys[digest], bases.get(digest, digest)
        groups.setdefault(key if key in with_adapters else keys[digest], {})[digest] = saved
    return [ModelGroup(own, frozenset(own.keys() & bases.keys()), model_args) for own in groups.values()]


@dataclass(frozen=True)
class News:
    """What a while of work gave: finished draws, and the text so far of those that are being watched."""

    finished: dict[int, Completion]
    texts: dict[int, str]
    unfinished: int


class SharedEngine:
    """Weights get their turns in the order asked for, and each turn takes all the draws that wait for it.

    Weights that are asked for a second time stay in main memory, up to `resident_bytes` of them.
    `locate` gives a model's folder on this node, and is asked only when that model is first needed.
    """

    def __init__(
        self,
        spec: EngineSpec,
        kin: ModelGroup,
        resident_bytes: int = 0,
        locate: Callable[[SavedModel], str] = attrgetter("location"),
    ) -> None:
        ranks = tuple(kin.models[digest].rank or 1 for digest in kin.adapters)
        self._engine = replace(spec, adapter_ranks=ranks).start()
        self._kin, self._dtype, self._room = kin, spec.dtype, resident_bytes
        self._model, self._locate = spec.model, cache(locate)
        self._held = kin.first.digest if spec.model.has_weights else None
        self._waiting: dict[str, dict[int, GenerationRequest]] = {}
        self._running: set[int] = set()
        self._read: set[str] = set()
        self._resident: dict[str, list[tuple[str, torch.Tensor]]] = {}

    def advance(
        self,
        new: Sequence[tuple[str, GenerationRequest]],
        cancelled: Sequence[int],
        watched: Sequence[int],
        seconds: float,
    ) -> News:
        """Take on `new` draws, each with its model's digest, and work for about so many seconds."""
        for digest, draw in sorted(new, key=lambda pair: pair[0] != self._held):
            if digest in self._kin.adapters:
                digest, draw = (
                    self._kin.first.digest,
                    replace(draw, adapter=self._locate(self._kin.models[digest])),
                )
            self._waiting.setdefault(digest, {})[draw.id] = draw
        if cancelled:
            self._cancel(set(cancelled))

        finished: dict[int, Completion] = {}
        deadline = time.monotonic() + seconds
        # What has finished is handed over before a swap, which may take long.
        while self._running or (self._waiting and not finished):
            self._admit()
            finished |= (newly := self._engine.step())
            self._running -= newly.keys()
            if time.monotonic() >= deadline:
                break
        texts = {id_: self._engine.text_so_far(id_) for id_ in watched if id_ in self._running}
        return News(finished, texts, len(self._running) + sum(map(len, self._waiting.values())))

    def _cancel(self, ids: set[int]) -> None:
        self._engine.cancel(list(ids & self._running))
        self._running -= ids
        left = {key: {i: own[i] for i in own if i not in ids} for key, own in self._waiting.items()}
        self._waiting = {key: own for key, own in left.items() if own}

    def _admit(self) -> None:
        """Latecomers join the running turn only while no other weights are waiting."""
        if self._running and self._waiting.keys() != {self._held}:
            return
        digest = next(iter(self._waiting))
        if digest != self._held:
            self._held = None
            self._engine.load_weights(self._weights(digest))
            self._held = digest
        draws = self._waiting.pop(digest)
        self._engine.add(list(draws.values()))
        self._running |= draws.keys()

    def _weights(self, digest: str) -> Iterable[tuple[str, torch.Tensor]]:
        if digest in self._resident:
            return self._resident[digest]
        saved = self._kin.models.get(digest, self._kin.first)
        base_folder = self._locate(saved.base) if saved.base else None
        weights = read_weights(saved, self._locate(saved), self._dtype, self._kin.model_args, base_folder)
        if digest not in self._read or not self._room:
            self._read.add(digest)
            return weights
        if (size := self._model.skeleton().num_parameters() * self._dtype.itemsize) > self._room:
            return weights
        self._room -= size
        return self._resident.setdefault(digest, list(weights))
