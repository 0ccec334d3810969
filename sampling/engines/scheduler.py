"""Feeding one engine with requests that keep arriving, for one model or for several that take turns."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from sampling.engines.protocol import Engine, Weights
from sampling.types import Completion, GenerationRequest

# In place of a digest: whichever weights the engine was last given, as in training.
POLICY = "policy"


@dataclass(frozen=True)
class EngineOutput:
    """What a spell of work gave: finished requests, and the text so far of those being streamed, by id."""

    finished: dict[int, Completion]
    partial_texts: dict[int, str]
    unfinished: int


class EngineScheduler:
    """Gives models their turns in the order asked for. A turn takes all the requests that wait for it.

    Models are known by their digests. The engine holds `loaded`, and `read_weights` returns any other.
    `base_and_adapter` says which weights serve a model, and with which LoRA folder on top of them.
    """

    def __init__(
        self,
        engine: Engine,
        loaded: str | None = POLICY,
        read_weights: Callable[[str], Weights] | None = None,
        base_and_adapter: Callable[[str], tuple[str, str | None]] = lambda digest: (digest, None),
    ) -> None:
        self.engine, self._loaded = engine, loaded
        self._read_weights, self._base_and_adapter = read_weights, base_and_adapter
        self._waiting: dict[str, dict[int, GenerationRequest]] = {}
        self._running: set[int] = set()

    def advance(
        self,
        new: Sequence[tuple[str, GenerationRequest]],
        cancelled: Collection[int],
        streamed: Collection[int],
        seconds: float,
    ) -> EngineOutput:
        """Take on `new` requests, each with its model's digest, and generate for about so many seconds."""
        for digest, request in sorted(new, key=lambda pair: pair[0] != self._loaded):
            base, adapter = self._base_and_adapter(digest)
            with_adapter = replace(request, adapter=adapter) if adapter else request
            self._waiting.setdefault(base, {})[request.id] = with_adapter
        if cancelled:
            self._cancel(set(cancelled))

        finished: dict[int, Completion] = {}
        deadline = time.monotonic() + seconds
        # What has finished is handed over before the weights are swapped, which may take long.
        while self._running or (self._waiting and not finished):
            self._admit()
            just_finished = self.engine.step()
            finished |= just_finished
            self._running -= just_finished.keys()
            if time.monotonic() >= deadline:
                break
        texts = {id_: self.engine.text_so_far(id_) for id_ in streamed if id_ in self._running}
        return EngineOutput(finished, texts, len(self._running) + sum(map(len, self._waiting.values())))

    def idle_engine(self) -> Engine:
        """Drop any requests whose caller has given up on them, and return the engine for direct use."""
        self._waiting = {}
        if self._running:
            self._cancel(set(self._running))
        return self.engine

    def _cancel(self, ids: set[int]) -> None:
        self.engine.cancel(list(ids & self._running))
        self._running -= ids
        for digest, requests in list(self._waiting.items()):
            for id_ in ids & requests.keys():
                del requests[id_]
            if not requests:
                del self._waiting[digest]

    def _admit(self) -> None:
        """Start waiting requests. Latecomers join the running turn only while no other model is waiting."""
        if self._running and self._waiting.keys() != {self._loaded}:
            return
        digest = next(iter(self._waiting))
        if digest != self._loaded:
            assert self._read_weights, f"this engine serves only {self._loaded}"
            self._loaded = None
            self.engine.load_weights(self._read_weights(digest))
            self._loaded = digest
        requests = self._waiting.pop(digest)
        self.engine.add(list(requests.values()))
        self._running |= requests.keys()
